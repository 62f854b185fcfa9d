"""A dataset under torch's own `DataLoader`."""

import types

import numpy as np
import pytest
import torch
from dataset.tables import SIZE, expected_batch, expected_row, open_dataset
from support import ROOT, assert_same, run_python
from torch import tensor
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset, default_collate, random_split

import fastframe as ff
from fastframe import kernels

BOTH_LOADERS = pytest.mark.parametrize("loader", [DataLoader, ff.Loader])


@pytest.fixture(scope="module")
def dataset():
    return open_dataset()


@pytest.fixture
def gathers(monkeypatch):
    """The size of each gather. It fails the test if a batch is cut into rows."""
    sizes, backend = [], kernels.load()

    class Job(backend.Job):
        def unpack(self, records, rows, *rest):
            sizes.append(len(rows))
            super().unpack(records, rows, *rest)

    monkeypatch.setattr(backend, "Job", Job)
    monkeypatch.setattr("fastframe.dataset.split_batch", lambda _: pytest.fail("a batch was cut into rows"))
    return sizes


def assert_epoch(batches, rows):
    for batch in batches:
        assert_same(batch, expected_batch(batch["id"].tolist()))
    assert sorted(row for batch in batches for row in batch["id"].tolist()) == sorted(rows)


def test_each_batch_is_one_gather(dataset, gathers):
    batches = list(DataLoader(dataset, 10, shuffle=True))
    assert gathers == [10, 10, 3]
    assert_epoch(batches, range(SIZE))


def test_each_batch_is_one_gather_under_nested_random_splits(dataset, gathers):
    outer = random_split(dataset, [20, 3])[0]
    inner = random_split(outer, [12, 8])[0]
    batches = list(DataLoader(inner, 10, shuffle=True))
    assert gathers == [10, 2]
    assert_epoch(batches, [outer.indices[row] for row in inner.indices])


@pytest.mark.parametrize("indices", [np.array([4, 2]), tensor([4, 2]), range(4, 0, -2), (4, 2)])
def test_each_batch_is_one_gather_whatever_holds_the_indices(dataset, gathers, indices):
    for loader in (
        DataLoader(Subset(dataset, indices), 2),
        DataLoader(dataset, 2, sampler=indices),
        DataLoader(dataset, batch_sampler=[indices], collate_fn=dataset.collate),
    ):
        assert_same(list(loader), [expected_batch([4, 2])])
    assert gathers == [2, 2, 2]


def test_our_batch_sampler_gives_both_loaders_the_same_batches(dataset):
    stock, ours = (
        list(loader(dataset, batch_sampler=ff.BatchSampler(dataset, 5, shuffle=True, seed=1)))
        for loader in (DataLoader, ff.Loader)
    )
    assert_same(stock, ours)
    assert_epoch(stock, range(SIZE))


@pytest.mark.one_backend
def test_the_trainers_collator_gets_one_gather_without_the_removed_keys(dataset, gathers):
    from transformers.trainer_utils import RemoveColumnsCollator

    collator = RemoveColumnsCollator(dataset.collate, ["padded", "labels"])
    batch = next(iter(DataLoader(dataset, 3, collate_fn=collator)))
    assert gathers == [3]
    assert_same(batch, {"padded": expected_batch(range(3))["padded"]})


@pytest.mark.one_backend
def test_the_trainers_collator_keeps_the_boundaries_of_packs():
    from transformers.trainer_utils import RemoveColumnsCollator

    packs = ff.Dataset({"ids": [[1, 2], [3], [4, 5, 6]]}).pack("ids", 3)
    collator = RemoveColumnsCollator(packs.collate, ["input_ids", "labels", "position_ids"])
    assert_same(list(DataLoader(packs, 2, collate_fn=collator)), [packs[:]])


@BOTH_LOADERS
def test_a_transform_gets_whole_batches(loader):
    dataset = open_dataset(transform=lambda batch: len(batch["id"]))
    assert list(loader(dataset, 10)) == [10, 10, 3]


@BOTH_LOADERS
def test_an_own_collate_fn_gets_a_plain_list_of_rows(dataset, loader):
    batches = list(loader(Subset(dataset, [3, 1, 2]), 2, collate_fn=lambda rows: rows))
    assert_same(batches, [[expected_row(3), expected_row(1)], [expected_row(2)]])


def test_an_own_collate_fn_may_edit_rows_and_call_the_default():
    def collate(rows):
        rows[0]["a"] = tensor(9)
        return default_collate(rows[::-1])

    assert_same(list(DataLoader(ff.Dataset({"a": [1, 2]}), 2, collate_fn=collate)), [{"a": tensor([2, 9])}])


def test_a_direct_call_of_getitems_gets_rows(dataset):
    assert_same(dataset.__getitems__([2, 1]), [expected_row(2), expected_row(1)])


@BOTH_LOADERS
def test_without_batching_the_loader_gives_rows(dataset, loader):
    assert_same(list(loader(dataset, None)), [expected_row(row) for row in range(SIZE)])


@BOTH_LOADERS
@pytest.mark.parametrize("size", [1, 2, 3])
def test_uneven_lists_have_one_form_in_every_batch(loader, size):
    cells = [[1, 2, 3], [], [4], [5], [6], [7]]
    batches = list(loader(ff.Dataset({"c": cells}, "c"), size))
    assert {type(batch) for batch in batches} == {ff.Ragged}
    assert [cell for batch in batches for cell in batch.tolist()] == cells


class Mixin:
    def __getitem__(self, index):
        return {**super().__getitem__(index), "twice": 2 * index}


class Extended(Mixin, ff.Dataset):
    pass


@BOTH_LOADERS
def test_a_subclass_is_honoured(loader):
    batches = list(loader(Subset(open_dataset(Extended), [3, 1]), 2))
    assert_same(batches, [{**expected_batch([3, 1]), "twice": tensor([6, 2])}])


@BOTH_LOADERS
def test_a_subclass_may_turn_text_into_tensors(loader):
    class Images(ff.Dataset):
        def __getitem__(self, index):
            path, name, caption = super().__getitem__(index)
            return torch.full((2,), len(path)), {"cat": 0, "dog": 1}[name], caption

    batches = list(loader(Images([("a.png", "dog", "x"), ("bb.png", "cat", "y")]), 2))
    assert_same(batches, [(tensor([[5, 5], [6, 6]]), tensor([1, 0]), ["x", "y"])])


@BOTH_LOADERS
def test_a_subclass_may_override_getitems(loader):
    class Reversing(ff.Dataset):
        def __getitems__(self, indices):
            return super().__getitems__(indices)[::-1]

    assert_same(list(loader(Reversing({"a": [1, 2]}, "a"), 2)), [tensor([2, 1])])


def test_a_subclass_with_its_own_list_for_each_row_is_not_split_out_of_step():
    class Weighted(ff.Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index), self.weights[index]

    dataset = Weighted({"a": range(4)}, "a")
    dataset.weights = torch.arange(4) * 10
    for derive in (lambda: dataset.subset([3]), lambda: dataset.split(0.5, 0.5)):
        with pytest.raises(ValueError, match=r"Weighted\.weights.*random_split"):
            derive()
    assert_same(list(DataLoader(Subset(dataset, [3]))), [[tensor([3]), tensor([30])]])


class Negating(types.SimpleNamespace):
    """A wrapper that forwards everything else, and so exposes the inner `__getitems__`."""

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return -self.inner[index]


@BOTH_LOADERS
@pytest.mark.parametrize(
    "wrap, expected",
    [
        (lambda inner: Negating(inner=inner), tensor([-1, -2, -3])),
        (lambda inner: Subset(Negating(inner=inner), [2, 0]), tensor([-3, -1])),
        (lambda inner: Negating(inner=Subset(inner, [2, 0])), tensor([-3, -1])),
        (lambda inner: Subset(Negating(inner=Subset(inner, [2, 0])), [1]), tensor([-1])),
        (lambda inner: ConcatDataset([inner, inner]), tensor([1, 2, 3, 1, 2, 3])),
        (lambda inner: StackDataset(inner, Negating(inner=inner)), [tensor([1, 2, 3]), tensor([-1, -2, -3])]),
    ],
)
def test_a_wrapper_is_honoured(loader, wrap, expected):
    assert_same(list(loader(wrap(ff.Dataset({"a": [1, 2, 3]}, "a")), 6)), [expected])


def test_collate_joins_uneven_rows_from_a_concat_dataset(dataset):
    loader = DataLoader(
        ConcatDataset([dataset, dataset]), sampler=[1, SIZE + 2], batch_size=2, collate_fn=dataset.collate
    )
    assert_same(list(loader), [expected_batch([1, 2])])


def test_forked_workers_give_the_same_batches(dataset):
    part = random_split(dataset, [20, 3])[0]
    loader = DataLoader(part, 6, num_workers=2, multiprocessing_context="fork", persistent_workers=True)
    for _ in range(2):
        assert_same(list(loader), list(DataLoader(part, 6)))


def test_tensors_of_any_size_and_type_leave_a_worker_writable():
    table = {"small": np.arange(600), "large": np.ones((600, 300), np.float32)}
    dataset = ff.Dataset(table, ("small", "large", ff.Numeric("small", dtype=torch.bfloat16)))
    (batch,) = DataLoader(dataset, 600, num_workers=1, multiprocessing_context="fork")
    assert_same(tuple(part.add_(1) for part in batch), tuple(part + 1 for part in dataset[:]))


def test_a_loader_inside_a_worker_gets_real_tensors(dataset):
    def first_batch(_):
        return next(iter(DataLoader(dataset, 3)))["id"].sum()

    assert list(DataLoader([0], num_workers=1, collate_fn=first_batch, multiprocessing_context="fork")) == [3]


@pytest.mark.one_backend
def test_every_start_method_works_after_the_parent_has_read_a_file(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        """
import pandas as pd, torch
from torch.utils.data import DataLoader, random_split
import fastframe as ff

if __name__ == "__main__":
    pd.DataFrame([{"x": i, "t": [i] * (i % 3), "s": str(i)} for i in range(40)]).to_parquet("data.parquet")
    part = random_split(ff.Dataset("data.parquet"), [30, 10])[0]
    plain = lambda batches: [(b["x"].tolist(), b["t"].tolist(), b["s"]) for b in batches]
    expected = plain(ff.Loader(part, 8))
    for method, workers in (("fork", 2), ("spawn", 1), ("forkserver", 1)):
        assert plain(DataLoader(part, 8, num_workers=workers, multiprocessing_context=method)) == expected
        print(method)
"""
    )
    assert run_python(script, cwd=tmp_path, PYTHONPATH=str(ROOT)).split() == ["fork", "spawn", "forkserver"]


@pytest.mark.one_backend
def test_a_forked_worker_does_not_copy_the_table():
    import psutil

    rows = 300_000
    dataset = ff.Dataset(
        {"text": [f"{row:0200}" for row in range(rows)], "tokens": np.ones((rows, 50), "f4")}
    )
    dataset = dataset.with_transform(lambda _: psutil.Process().memory_full_info().uss)
    batches = np.random.default_rng(0).permutation(rows).reshape(-1, 6000)
    private = list(DataLoader(dataset, batch_sampler=batches, num_workers=1, multiprocessing_context="fork"))
    # The table holds 120 MB.
    assert max(private) - private[0] < 30e6
