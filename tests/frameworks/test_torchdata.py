import copy

import pytest
from order.cases import SAMPLERS, ids, numbered
from support import assert_same
from torchdata.stateful_dataloader import StatefulDataLoader

import fastframe as ff

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore:This DataLoader will create")]

DATA = numbered(14)


def test_it_gives_our_batches():
    assert_same(list(StatefulDataLoader(DATA, 4)), list(ff.Loader(DATA, 4)))


def test_its_own_shuffle_resumes():
    loader, again = (StatefulDataLoader(DATA, 4, shuffle=True) for _ in range(2))
    batches = iter(loader)
    next(batches)
    again.load_state_dict(loader.state_dict())
    assert ids(again) == ids(batches)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in SAMPLERS),
        ("shuffled", {"num_workers": 2}),
        ("by tokens", {"num_workers": 1, "persistent_workers": True}),
    ],
)
def test_our_samplers_resume_at_every_step(kind, options):
    def make():
        return StatefulDataLoader(DATA, batch_sampler=SAMPLERS[kind](DATA), **options)

    loader = make()
    first, states = [], [copy.deepcopy(loader.state_dict())]
    for batch in loader:
        first.append(batch["id"].tolist())
        states.append(copy.deepcopy(loader.state_dict()))
    finished, second = copy.deepcopy(loader.state_dict()), ids(loader)
    for taken, state in enumerate(states):
        again = make()
        again.load_state_dict(state)
        assert [ids(again), ids(again)] == [first[taken:], second]
    again = make()
    again.load_state_dict(finished)
    assert ids(again) == second
