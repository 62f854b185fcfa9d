"""A job on two processes, whose seeds differ, is killed in its second epoch and resumes on three."""

import json

import pytest
import torch
from order import ddp_job
from order.cases import SAMPLERS, flat, ids, numbered, torchrun
from order.ddp_job import BATCH_SIZE, EPOCHS, ROWS

import fastframe as ff

pytestmark = pytest.mark.one_backend

DATA = numbered(ROWS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    killed = torchrun(2, ddp_job.__file__, folder)
    assert "SIGKILL" in killed.stderr, killed.stderr
    resumed = torchrun(3, ddp_job.__file__, folder)
    assert resumed.returncode == 0, resumed.stderr
    return folder


@pytest.fixture(params=[2, 3])
def seen(folder, request):
    world = request.param
    return [json.loads((folder / f"seen-{world}-{rank}.json").read_text()) for rank in range(world)]


def test_ranks_deal_out_the_order_that_rank_zero_would_have_alone(seen):
    torch.manual_seed(100 * len(seen))
    for kind, make in SAMPLERS.items():
        alone = make(DATA)
        for epoch in range(2):
            epochs = [rank[kind]["epochs"][epoch] for rank in seen]
            assert {*map(len, epochs)} == {rank[kind]["len"] for rank in seen} and all(flat(epochs))
            assert flat(flat(zip(*epochs, strict=True))) == flat(alone), kind


def test_evaluation_counts_each_row_once(seen):
    assert [rank["evaluation"] for rank in seen] == [[ROWS, sum(range(ROWS))]] * len(seen)


def test_nothing_is_sharded_unless_asked(seen):
    assert [rank["unsharded"] for rank in seen] == [[list(range(ROWS))]] * len(seen)


@pytest.mark.parametrize("how", ["generator", "group"])
def test_other_ways_to_name_the_ranks_agree_on_a_seed(seen, how):
    assert sorted(flat(flat(rank.get(how, []) for rank in seen))) == list(range(ROWS))


def steps_of(folder, world):
    logs = [(folder / f"steps-{world}-{rank}.jsonl").read_text().splitlines() for rank in range(world)]
    return [flat(map(json.loads, step)) for step in zip(*logs, strict=True)]


def test_the_killed_job_resumes_with_no_row_lost_or_repeated(folder):
    before, after = steps_of(folder, 2), steps_of(folder, 3)
    assert len(flat(before)) == ROWS + 3 * 2 * BATCH_SIZE
    torch.manual_seed(200)
    alone = ff.Loader(DATA, ROWS, shuffle=True)
    assert flat(before + after) == flat(flat(ids(alone) for _ in range(EPOCHS)))


def test_the_model_is_what_one_process_learns_from_the_same_steps(folder):
    model = ddp_job.new_model()
    for rows in steps_of(folder, 2) + steps_of(folder, 3):
        ddp_job.take_step(model, DATA[rows], 1)
    torch.testing.assert_close(torch.load(folder / "checkpoint.pt")["model"], model.state_dict())
