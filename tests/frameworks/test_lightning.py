import pytest
import torch
from frameworks.lightning_module import (
    DATA,
    LOADERS,
    ROWS,
    STOCK_LOADERS,
    Recording,
    fit,
    save_every_step,
    trainer,
)
from lightning.pytorch.callbacks import ModelCheckpoint
from order.cases import SAMPLERS, flat, ids

import fastframe as ff

pytestmark = [
    pytest.mark.one_backend,
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
]


@pytest.mark.parametrize("kind", LOADERS)
def test_it_trains_in_the_loaders_own_order(kind):
    torch.manual_seed(0)
    loader = LOADERS[kind]()
    torch.manual_seed(0)
    alone, module = LOADERS[kind](), Recording()
    trainer().fit(module, loader)
    assert module.seen == ids(alone) + ids(alone) + ids(alone)


@pytest.mark.parametrize("kind", ["plain", "sampler"])
def test_a_checkpoint_from_any_step_resumes(kind, tmp_path):
    whole = fit(LOADERS[kind], callbacks=save_every_step(tmp_path))
    for step in range(1, len(whole)):
        assert fit(LOADERS[kind], tmp_path / f"step={step}.ckpt") == whole[step:], step


@pytest.mark.parametrize("data", [DATA, ff.Stream({"id": range(ROWS), "input_ids": [[1], [1, 2]] * 13})])
def test_an_epoch_that_resumes_with_fewer_steps_keeps_every_row(data, tmp_path):
    def loader(size):
        return lambda: ff.Loader(data, size, shuffle=True, seed=5)

    whole = fit(loader(2), max_epochs=1, callbacks=save_every_step(tmp_path))
    for step, size in [(1, 8), (5, 8), (12, 8), (5, 1)]:
        rest = fit(loader(size), tmp_path / f"step={step}.ckpt", max_epochs=2)
        rows = flat(whole[:step] + rest)
        assert sorted(rows[:ROWS]) == sorted(rows[ROWS:]) == list(range(ROWS)), (step, size)


def test_a_checkpoint_from_the_end_of_an_epoch_resumes(tmp_path):
    def loader():
        return ff.Loader(DATA, 4, shuffle=True, seed=5)

    first = fit(loader, max_epochs=1, callbacks=[ModelCheckpoint(tmp_path, "end")])
    assert first + fit(loader, tmp_path / "end.ckpt") == fit(loader)


@pytest.mark.parametrize("in_hook", [False, True])
@pytest.mark.parametrize("kind", LOADERS | STOCK_LOADERS)
def test_the_loader_that_it_rebuilds_to_predict_gives_each_row_once(kind, in_hook):
    make = (LOADERS | STOCK_LOADERS)[kind]
    predictions = trainer().predict(Recording(make), None if in_hook else make())
    assert sorted(flat(predictions)) == list(range(ROWS))


def test_predicting_keeps_the_order_by_length_and_drops_nothing():
    sampler = ff.LengthSampler(DATA, "input_ids", batch_size=4, shuffle=False, drop_last=True)
    predictions = trainer().predict(Recording(), ff.Loader(DATA, batch_sampler=sampler))
    assert predictions == list(SAMPLERS["by length"](DATA, shuffle=False))
