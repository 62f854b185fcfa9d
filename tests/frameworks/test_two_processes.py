"""Rows are sharded exactly once in each framework, although the ranks have different seeds."""

import json
from pathlib import Path

import pytest
from frameworks.hugging_face import FEEDS
from frameworks.lightning_module import LOADERS, ROWS, STOCK_LOADERS
from order.cases import flat, torchrun

pytestmark = pytest.mark.one_backend

EVERY_ROW = list(range(ROWS))


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    done = torchrun(2, Path(__file__).with_name("two_process_job.py"), folder)
    assert done.returncode == 0, done.stderr
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]

    def on_each_rank(*keys):
        found = ranks
        for key in keys:
            found = [one[key] for one in found]
        return found

    return on_each_rank


def epochs(ranks, count):
    steps = [flat(step) for step in zip(*ranks, strict=True)]
    size = len(steps) // count
    return [flat(steps[start : start + size]) for start in range(0, len(steps), size)]


@pytest.mark.parametrize("case", ["early", *(f"fit {kind}" for kind in LOADERS | STOCK_LOADERS)])
def test_lightning_trains(seen, case):
    first, second, third = epochs(seen("lightning", case), 3)
    assert sorted(first) == sorted(second) == sorted(third) == EVERY_ROW and first != second != third


@pytest.mark.parametrize("kind", LOADERS)
def test_lightning_resumes(seen, kind):
    assert seen("lightning", f"resumed {kind}") == seen("lightning", f"fit {kind}")


@pytest.mark.parametrize(
    "case",
    [
        *(f"predict {kind}" for kind in LOADERS | STOCK_LOADERS if kind != "stock"),
        *(f"fabric {kind}" for kind in LOADERS),
    ],
)
def test_lightning_predicts_and_fabric_iterates(seen, case):
    assert sorted(flat(flat(seen("lightning", case)))) == EVERY_ROW


@pytest.mark.parametrize("case", ["plain", "sampler", "seedable", "unprepared"])
def test_accelerate(seen, case):
    assert all(seen("accelerate", case)) and sorted(flat(flat(seen("accelerate", case)))) == EVERY_ROW


def test_accelerate_gathers_each_row_once_for_metrics(seen):
    assert [sorted(flat(rank)) for rank in seen("accelerate", "gathered")] == [EVERY_ROW] * 2


def test_accelerate_may_not_shard_again(seen):
    assert ["sharded twice" in outcome for outcome in flat(seen("accelerate", "twice"))] == [True] * 4


def test_torchdata_resumes(seen):
    assert sorted(epochs(seen("torchdata"), 1)[0]) == EVERY_ROW


@pytest.mark.parametrize("feed", FEEDS)
def test_trainer_trains_and_resumes(seen, feed):
    ranks = seen("trainer", feed, "whole")
    assert seen("trainer", feed, "resumed") == ranks
    for rows in epochs(ranks, 2):
        assert sorted(rows[:ROWS]) == EVERY_ROW
        # Accelerate fills the last step by starting over.
        assert rows[ROWS:] == ([] if feed.startswith("our") else rows[: len(rows) - ROWS])


@pytest.mark.parametrize("feed", ["own loader", "prepared loader", "our loader", "lightning"])
def test_a_stream_is_shuffled_sharded_once_and_resumed(seen, feed):
    ranks = seen("stream", feed, "whole")
    first, second = epochs(ranks, 2)
    assert sorted(first) == sorted(second) == EVERY_ROW and EVERY_ROW != first != second
    assert seen("stream", feed, "resumed") == ranks
