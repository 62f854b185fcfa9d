import gc
import sys
from pathlib import Path

import pytest

import fastframe as ff

pytestmark = pytest.mark.one_backend


def cached(name, cache=True):
    Path(name).write_text("a,b\n1,2\n")
    return ff.Dataset(name, cache=cache)


def test_a_cache_that_was_never_used_is_empty(cli, cache_folder):
    assert cli("cache").out == f"{cache_folder}: 0 entries, 0 bytes\n"
    assert cli("cache clear").status == 0 and not cache_folder.exists()


def test_it_lists_and_clears_only_entries(cli, cache_folder):
    other = "b.csv" if sys.platform == "win32" else "b\x1b[2J.csv"
    cached("a.csv")
    cached(other)
    gc.collect()
    (cache_folder / "notes.txt").touch()
    listed = cli("cache list").out
    assert "2 entries" in listed and str(Path("a.csv").resolve()) in listed and repr(other)[1:-1] in listed

    assert "Removed 1 entry" in cli("cache clear a.csv").out
    assert "a.csv" not in cli("cache").out
    assert "Removed 1 entry" in cli("cache clear").out
    assert [path.name for path in cache_folder.iterdir()] == ["notes.txt"]


def test_an_entry_in_use_stays(cli):
    dataset = cached("a.csv", "own")
    assert "1 entry is in use" in cli("cache clear --folder own").error()
    assert "a.csv" in cli("cache --folder own").out and dataset[0]["b"] == 2


def test_a_damaged_entry_is_listed_and_cleared(cli, cache_folder):
    cached("a.csv")
    gc.collect()
    next(cache_folder.glob("*/manifest")).write_bytes(b"\x1b")
    assert "damaged" in cli("cache").out
    assert "Removed 1 entry" in cli("cache clear").out
