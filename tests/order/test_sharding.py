"""Ranks are simulated here. test_torchrun.py starts real ones."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from order.cases import SAMPLERS, WITHOUT_REPLACEMENT, flat, ids, numbered
from torch.utils.data import DataLoader, DistributedSampler

import fastframe as ff


@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 6), st.booleans())
def test_ranks_take_equal_steps_and_each_row_once_or_it_cannot_be_done(rows, batch_size, world, shuffle):
    def samplers():
        return [
            ff.BatchSampler(range(rows), batch_size, shuffle=shuffle, distributed=(rank, world))
            for rank in range(world)
        ]

    steps = -(-rows // (batch_size * world))
    if rows < steps * world:
        with pytest.raises(ValueError, match="drop_last"):
            samplers()
        return
    epochs = [list(sampler) for sampler in samplers()]
    assert [len(sampler) for sampler in samplers()] == list(map(len, epochs)) == [steps] * world
    assert [len(sampler.sampler) for sampler in samplers()] == [len(flat(epoch)) for epoch in epochs]
    assert all(1 <= len(batch) <= batch_size for batch in flat(epochs))
    assert sorted(flat(flat(epochs))) == list(range(rows))


@pytest.mark.parametrize("world", [2, 3, 5])
@pytest.mark.parametrize("kind", SAMPLERS)
def test_ranks_deal_out_the_order_of_one_process(kind, world):
    data = numbered(58)
    whole = SAMPLERS[kind](data, seed=4)
    ranks = [SAMPLERS[kind](data, seed=4, distributed=(rank, world)) for rank in range(world)]
    for _ in range(3):
        epochs = [ids(DataLoader(data, batch_sampler=sampler)) for sampler in ranks]
        assert {*map(len, epochs), *map(len, ranks)} == {len(ranks[0])}
        assert all(flat(epochs))
        assert flat(flat(zip(*epochs, strict=True))) == flat(whole)


@pytest.mark.parametrize("kind", WITHOUT_REPLACEMENT)
def test_drop_last_drops_less_than_a_step(kind):
    data = numbered(58)
    ranks = [SAMPLERS[kind](data, drop_last=True, distributed=(rank, 3)) for rank in range(3)]
    epochs = [list(sampler) for sampler in ranks]
    assert {*map(len, epochs), *map(len, ranks)} == {len(SAMPLERS[kind](data, drop_last=True)) // 3}
    assert len(set(flat(flat(epochs)))) == len(flat(flat(epochs)))
    assert ranks[0].batch_size is None or set(map(len, flat(epochs))) == {4}


def test_evaluation_counts_seven_rows_once_on_three_ranks():
    epochs = [ids(ff.Loader(numbered(7), 2, distributed=(rank, 3))) for rank in range(3)]
    assert epochs == [[[0, 1], [4]], [[2], [5]], [[3], [6]]]


@pytest.mark.parametrize("world", [2, 3])
@pytest.mark.parametrize("groups", [[50, 7, 1], [1] * 58])
def test_row_groups_do_not_decide_the_steps(tmp_path, groups, world):

    table = pa.table({"id": range(58)})
    with pq.ParquetWriter(tmp_path / "rows.parquet", table.schema) as writer:
        for index, size in enumerate(groups):
            writer.write_table(table.slice(sum(groups[:index]), size))
    data = ff.Dataset(tmp_path / "rows.parquet")
    loaders = [ff.Loader(data, 8, shuffle=True, distributed=(rank, world)) for rank in range(world)]
    epochs = [ids(loader) for loader in loaders]
    assert len({*map(len, epochs), *map(len, loaders)}) == 1 and all(flat(epochs))
    assert sorted(flat(flat(epochs))) == list(range(58))


def test_large_batches_are_dealt_like_small_ones():
    ranks = [ff.BatchSampler(range(9001), 700, shuffle=True, distributed=(rank, 3)) for rank in range(3)]
    assert flat(flat(zip(*ranks, strict=True))) == flat(ff.BatchSampler(range(9001), 5, shuffle=True, seed=0))


def test_with_no_process_group_the_seed_is_zero():
    data = numbered(20)
    assert ids(ff.Loader(data, 4, True, distributed=True)) == ids(ff.Loader(data, 4, True, seed=0))


def test_torchruns_variables_shard_only_when_asked(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ids(ff.Loader(numbered(8), 2, distributed=True)) == [[2, 3], [6, 7]]
    assert len(ids(ff.Loader(numbered(8), 2))) == 4
    monkeypatch.delenv("RANK")
    with pytest.raises(RuntimeError, match="init_process_group"):
        list(ff.Loader(numbered(8), 2, distributed=True))


def test_the_loader_shards_a_sampler_whose_epoch_and_state_still_work():
    data = numbered(40)
    sampler = SAMPLERS["by tokens"](data, seed=1)
    expected = SAMPLERS["by tokens"](data, seed=1, distributed=(1, 2))
    loader = ff.Loader(data, batch_sampler=sampler, distributed=(1, 2))
    sampler.set_epoch(3)
    expected.set_epoch(3)
    batches = iter(loader)
    first, state, rest = next(batches), sampler.state_dict(), ids(batches)
    assert [first["id"].tolist(), *rest] == list(expected)
    sampler.load_state_dict(state)
    assert ids(loader) == rest


def test_sharding_twice_raises():
    data = numbered(20)
    with pytest.raises(ValueError, match="twice"):
        ff.Loader(data, batch_sampler=ff.BatchSampler(data, 2, distributed=(0, 2)), distributed=(0, 2))
    with pytest.raises(ValueError, match="twice"):
        ff.Loader(data, 2, sampler=DistributedSampler(data, 2, 0), distributed=(0, 2))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("kind", SAMPLERS)
def test_more_ranks_than_rows_raises_when_built(kind, drop_last):
    with pytest.raises(ValueError, match=r"more ranks \(4\) than rows \(3\)"):
        SAMPLERS[kind](numbered(3), drop_last=drop_last, distributed=(0, 4))


def test_rows_that_each_fill_the_budget_cannot_be_rebalanced():
    data = ff.Dataset({"input_ids": [[1, 2, 3], [4, 5], [6, 7, 8]]})
    with pytest.raises(ValueError, match="drop_last"):
        ff.LengthSampler(data, "input_ids", max_tokens=3, distributed=(0, 2))


@pytest.mark.parametrize(
    ("distributed", "error"),
    [((2, 2), ValueError), ((-1, 2), ValueError), ((0, 0), ValueError), (2, TypeError), ("ddp", TypeError)],
)
def test_a_bad_rank_raises(distributed, error):
    with pytest.raises(error, match="rank"):
        ff.Loader(torch.arange(8), 2, distributed=distributed)
