"""The folder is private and bounded, and whatever happens to it, the data is right."""

import ctypes
import errno
import os
import random
import shutil
import signal
import stat
import threading

import pytest
from cache.cases import (
    after_reading,
    assert_numbers,
    entries,
    exit_code,
    forked,
    is_cached,
    linux_only,
    open_numbers,
    write_numbers,
)

import fastframe as ff
from fastframe.building.joining import Joiner
from fastframe.cache import manifest, workspace

pytestmark = linux_only

NOBODY = 65534
NOT_PERMITTED = 77


def entry_size(source, folder):
    open_numbers(source, cache=folder)
    return (entries(folder)[0] / "data").stat().st_size


def test_only_its_user_may_read_it(source, cache_folder):
    before = os.umask(0)
    try:
        open_numbers(source)
    finally:
        os.umask(before)
    paths = [cache_folder, *cache_folder.rglob("*")]
    assert {"data", "manifest"} <= {path.name for path in paths}
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}


@pytest.mark.parametrize("planted", ["link", "other user"])
def test_an_entry_of_someone_elses_is_neither_read_nor_removed(planted, source, cache_folder, tmp_path):
    open_numbers(source)
    (entry,) = entries(cache_folder)
    if planted == "link":
        entry.symlink_to(entry.rename(tmp_path / "elsewhere"))
    elif os.getuid() == 0:
        os.chown(entry, NOBODY, NOBODY)
    else:
        pytest.skip("only root can give a file away")
    with pytest.warns(UserWarning, match="held in memory"):
        assert not is_cached(open_numbers(source))
    assert sorted(os.listdir(entry)) == ["data", "manifest"]


def test_the_least_recently_used_goes_first(source, cache_folder, tmp_path, monkeypatch, builds):
    monkeypatch.setenv("FASTFRAME_CACHE_SIZE", str(int(3.5 * entry_size(source, tmp_path / "probe"))))
    for key in "abcad":
        open_numbers(source, key)
    assert (len(entries(cache_folder)), builds()) == (3, 5)
    for key in "acd":
        open_numbers(source, key)
    assert builds() == 5


def test_nothing_foreign_is_removed(source, cache_folder, monkeypatch):
    monkeypatch.setenv("FASTFRAME_CACHE_SIZE", "1")
    open_numbers(source, "a")
    (entry,) = entries(cache_folder)
    foreign = [entry / "notes", *(cache_folder / name for name in ("data", "fastframe-1/data", "a.lock"))]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    open_numbers(source, "b")
    assert not (entry / "data").exists()
    assert is_cached(open_numbers(source, "a"))
    assert [path.read_text() for path in foreign] == ["mine"] * 4


def test_eviction_spares_an_entry_until_its_reader_is_gone(source, cache_folder, monkeypatch):
    monkeypatch.setenv("FASTFRAME_CACHE_SIZE", "1")
    for _ in ("built", "reopened"):
        reader = open_numbers(source, "a")
        assert exit_code(forked(open_numbers, source, f"other {_}")) == 0
        assert len(entries(cache_folder)) == 2
        assert_numbers(reader)
        del reader
    open_numbers(source, "b")
    assert len(entries(cache_folder)) == 1
    assert len(os.listdir(cache_folder)) <= 2


def test_a_reader_outlives_the_folder(source, cache_folder):
    reader = open_numbers(source)
    shutil.rmtree(cache_folder)
    assert_numbers(reader)


@pytest.mark.filterwarnings("ignore:fastframe cannot write")
def test_the_folder_is_removed_during_a_build(source, cache_folder, monkeypatch):
    after_reading(monkeypatch, lambda: shutil.rmtree(cache_folder, ignore_errors=True))
    assert_numbers(open_numbers(source))


def test_a_failed_build_leaves_nothing(source, cache_folder):
    with pytest.raises(ff.DataError):
        ff.Dataset(source, ff.Label("n", classes=[0]), cache=True)
    assert not list(cache_folder.iterdir())


@pytest.mark.parametrize(("owner", "step"), [(Joiner, "finish"), (manifest, "commit"), (os, "fsync")])
@pytest.mark.parametrize("next_key", ["n", "other"])
def test_a_kill_in_the_middle_of_a_build(owner, step, next_key, source, cache_folder):
    def die():
        setattr(owner, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        open_numbers(source)

    assert exit_code(forked(die)) == -signal.SIGKILL
    assert os.listdir(*entries(cache_folder)) == ["data"]
    assert_numbers(open_numbers(source, next_key))
    assert sorted(os.listdir(*entries(cache_folder))) == ["data", "manifest"]


def damage(path, generator):
    content = bytearray(path.read_bytes())
    at = generator.randrange(len(content))
    match generator.choice(["flip", "flip", "truncate", "empty", "extend", "remove"]):
        case "flip":
            content[at] ^= 1 << generator.randrange(8)
        case "truncate":
            del content[at:]
        case "empty":
            content.clear()
        case "extend":
            content += generator.randbytes(9)
        case "remove":
            return path.unlink()
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_damage_costs_one_rebuild(tmp_path, cache_folder, builds):
    source, generator = write_numbers(tmp_path / "few.parquet", 40), random.Random(0)
    open_numbers(source)
    for attempt in range(40):
        damage(entries(cache_folder)[0] / generator.choice(["data", "manifest"]), generator)
        for _ in range(2):
            assert_numbers(open_numbers(source), 40)
        assert builds() == attempt + 2


def opens_in_memory(source, folder, reason):
    with pytest.warns(UserWarning, match=f"cannot write its cache.*{reason}"):
        dataset = open_numbers(source, cache=folder)
    assert_numbers(dataset)
    assert not is_cached(dataset)


def test_a_failure_that_only_an_early_sync_hears_of(source, cache_folder, monkeypatch):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fsync(descriptor):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(workspace, "_SYNC_BYTES", 1)
    opens_in_memory(source, cache_folder, "Input/output")
    assert not entries(cache_folder)
    assert is_cached(open_numbers(source))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastframe-sync")]


def test_a_disk_that_fills_at_any_point(source, cache_folder, tmp_path):
    import resource

    size = entry_size(source, tmp_path / "probe")

    def fill():
        for limit in (0, 100, *range(size // 5, size - 4096, size // 5), size - 100):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            try:
                opens_in_memory(source, cache_folder, "too large")
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            assert not entries(cache_folder)

    assert exit_code(forked(fill)) == 0


def test_a_file_in_place_of_the_folder(source):
    opens_in_memory(source, source / "cache", "Not a directory")


def on_a_small_disk(folder, size, check):
    """In a process with mounts of its own. `check` is given a function that makes the disk read-only."""
    new_mounts, private_tree, remount_read_only = 0x20000, 0x44000, 0x21

    def run():
        libc, target = ctypes.CDLL(None), bytes(folder)
        if libc.unshare(new_mounts) or libc.mount(None, b"/", None, ctypes.c_ulong(private_tree), None):
            os._exit(NOT_PERMITTED)
        if libc.mount(b"tmpfs", target, b"tmpfs", ctypes.c_ulong(0), b"size=%d" % size):
            os._exit(NOT_PERMITTED)
        check(lambda: libc.mount(None, target, None, ctypes.c_ulong(remount_read_only), None))

    folder.mkdir()
    if (code := exit_code(forked(run))) == NOT_PERMITTED:
        pytest.skip("this user may not mount a file system")
    assert code == 0


def test_a_full_disk_evicts_and_then_does_without(source, cache_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFRAME_CACHE_SIZE", "1GB")

    def check(_):
        for key in "abcd":
            assert is_cached(open_numbers(source, key))
        readers = [open_numbers(source, key) for key in "ab"]
        opens_in_memory(source, cache_folder, "No space")
        for reader in readers:
            assert_numbers(reader)

    on_a_small_disk(cache_folder, int(2.9 * entry_size(source, tmp_path / "probe")), check)


def test_a_read_only_disk_serves_what_it_has(source, cache_folder):
    def check(make_read_only):
        open_numbers(source, "a")
        assert make_read_only() == 0
        assert is_cached(open_numbers(source, "a"))
        opens_in_memory(source, cache_folder, "Read-only")

    on_a_small_disk(cache_folder, 10**7, check)
