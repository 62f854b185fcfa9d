"""Data that does not fit in memory goes to the cache."""

import os
import shutil

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cache.cases import assert_numbers, entries, is_cached, linux_only, open_numbers, write_numbers
from support import SCALE, run_code

import fastframe as ff
from fastframe import machine
from fastframe.building import workspace
from fastframe.cache import opening
from fastframe.sizes import parse_size, spell_size
from fastframe.sources import pieces


def test_auto_goes_by_the_size_of_the_files(source, monkeypatch):
    monkeypatch.setattr(opening, "AUTO_BYTES", source.stat().st_size + 1)
    assert not is_cached(open_numbers(source, cache="auto"))
    assert is_cached(open_numbers([source, source], cache="auto"))
    assert not is_cached(open_numbers([source, source], cache=False))


def test_a_small_file_that_proves_large_is_read_only_by_the_first_open(source, monkeypatch, builds):
    monkeypatch.setattr(opening, "AUTO_STORE_BYTES", 10_000)
    assert is_cached(open_numbers(source, cache="auto"))
    before = builds()
    assert_numbers(open_numbers(source, cache="auto"))
    assert builds() == before


def test_no_memory_and_no_cache_is_a_clear_error(source, monkeypatch):
    monkeypatch.setattr(workspace, "_ALWAYS_AVAILABLE", 0)
    monkeypatch.setattr(workspace, "available_memory", lambda: 0)
    with pytest.raises(MemoryError, match="cache=.*ff.Stream"):
        open_numbers(source, cache=False)
    assert_numbers(open_numbers(source, cache="auto"))


@linux_only
@pytest.mark.one_backend
def test_data_ten_times_what_the_process_may_allocate(tmp_path):
    """A tiny file, so that `cache="auto"` must find out. From a scale of 8, pieces have their real size."""
    room, piece = (320 * 10**6, pieces.TABLE_BYTES) if SCALE >= 8 else (64 * 10**6, 1 << 20)
    path, rows = tmp_path / "tiny.parquet", room // 320
    with pq.ParquetWriter(path, pa.schema([(name, pa.float64()) for name in "abcd"])) as writer:
        for group in range(100):
            writer.write_table(pa.table([np.full(rows, float(group))] * 4, list("abcd")))
    assert path.stat().st_size < room / 10
    printed = run_code(
        f"""
        import os, resource, threading, psutil, torch, pyarrow.compute as pc, fastframe as ff
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        threading.stack_size(1 << 20)
        ff.sources.pieces.TABLE_BYTES = {piece}
        ff.building.workspace._ALWAYS_AVAILABLE = {room // 10}
        fields = ff.Numeric(..., dtype=torch.float64)

        def total(dataset):
            return int(sum(batch.sum() for batch in ff.Loader(dataset, 4096)))

        # Imports, thread pools and the kernels come before the limit.
        total(ff.Dataset({str(path)!r}, fields, filter=pc.field("a") < 1, cache=True))
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + {room},) * 2)
        dataset = ff.Dataset({str(path)!r}, fields)
        print(total(dataset), len(next(iter(ff.Loader(dataset, 99, shuffle=True)))))
    """,
        FASTFRAME_CACHE=str(tmp_path / "cache"),
        # Arrow's own allocator reserves a gigabyte at once, which would escape the limit.
        ARROW_DEFAULT_MEMORY_POOL="system",
        # The limit counts address space, of which each thread's arena and stack keep some that is unused.
        MALLOC_ARENA_MAX="1",
    )
    stored = max((entry / "data").stat().st_size for entry in entries(tmp_path / "cache"))
    shutil.rmtree(tmp_path / "cache")
    assert printed == f"{4 * rows * sum(range(100))} 99\n"
    assert stored >= 10 * room


@linux_only
def test_a_cold_entry_is_read_in_order_and_a_warm_one_is_not_read(tmp_path, cache_folder):
    def bytes_read():
        before = psutil.Process().io_counters().read_chars
        open_numbers(source)
        return psutil.Process().io_counters().read_chars - before

    source = write_numbers(tmp_path / "more.parquet", 200_000)
    open_numbers(source)
    assert bytes_read() < 100_000
    if os.stat(cache_folder).st_dev >> 8 == 0:
        pytest.skip("the cache may not be on a disk")
    with open(data := entries(cache_folder)[0] / "data") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert bytes_read() >= data.stat().st_size


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/step/memory.stat": "anon 100\nfile 500",
                "job/memory.max": "1000",
                "job/memory.stat": "anon 250\nfile 600\nshmem 50",
                "memory.stat": "anon 9000",
            },
        ),
        (
            "4:memory:/outside/the/container",
            {"memory/memory.limit_in_bytes": "1000", "memory/memory.stat": "total_rss 300\ntotal_cache 600"},
        ),
    ],
)
def test_a_containers_limit_counts_all_of_its_processes(membership, files, tmp_path, monkeypatch):
    for name, content in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    assert machine.available_memory() == 700


def test_sizes():
    sizes = ["1kB", "1.5 GB", "2MiB", "10g", "12", 1e6, np.int64(7)]
    assert [parse_size(size, "size") for size in sizes] == [1000, 15e8, 2 << 20, 1e10, 12, 1e6, 7]
    assert list(map(spell_size, [999, 1500, 2.5e12])) == ["999 bytes", "1.5 kB", "2.5 TB"]


@pytest.mark.parametrize("size", ["lots", "0", "-1GB", "1e", "nan"])
def test_a_bad_limit(size, source, monkeypatch):
    monkeypatch.setenv("FASTFRAME_CACHE_SIZE", size)
    with pytest.raises(ValueError, match="FASTFRAME_CACHE_SIZE must be a positive number of bytes"):
        ff.Dataset(source, cache=True)
