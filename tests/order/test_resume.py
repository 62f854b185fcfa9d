import io
import json
from itertools import islice
from pathlib import Path

import pytest
import torch
from order.cases import SAMPLERS, flat, ids, numbered, sequence
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

import fastframe as ff

DATA = numbered(45)
SAVED = json.loads(Path(__file__).with_name("states_v1.json").read_text())

LOADERS = {
    **{
        kind: lambda make=make, **options: ff.Loader(DATA, batch_sampler=make(DATA, **options))
        for kind, make in SAMPLERS.items()
    },
    "shuffle=True": lambda **options: ff.Loader(DATA, 4, shuffle=True, **options),
}
CUSTOM = {
    "random": lambda: ff.Loader(DATA, 4, sampler=RandomSampler(DATA)),
    "subset": lambda: ff.Loader(DATA, 4, sampler=SubsetRandomSampler(range(5, 30))),
    "weights": lambda: ff.Loader(DATA, 4, sampler=WeightedRandomSampler([1.0] * 45, 20)),
    "lists": lambda: ff.Loader(DATA, batch_sampler=[[3, 1], [4], [1, 5, 9]]),
    "whole batches": lambda: ff.Loader(DATA, None, sampler=SAMPLERS["shuffled"](DATA)),
}


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def restored(loader, state):
    loader.load_state_dict(state)
    return loader


def assert_resumes_at_every_step(make):
    loader, steps, states = make(), [], []
    states.append(loader.state_dict())
    for _ in range(2):
        for batch in loader:
            steps.append(batch["id"].tolist())
            states.append(loader.state_dict())
    steps += ids(loader) + ids(loader)
    for taken, state in enumerate(states):
        again = restored(make(), through_a_file(state))
        assert again.state_dict() == state
        left = len(loader) - taken % len(loader)
        assert ids(again) == steps[taken : taken + left]
        assert ids(again) == steps[taken + left : taken + left + len(loader)]


@pytest.mark.parametrize("options", [{}, {"distributed": (2, 3)}, {"distributed": (0, 2), "drop_last": True}])
@pytest.mark.parametrize("kind", LOADERS)
def test_a_restore_at_every_step(kind, options):
    assert_resumes_at_every_step(lambda: LOADERS[kind](**options))


@pytest.mark.parametrize("kind", CUSTOM)
def test_a_restore_at_every_step_of_a_custom_sampler(kind):
    assert_resumes_at_every_step(CUSTOM[kind])


@pytest.mark.parametrize(("before", "after"), [(1, 3), (2, 3), (3, 2), (4, 1)])
@pytest.mark.parametrize("kind", SAMPLERS)
def test_every_step_resumes_on_another_world_size(kind, before, after):
    def world(size):
        return [SAMPLERS[kind](DATA, seed=5, distributed=(rank, size)) for rank in range(size)]

    whole, ranks, seen = flat(world(1)[0]), world(before), []
    for step in islice(zip(*ranks, strict=True), len(ranks[0]) - 1):
        seen += flat(step)
        state = ranks[0].state_dict()
        assert all(rank.state_dict() == state for rank in ranks)
        if len(whole) - len(seen) < after:
            with pytest.raises(ValueError, match="drop_last"):
                restored(world(after)[0], state)
            continue
        rest = flat(zip(*(restored(rank, state) for rank in world(after)), strict=True))
        assert all(rest) and seen + flat(rest) == whole


def test_the_batch_size_may_change():
    loader = ff.Loader(DATA, 4, shuffle=True)
    seen = flat(ids(islice(loader, 3)))
    rest = ids(restored(ff.Loader(DATA, 10, shuffle=True), loader.state_dict()))
    assert list(map(len, rest)) == [10, 10, 10, 3] and sorted(seen + flat(rest)) == list(range(45))


def test_batches_gathered_ahead_do_not_count():
    data = ff.Dataset({"id": torch.arange(3_000_000)})
    loader = ff.Loader(data, 50_000, shuffle=True)
    batches = iter(loader)
    next(batches)
    assert ids(islice(restored(ff.Loader(data, 50_000, True), loader.state_dict()), 2)) == ids(
        islice(batches, 2)
    )


class Recorded(ff.Dataset):
    def __getitem__(self, row):
        self.read.append(row)
        return super().__getitem__(row)


def test_earlier_batches_are_not_read_again():
    data = Recorded({"id": range(20)})
    data.read = []
    loader = ff.Loader(data, 4, shuffle=True)
    ids(islice(loader, 3))
    ids(restored(ff.Loader(data, 4, shuffle=True), loader.state_dict()))
    assert sorted(data.read) == list(range(20))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_resume_before_amid_and_after_an_epoch(persistent):
    def make(**options):
        return ff.Loader(DATA, 16, shuffle=True, collate_fn=lambda rows: DATA.collate(rows), **options)

    options = {"num_workers": 2, "persistent_workers": persistent}
    loader = make(**options)
    states, first = [loader.state_dict()], []
    for batch in loader:
        first.append(batch["id"].tolist())
        states.append(loader.state_dict())
    second = ids(loader)
    assert ids(restored(make(), states[0])) == first
    assert ids(restored(loader, states[1])) == first[1:]
    assert ids(loader) == second
    assert ids(restored(loader, states[-1])) == second


def test_a_position_belongs_to_its_epoch():
    loader = LOADERS["shuffle=True"](seed=0)
    first, end, second = ids(loader), loader.state_dict(), ids(loader)
    for state, epoch, expected in [
        (end | {"position": 8}, 0, first[2:]),
        (end | {"position": 8}, 1, second),
        (end, 0, []),
        (end, 1, second),
    ]:
        restored(loader, state).set_epoch(epoch)
        assert ids(loader) == expected


def test_a_pass_claims_its_epoch_at_the_first_batch():
    reference, loader = LOADERS["shuffle=True"](seed=0), LOADERS["shuffle=True"](seed=0)
    epochs = [ids(reference) for _ in range(4)]
    iter(loader)
    waiting = iter(loader)
    loader.set_epoch(2)
    assert ids(islice(waiting, 1)) == epochs[2][:1]
    assert ids(loader) == epochs[3]


def test_a_sampler_resumes_in_a_stock_loader():
    sampler = SAMPLERS["by tokens"](DATA)
    batches = iter(DataLoader(DATA, batch_sampler=sampler))
    next(batches)
    again = restored(SAMPLERS["by tokens"](DATA), sampler.state_dict())
    assert ids(DataLoader(DATA, batch_sampler=again)) == ids(batches)


def test_a_distributed_sampler_resumes_in_its_own_epoch():
    loader, again = (ff.Loader(DATA, 4, sampler=DistributedSampler(DATA, 2, 1)) for _ in range(2))
    loader.sampler.set_epoch(5)
    batches = iter(loader)
    next(batches)
    assert ids(restored(again, loader.state_dict())) == ids(batches)


class Counting(IterableDataset):
    def __iter__(self):
        return ({"id": row} for row in range(5))


def test_another_iterable_dataset_resumes_by_skipping():
    loader = ff.Loader(Counting(), 2)
    next(iter(loader))
    again = restored(ff.Loader(Counting(), 2), loader.state_dict())
    assert ids(again) == [[2, 3], [4]]
    assert ids(restored(loader, again.state_dict())) == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("kind", [*LOADERS, *CUSTOM])
def test_states_saved_by_version_one_still_open(kind):
    assert ids(restored((LOADERS | CUSTOM)[kind](), SAVED[kind]["state"])) == SAVED[kind]["rest"]


def test_a_state_of_packs_saved_by_version_one_still_opens():
    loader = restored(ff.Loader(DATA.pack("input_ids", 64), shuffle=True), SAVED["packs"]["state"])
    assert [batch["input_ids"][0].tolist() for batch in loader] == SAVED["packs"]["rest"]


def test_a_state_of_packs_of_other_tokens_is_refused():
    first, second = (ff.Loader(ff.Dataset({"x": [[1, 2], [token]]}).pack("x", 4)) for token in (3, 4))
    with pytest.raises(ValueError, match="other data"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize("kind", LOADERS)
def test_a_state_is_small_and_plain(kind):
    state = LOADERS[kind]().state_dict()
    assert json.loads(json.dumps(state)) == state and len(json.dumps(state)) < 300


@pytest.mark.parametrize(
    "other",
    [
        lambda: ff.Loader(numbered(46), 4, shuffle=True),
        lambda: ff.Loader(DATA.subset(range(44, -1, -1)), 4, shuffle=True),
        lambda: ff.Loader(
            ff.Dataset({"id": range(45), "input_ids": list(map(sequence, range(45))), "rare": [True] * 45}),
            4,
            shuffle=True,
        ),
        lambda: ff.Loader(DATA, 4),
        LOADERS["weighted"],
        LOADERS["by length"],
        CUSTOM["random"],
    ],
)
def test_a_state_from_other_data_or_another_order_is_refused_showing_both(other):
    state, loader = LOADERS["shuffle=True"]().state_dict(), other()
    before = loader.state_dict()
    with pytest.raises(ValueError, match="other data") as refusal:
        loader.load_state_dict(state)
    assert str(state["order"]) in str(refusal.value) and str(before["order"]) in str(refusal.value)
    assert loader.state_dict() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ({"version": None}, "not the state"),
        ({"epoch": "1"}, "not the state"),
        ({"position": 46}, "outside"),
        ({"position": -1}, "outside"),
    ],
)
def test_a_damaged_state_is_refused(change, message):
    loader = ff.Loader(DATA, 4)
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(loader.state_dict() | change)
