import pytest
import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration
from order.cases import SAMPLERS, ids, numbered
from support import assert_same

import fastframe as ff

pytestmark = pytest.mark.one_backend

DATA = numbered(26)
LOADERS = {
    "shuffled": lambda: ff.Loader(DATA, 4, shuffle=True, seed=1),
    "by tokens": lambda: ff.Loader(DATA, batch_sampler=SAMPLERS["by tokens"](DATA, seed=1)),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_a_prepared_loader_gives_the_same_batches(kind):
    prepared, alone = Accelerator(cpu=True).prepare(LOADERS[kind]()), LOADERS[kind]()
    for _ in range(2):
        assert_same(list(prepared), list(alone))


@pytest.mark.parametrize("kind", LOADERS)
def test_skipping_batches_resumes_in_the_right_epoch(kind):
    accelerator, alone = Accelerator(cpu=True), LOADERS[kind]()
    skipping = accelerator.skip_first_batches(accelerator.prepare(LOADERS[kind]()), 2)
    skipping.set_epoch(3)
    alone.set_epoch(3)
    assert ids(skipping) == ids(alone)[2:]


def test_its_stateful_loader_resumes():
    accelerator = Accelerator(
        cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True)
    )
    first, second = (accelerator.prepare(LOADERS["by tokens"]()) for _ in range(2))
    first.set_epoch(2)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert ids(second) == ids(batches)


def test_save_state_holds_a_loader_that_is_not_prepared(tmp_path):
    def start():
        accelerator = Accelerator(cpu=True)
        loader = ff.Loader(DATA, 4, shuffle=True, device=accelerator.device)
        accelerator.prepare(torch.nn.Linear(1, 1))
        accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    accelerator, loader = start()
    batches = iter(loader)
    next(batches)
    accelerator.save_state(tmp_path)
    accelerator, loader = start()
    accelerator.load_state(tmp_path)
    assert ids(loader) == ids(batches)
