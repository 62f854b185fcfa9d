"""The arguments that `Loader` shares with `DataLoader`."""

import copy
import gc
import pickle
import weakref

import pandas as pd
import pyarrow as pa
import pytest
import torch
from order.cases import flat, ids, numbered
from support import assert_same
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, Subset, TensorDataset

import fastframe as ff

DATA = numbered(20)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 6},
        {"batch_size": 6, "drop_last": True},
        {"batch_size": None},
        {"batch_size": 3, "sampler": [5, -1, 5, 0]},
        {"batch_sampler": [[3, 1], [4]]},
        {"batch_size": None, "sampler": BatchSampler(range(20), 8, False)},
        {"batch_size": 6, "collate_fn": len},
        {"batch_size": 6, "collate_fn": DATA.collate},
    ],
)
@pytest.mark.parametrize(
    "data", [DATA, Subset(Subset(DATA, list(range(19, -1, -1))), torch.arange(20)), DATA.with_transform(dict)]
)
def test_it_gives_what_a_stock_loader_gives(data, options):
    loader, stock = ff.Loader(data, **options), DataLoader(data, **options)
    assert_same(list(loader), list(stock))
    assert (len(loader), loader.batch_size, loader.drop_last) == (
        len(stock),
        stock.batch_size,
        stock.drop_last,
    )


def test_any_dataset_is_shuffled_and_sharded_alike():
    options = {"shuffle": True, "seed": 3, "distributed": (1, 2)}
    batches = [batch.tolist() for (batch,) in ff.Loader(TensorDataset(torch.arange(20)), 3, **options)]
    assert batches == ids(ff.Loader(DATA, 3, **options))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("files", [1, 3])
@pytest.mark.parametrize("loader", [ff.Loader, DataLoader])
def test_four_workers_give_each_row_once(tmp_path, loader, files):
    for part in range(files):
        (tmp_path / f"{part}.csv").write_text("\n".join(["id", *map(str, range(part, 20, files))]))
    batches = loader(ff.Dataset(tmp_path), 3, shuffle=True, num_workers=4, collate_fn=list)
    assert sorted(int(row["id"]) for row in flat(batches)) == list(range(20))


def test_a_generator_decides_the_order():
    def epoch(seed):
        return ids(ff.Loader(DATA, 4, shuffle=True, generator=torch.Generator().manual_seed(seed)))

    assert epoch(1) == epoch(1) != epoch(2)


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"batch_sampler": ff.BatchSampler(DATA, 4, shuffle=True)},
        lambda: {"batch_size": 4, "sampler": RandomSampler(DATA)},
    ],
)
def test_the_seed_reaches_a_sampler_and_leaves_torchs_generator_alone(options):
    loader, same, other = (ff.Loader(DATA, seed=seed, **options()) for seed in (1, 1, 2))
    before = torch.get_rng_state()
    assert ids(loader) == ids(same) != ids(other)
    assert torch.equal(torch.get_rng_state(), before)
    same.set_epoch(0)
    assert ids(loader) != ids(same)


def test_a_dataset_that_grows_is_read_whole():
    rows = list(range(4))
    loader, weighted = ff.Loader(rows, 2, shuffle=True), ff.BatchSampler(rows, 2, weights=[1] * 4)
    rows += [4, 5]
    assert len(loader) == 3 and sorted(torch.cat(list(loader)).tolist()) == rows
    with pytest.raises(ValueError, match="built for 4 rows"):
        list(weighted)


def test_a_subset_whose_indices_change_is_followed():
    subset = Subset(DATA, [0, 1, 2])
    loader = ff.Loader(subset, 3)
    assert ids(loader) == [[0, 1, 2]]
    subset.indices[1] = 9
    assert ids(loader) == [[0, 9, 2]]


def test_batches_before_a_bad_index_arrive():
    batches = iter(ff.Loader(DATA, batch_sampler=[[0], [1], [20]]))
    assert ids([next(batches), next(batches)]) == [[0], [1]]
    with pytest.raises(IndexError, match="row 20"):
        next(batches)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_goes_on_with_the_next_epoch(clone):
    loader = ff.Loader(DATA, 4, shuffle=True)
    next(iter(loader))
    assert ids(clone(loader)) == ids(loader)


def test_a_dropped_loader_lets_go_of_its_dataset_at_once():
    data = numbered(8)
    alive = weakref.ref(data)
    gc.disable()
    try:
        next(iter(ff.Loader(data, 2, shuffle=True)))
        del data
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": 2.0}, ValueError, "batch_size"),
        ({"seed": 0.5}, TypeError, "seed"),
        ({"shuffle": True, "sampler": [0]}, ValueError, "mutually exclusive"),
        ({"seed": 1, "batch_sampler": ff.BatchSampler(DATA, 2, seed=2)}, ValueError, "only one"),
        ({"sampler": ff.BatchSampler(DATA, 2)}, ValueError, "batch_sampler="),
        ({"batch_sampler": ff.BatchSampler(range(21), 2)}, ValueError, "21 rows"),
        ({"batch_sampler": ff.BatchSampler(DATA.subset(range(9)), 2)}, ValueError, "9 rows"),
        ({"shufle": True}, TypeError, "shufle"),
    ],
)
def test_bad_arguments_raise(options, error, message):
    with pytest.raises(error, match=message):
        ff.Loader(DATA, **options)


@pytest.mark.parametrize("source", ["wine.csv", pd.DataFrame({"a": [1]}), pa.table({"a": [1]})])
def test_a_source_in_place_of_a_dataset_raises(source):
    with pytest.raises(TypeError, match=r"ff.Loader\(ff.Dataset\("):
        ff.Loader(source, 2)
