"""The commands' arguments, and how a run ends."""

from __future__ import annotations

import argparse
import contextlib
import copy
import io
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from fastframe.cli.bench import bench
from fastframe.cli.cache import cache
from fastframe.cli.flags import naming_flags
from fastframe.cli.inspection import inspect
from fastframe.cli.selection import add_source_arguments
from fastframe.cli.terminal import complain
from fastframe.errors import DataError
from fastframe.sources.remote.address import scrubbed
from fastframe.version import __version__

# As a shell reports SIGINT and SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_FLAG_WITH_SPACES = re.compile(r"(--?[\w-]+)=(.* .*)", re.DOTALL)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain("error", f"{scrubbed(message)}. See {self.prog} --help")
        sys.exit(2)


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < kind(text) < math.inf:
                return kind(text)
        noun = "integer" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"expected a positive {noun}, not {text!r}")

    return parse


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser("fastframe", description="Look at a table, time its loading, or manage the cache.")
    parser.add_argument("--version", action="version", version=f"fastframe {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        own = commands.add_parser(
            run.__name__, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        own.set_defaults(run=run)
        return own

    add_source_arguments(command(inspect, "show how a source is read, its columns, and a call that opens it"))

    timing = command(bench, "measure shuffled rows a second, beside the usual alternatives")
    add_source_arguments(timing)
    timing.add_argument("--device", default="cpu", metavar="NAME", help="where batches go (cpu)")
    for flag, parse, default, metavar, summary in [
        ("--batch-size", _positive(int), 1024, "N", "the rows in a batch"),
        ("--rows", _positive(int), 1_000_000, "N", "the most rows to load"),
        ("--seconds", _positive(float), 0.6, "S", "the time for each loader"),
    ]:
        timing.add_argument(flag, type=parse, default=default, metavar=metavar, help=f"{summary} ({default})")

    caching = command(cache, "list or clear the cache")
    caching.add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    caching.add_argument(
        "paths", nargs="*", default=[], metavar="PATH", help="only the entries of these files or folders"
    )
    caching.add_argument("--folder", help="a folder that was given as cache=, in place of the default")
    return parser


def _message(error: BaseException) -> str:
    if isinstance(error, DataError):
        # The file's name, the column and the value are the user's text, and stay as they are.
        error = copy.copy(error)
        error.problem, error.remedy = naming_flags(error.problem), naming_flags(error.remedy or "")
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename and error.strerror else str(error)
    if isinstance(error, MemoryError):
        return str(error) or "there is not enough memory"
    if isinstance(error, (ValueError, TypeError, RuntimeError, ImportError)):
        return naming_flags(str(error))
    return f"{type(error).__name__}: {error}"


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    complain("warning", naming_flags(str(message)))


def _words(argv: Sequence[str]) -> list[str]:
    """So that argparse never takes a stray flag's value for a command or a path, which errors repeat."""
    words: list[str] = []
    for at, word in enumerate(argv):
        if word == "--":
            return [*words, *argv[at:]]
        flag = _FLAG_WITH_SPACES.fullmatch(word)
        words += flag.groups() if flag else [word]
        # Only --help and --version stand before a command, and they end the run.
        if words[0].startswith("-"):
            return words[:1]
    return words


def _run(argv: Sequence[str] | None) -> int:
    try:
        words = _words(sys.argv[1:] if argv is None else argv)
        arguments, unknown = (parser := make_parser()).parse_known_args(words)
        if unknown:  # What follows a misspelt flag may be credentials.
            parser.error(f"unrecognized argument: {unknown[0].partition('=')[0]}")
    except SystemExit as stop:
        return int(stop.code or 0)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        arguments.run(arguments)
    return 0


def _flush() -> None:
    """What cannot be written is dropped, or Python would try again at exit and print its own error."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # These escapes mean the same in Python's strings, so a printed call works in any encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(argv)
        finally:
            _flush()
    except BrokenPipeError:
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        complain("error", "interrupted")
        return _INTERRUPTED
    except Exception as error:
        complain("error", _message(error))
        return 1
