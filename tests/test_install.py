"""Installing with no compiler, choosing a backend, and importing."""

import ast
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
from support import ROOT, run_code

import fastframe as ff

pytestmark = pytest.mark.one_backend


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """Built from a copy, since a build leaves files behind."""
    source = tmp_path_factory.mktemp("source")
    for name in ("fastframe", "csrc"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run_code("from setuptools import build_meta; build_meta.build_sdist('dist')", cwd=source)
    return next((source / "dist").iterdir())


def test_the_sdist_has_every_source_and_no_binary(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    sources = [*ROOT.glob("csrc/*"), *ROOT.glob("fastframe/**/*.py"), *ROOT.glob("fastframe/**/*.pyi")]
    assert {path.relative_to(ROOT).as_posix() for path in sources} <= names
    assert not [name for name in names if name.endswith((".so", ".pyd"))]


def install_without_compiler(source, folder):
    options = ["-v", "--no-build-isolation", "--no-deps", "--no-index", "--no-compile", "--no-cache-dir"]
    nowhere = str(folder / "no-compiler")
    return subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, "--target", folder / "site", source],
        env={**os.environ, "CC": nowhere, "CXX": nowhere, "FASTFRAME_STRICT_BUILD": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # Keeps the notice off the terminal of whoever runs the tests.
        start_new_session=True,
    )


@pytest.mark.skipif(sys.platform == "win32", reason="CC does not hide the compiler there")
def test_with_no_compiler_the_install_succeeds_says_so_and_runs_on_numba(sdist, tmp_path):
    done = install_without_compiler(sdist, tmp_path)
    assert done.returncode == 0, done.stdout
    assert "the numba kernels will be used" in done.stdout
    for name in ("bin/fastframe", "fastframe/py.typed", "fastframe/kernels/_native.pyi"):
        assert (tmp_path / "site" / name).exists()

    run_code(
        """
        import os, sys, warnings
        # An editable install would lend its extension to this copy.
        sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
        import fastframe as ff
        assert os.path.samefile(os.path.dirname(ff.__file__), "fastframe")

        os.environ["FASTFRAME_BACKEND"] = "native"
        try:
            ff.backend()
        except ImportError as error:
            assert "that backend is missing" in str(error)
        else:
            raise AssertionError("a missing backend was accepted")

        del os.environ["FASTFRAME_BACKEND"]
        with warnings.catch_warnings(record=True) as caught:
            assert ff.backend() == "numba"
            matrix = ff.as_tensor({"a": [1, 2], "b": [3, 4]})
        assert ["runs on numba" in str(warning.message) for warning in caught] == [True]
        assert matrix.tolist() == [[1, 3], [2, 4]]
        assert sys.modules["fastframe.kernels.numba_kernels"].interleave.signatures
        """,
        cwd=tmp_path / "site",
    )


def test_the_backend_is_native_unless_another_is_forced():
    assert ff.backend() == (os.environ.get("FASTFRAME_BACKEND") or "native")


def test_the_stub_names_what_the_extension_has():
    native = pytest.importorskip("fastframe.kernels._native")
    stub = ast.parse((ROOT / "fastframe" / "kernels" / "_native.pyi").read_bytes())
    declared = {line.targets[0].id for line in stub.body if isinstance(line, ast.Assign)}
    assert declared == {name for name in vars(native) if not name.startswith("_")}


def test_an_unknown_backend_is_refused(monkeypatch):
    monkeypatch.setenv("FASTFRAME_BACKEND", "fortran")
    with pytest.raises(ValueError, match="'native' or 'numba'"):
        ff.backend.__wrapped__()


def test_importing_changes_no_global_state():
    run_code(
        """
        import gc, logging, multiprocessing, os, random, signal, sys, threading, warnings
        import numpy as np, pyarrow as pa, pyarrow.compute, pyarrow.csv, pyarrow.parquet, torch
        from torch.utils.data import DataLoader, Dataset, _utils

        def state():
            return {
                "threads": (torch.get_num_threads(), torch.get_num_interop_threads()),
                "arrow": (pa.cpu_count(), pa.io_thread_count(), pa.default_memory_pool().backend_name),
                "running": threading.active_count(),
                "random": (random.getstate(), np.random.get_state()[1].tolist()),
                "torch random": torch.get_rng_state().tolist(),
                "torch": (torch.get_default_dtype(), torch.is_grad_enabled(), torch.cuda.is_initialized()),
                "classes": (dict(vars(DataLoader)), dict(vars(Dataset))),
                "collators": dict(_utils.collate.default_collate_fn_map),
                "numpy": (np.geterr(), np.get_printoptions()),
                "environment": dict(os.environ),
                "warnings": list(warnings.filters),
                "logging": (logging.root.level, list(logging.root.handlers)),
                "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
                "start method": multiprocessing.get_start_method(allow_none=True),
                "interpreter": (sys.getswitchinterval(), sys.excepthook, gc.isenabled(), list(sys.path)),
            }

        before = state()
        import fastframe
        changed = [name for name, value in state().items() if value != before[name]]
        assert not changed, changed
        loaded = {"numba", "pandas", "polars", "transformers"} & set(sys.modules)
        assert not loaded, loaded
        """,
        cwd=ROOT,
    )
