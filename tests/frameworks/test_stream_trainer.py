import pyarrow as pa
import pytest
from frameworks.hugging_face import ROWS, TABLE, Recording
from order.cases import flat
from stream.cases import write
from stream.trainers import padded

pytestmark = pytest.mark.one_backend


@pytest.mark.parametrize(
    "workers", [{}, {"dataloader_num_workers": 2, "dataloader_persistent_workers": True}]
)
def test_trainer_shuffles_each_epoch_anew_and_evaluates_in_order(workers, tmp_path):
    trainer = Recording(padded(write(tmp_path / "rows.parquet", pa.table(TABLE), 5)), tmp_path, **workers)
    trainer.train()
    trainer.evaluate()
    first, second, evaluated = (flat(trainer.seen)[at * ROWS :][:ROWS] for at in range(3))
    assert sorted(first) == sorted(second) == sorted(evaluated) == list(range(ROWS))
    assert evaluated != first != second
    assert workers or evaluated == sorted(evaluated)
