"""Builds the native kernels. Without a working compiler the package installs and runs on numba."""

import contextlib
import os
import sys
from glob import glob

from pybind11.setup_helpers import Pybind11Extension, build_ext
from setuptools import setup
from setuptools.errors import BaseError, CCompilerError

STRICT = os.environ.get("FASTFRAME_STRICT_BUILD") == "1"

if sys.platform == "win32":
    flags = ["/O2"] + (["/W4", "/WX"] if STRICT else [])
else:
    # No fused multiply-add: every machine and both backends must give the same bits.
    flags = ["-O3", "-ffp-contract=off", "-pthread"]
    flags += ["-Wall", "-Wextra", "-Wconversion", "-Werror"] if STRICT else []


def announce(message: str) -> None:
    print(message, file=sys.stderr)
    # pip hides the output of a build that succeeds, so tell the terminal directly.
    with contextlib.suppress(OSError), open("CONOUT$" if os.name == "nt" else "/dev/tty", "w") as terminal:
        print(f"\n{message}", file=terminal)


class OptionalBuild(build_ext):
    def run(self) -> None:
        try:
            super().run()
        except (BaseError, CCompilerError, OSError) as error:
            if STRICT:
                raise
            self.extensions = []
            announce(
                "fastframe: the C++ extension was not built, so the numba kernels will be used. "
                f"For full speed, install a C++17 compiler and reinstall. ({error})"
            )


setup(
    ext_modules=[
        Pybind11Extension(
            "fastframe.kernels._native",
            sorted(glob("csrc/*.cpp")),
            depends=sorted(glob("csrc/*.h")),
            cxx_std=17,
            extra_compile_args=flags,
        )
    ],
    cmdclass={"build_ext": OptionalBuild},
)
