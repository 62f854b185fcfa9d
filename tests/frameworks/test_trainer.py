import pytest
import torch
from frameworks.hugging_face import (
    FEEDS,
    ROWS,
    SEQUENCES,
    Recording,
    llama,
    packed,
    padded,
    rows_in,
    whole_and_resumed,
)
from order.cases import flat

import fastframe as ff

pytestmark = pytest.mark.one_backend

UNSHARDED = {"unsharded loader": (packed, lambda trainer: ff.Loader(trainer.train_dataset, 2, shuffle=True))}


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("training", [False, True])
def test_packed_sequences_get_the_logits_and_loss_of_separate_ones(attention, training):
    model = llama(attn_implementation=attention).train(training)
    batch = next(iter(ff.Loader(packed(), 4, shuffle=True, seed=0)))
    rows = rows_in(batch)
    assert len(rows) > 4
    together = model(**batch)
    apart = torch.cat([model(torch.tensor([SEQUENCES[row]])).logits for row in rows], 1)
    torch.testing.assert_close(together.logits, apart, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(together.loss, model(**padded()[rows]).loss, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(model(batch["input_ids"]).logits, apart, atol=0.1)


@pytest.mark.parametrize("feed", FEEDS | UNSHARDED)
def test_it_trains_on_each_row_once_and_resumes(feed, tmp_path):
    whole, stopped, resumed = whole_and_resumed((FEEDS | UNSHARDED)[feed], tmp_path)
    first, second = flat(whole.seen)[:ROWS], flat(whole.seen)[ROWS:]
    assert sorted(first) == sorted(second) == list(range(ROWS)) and first != second
    assert stopped.seen + resumed.seen == whole.seen
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())


@pytest.mark.parametrize("data", [padded, packed])
@pytest.mark.parametrize("remove_unused_columns", [True, False])
def test_it_evaluates_each_row_once(data, remove_unused_columns, tmp_path):
    trainer = Recording(data(), tmp_path, remove_unused_columns=remove_unused_columns)
    assert trainer.evaluate()["eval_loss"] > 0
    assert sorted(flat(trainer.seen)) == list(range(ROWS))


def test_its_own_grouping_by_length_reads_our_rows(tmp_path):
    trainer = Recording(padded(), tmp_path, train_sampling_strategy="group_by_length")
    assert sorted(flat(map(rows_in, trainer.get_train_dataloader()))) == list(range(ROWS))
