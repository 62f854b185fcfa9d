"""Datasets with every kind of field, and the loops that the device tests run over them."""

import contextlib
import functools

import numpy as np
import pyarrow as pa
import torch
from support import assert_same
from torch.utils._pytree import tree_map

import fastframe as ff
from fastframe.device.resident import LONG_SPAN
from fastframe.dtypes import TO_NUMPY

ROWS = 23


@functools.cache
def _table():
    random = np.random.default_rng(0)
    # The run of empty cells makes whole batches empty, when they are read in order.
    lengths = [0] * 6 + random.integers(0, 7, ROWS - 6).tolist()
    words = ["ash", "birch", "cedar", "é", None]
    return {
        "x": random.standard_normal(ROWS),
        "gaps": [None if row % 5 == 0 else row / 4 for row in range(ROWS)],
        "small": random.integers(0, 100, ROWS),
        "flag": random.random(ROWS) < 0.5,
        "huge": np.arange(ROWS, dtype=np.uint64) + np.uint64(2**63),
        "word": [words[row % 5] for row in range(ROWS)],
        "tags": [[f"tag {tag}" for tag in random.integers(0, 30, length)] for length in lengths],
        "image": random.random((ROWS, 2, 3), np.float32),
        "ids": [random.integers(0, 100, length).tolist() for length in lengths],
        "targets": [random.integers(-100, 70_000, length).tolist() for length in lengths],
        "none": pa.array([[]] * ROWS, pa.list_(pa.int64())),
        "frames": [random.random((length + 1, 3), np.float32) for length in lengths],
        "stereo": [random.random((2, length + 1), np.float32) for length in lengths],
        "nested": [[list(range(size % 4)) for size in range(row % 4, row % 7)] for row in range(ROWS)],
        "long": [random.random(LONG_SPAN + row, np.float32) for row in range(ROWS - 1)] + [np.empty(0, "f4")],
    }


def _open(fields, **options):
    return ff.Dataset(_table(), fields, **options)


def _each_dtype(field):
    return {str(dtype): field(dtype) for dtype in TO_NUMPY if dtype is not torch.bool}


def _refitted():
    """Its ids go through a table, since the vocabulary is that of other rows."""
    tags = ff.Categorical("tags")
    fields = (tags, ff.Sequence(tags, pad=-1), ff.Categorical("word"), ff.Numeric("x", scale="standard"))
    return _open(fields).split(range(10), range(ROWS - 1, 9, -1))[1]


_KINDS = {
    "matrix and label": lambda: _open([ff.Numeric(["x", "gaps"], fill="mean"), "small"], label="flag"),
    "natural": lambda: _open({name: name for name in ("x", "gaps", "flag", "huge", "image", "word", "tags")}),
    "text alone": lambda: _open("word"),
    "dense dtypes": lambda: _open(_each_dtype(lambda dtype: ff.Numeric("small", dtype=dtype))),
    "bfloat16 scaled": lambda: _open(ff.Numeric(["x", "small"], dtype=torch.bfloat16, scale="standard")),
    "ids and one-hot": lambda: _open(
        (
            ff.Categorical(["word", "small"]),
            ff.Categorical("word", one_hot=True),
            ff.Categorical("tags", one_hot=True),
            ff.Mask("gaps"),
        ),
        label=ff.Label("flag", one_hot=True),
    ),
    "ragged": lambda: _open(("ids", "frames", "stereo", "nested", ff.Sequence("none"))),
    "ragged dtypes": lambda: _open(_each_dtype(lambda dtype: ff.Sequence("ids", dtype=dtype))),
    "padded": lambda: _open(
        (
            ff.Sequence("ids", pad=-1, side="left", multiple_of=4, max_length=5),
            ff.Mask("ids"),
            ff.Sequence("frames", pad=float("nan")),
            ff.Sequence("stereo", pad=0.5),
            ff.Sequence("nested", pad=9),
            ff.Mask("nested"),
            ff.Sequence("none", pad=0),
        )
    ),
    "padded dtypes": lambda: _open(_each_dtype(lambda dtype: ff.Sequence("ids", dtype=dtype, pad=101))),
    "long": lambda: _open(
        (ff.Sequence("long"), ff.Sequence("long", pad=-2), ff.Sequence("long", pad=3, side="left"))
    ).subset(slice(-5, None)),
    "refitted": _refitted,
    "packs": lambda: _open({"ids": "ids"}).pack("ids", 4),
    "packs with labels": lambda: (
        _open({"ids": "ids", "labels": "targets"}).pack("ids", 8).subset([4, 0, 2, 1])
    ),
}
KINDS = list(_KINDS)


@functools.cache
def dataset_of(kind):
    return _KINDS[kind]()


def over_parts(function, batch):
    """`function` of each tensor and each `Ragged`."""
    parts = (torch.Tensor, ff.Ragged)
    return tree_map(
        lambda part: function(part) if isinstance(part, parts) else part,
        batch,
        is_leaf=lambda part: isinstance(part, parts),
    )


def assert_arrived(batch, expected, device="cuda:0"):
    def fetch(part):
        assert part.device == torch.device(device)
        return part.to("cpu")

    assert_same(over_parts(fetch, batch), expected)


@contextlib.contextmanager
def no_synchronising():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def stall():
    """Keep the current stream busy for a millisecond or two."""
    torch.cuda._sleep(3_000_000)


def race_dataset(rows):
    """Every row differs, and all slabs have one size, so that each can reuse the memory of another."""
    values = np.arange(rows * 3).reshape(rows, 3)
    columns = {"x": values.astype(np.float32), "ids": pa.FixedSizeListArray.from_arrays(values.ravel(), 3)}
    return ff.Dataset(columns, ("x", ff.Sequence("ids")))


def _cloned(batch):
    def clone(part):
        if isinstance(part, ff.Ragged):
            return ff.Ragged(part.values.clone(), part.offsets.clone())
        return part.clone()

    return over_parts(clone, batch)


def fast_consumer(loader):
    """Reads each batch the moment it is handed over, and drops it."""
    return [_cloned(batch) for batch in loader]


def slow_consumer(loader):
    """The host drops each batch long before the device reads it."""
    copies = []
    for batch in loader:
        stall()
        copies.append(_cloned(batch))
    return copies


def keeping_consumer(loader):
    return list(loader)


def pressing_consumer(loader):
    """Scribbles over whatever memory the allocators will hand out."""
    copies = []
    for batch in loader:
        stall()
        copies.append(_cloned(batch))
        sizes = [batch[0].nbytes, batch[1].values.nbytes]
        del batch
        for size in sizes + [3 * size for size in sizes]:
            torch.empty(size, dtype=torch.uint8, device="cuda").fill_(255)
            torch.empty(size, dtype=torch.uint8, pin_memory=True).fill_(255)
    return copies


def own_stream_consumer(loader):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        copies = slow_consumer(loader)
    torch.cuda.current_stream().wait_event(stream.record_event())
    return copies


def use_small_slabs(monkeypatch, batches):
    """Many slabs from little data, gathered on threads."""
    monkeypatch.setattr("fastframe.loading.loader._SLAB_BATCHES", batches)
    monkeypatch.setattr("fastframe.loading.loader._INLINE_BYTES", 0)
    monkeypatch.setattr("fastframe.loading.loader.thread_count", lambda: 2)


def run_race(consumer, batch_size, batches, resident=False):
    """The consumer must see exactly the host's batches, and never make the host wait."""
    dataset = race_dataset(batch_size * batches)
    source = dataset.to("cuda") if resident else dataset
    with no_synchronising():
        received = consumer(ff.Loader(source, batch_size, shuffle=True, seed=1, device="cuda"))
    assert_arrived(received, list(ff.Loader(dataset, batch_size, shuffle=True, seed=1)))
