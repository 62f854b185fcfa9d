import json
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from order.cases import flat, sequence
from stream.cases import listed, numbered, write

import fastframe as ff
from fastframe.order.windows import Deal, Windows, as_array

pytestmark = pytest.mark.one_backend

GROUPS = {"uneven": [50, 7, 1], "many": [5] * 11 + [3]}
GOLDEN = Path(__file__).with_name("states-v1.json")


def ranks(stream, world, state=None, batch_size=4, **options):
    options = {"shuffle": True, "seed": 5 if state is None else 99} | options
    loaders = [ff.Loader(stream, batch_size, distributed=(rank, world), **options) for rank in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def take(loaders, steps=None):
    """The rows of some steps, and the state, on which all ranks must agree."""
    taken = [listed(islice(loader, steps)) for loader in loaders]
    states = [loader.state_dict() for loader in loaders]
    assert len({*map(len, taken)}) == 1 and all(flat(taken)) and states == states[:1] * len(loaders)
    return flat(flat(zip(*taken, strict=True))), states[0]


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"drop_last": True}], ids=str)
@pytest.mark.parametrize("world", [1, 3])
def test_a_state_from_any_step_gives_the_rest(world, options, tmp_path):
    stream = numbered(tmp_path, GROUPS["uneven"], buffer=1100)
    whole = ranks(stream, world, **options)
    first, second = take(whole)[0], take(whole)[0]
    for step in range(len(whole[0]) + 1):
        before, state = take(ranks(stream, world, **options), step)
        after = take(ranks(stream, world, state, **options))[0]
        assert before + after == (first if step < len(whole[0]) else first + second)


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("worlds", [(2, 3, 1), (3, 1, 2), (1, 2, 2)], ids=str)
def test_other_world_sizes_lose_and_repeat_no_row(worlds, groups, tmp_path):
    stream = numbered(tmp_path, GROUPS[groups], buffer=1100)
    for step in range(1, 46 // (4 * worlds[0])):
        first, state = take(ranks(stream, worlds[0]), step)
        second, state = take(ranks(stream, worlds[1], state, batch_size=3), 1)
        loaders = ranks(stream, worlds[2], state)
        assert sorted(first + second + take(loaders)[0]) == list(range(58))
    fresh = ranks(stream, worlds[2])
    take(fresh)
    assert take(loaders) == take(fresh)


def golden_stream(folder):
    rows = range(90)
    table = pa.table({"id": rows, "tokens": list(map(sequence, rows)), "name": list(map(str, rows))})
    return ff.Stream(
        write(folder / "golden.parquet", table, 9), buffer="12kB", transform=lambda row: row["id"]
    )


@pytest.mark.parametrize("case", range(3))
def test_states_of_the_first_release_still_resume(case, tmp_path):
    saved = json.loads(GOLDEN.read_text())[case]
    loaders = ranks(golden_stream(tmp_path), saved["world"], saved["state"], shuffle=saved["shuffle"])
    assert take(loaders)[0] == saved["rest"]
    assert sorted(saved["seen"] + saved["rest"]) == list(range(90))


def test_a_state_goes_with_a_copy_of_the_files_and_with_no_other_data(tmp_path):
    def stream(name, values, groups=40, buffer=1100):
        return ff.Stream(
            write(tmp_path / f"{name}.parquet", pa.table({"id": values}), groups), "id", buffer=buffer
        )

    values = np.arange(200)
    before, state = take(ranks(stream("original", values), 2), 2)
    assert sorted(before + take(ranks(stream("copy", values), 2, state))[0]) == values.tolist()
    others = [
        stream("values", values + 1),
        stream("later values", np.where(values < 160, values, 0)),
        stream("fewer", values[:-1]),
        stream("regrouped", values, groups=50),
        stream("buffer", values, buffer=5000),
        ff.Dataset({"id": values}, "id"),
    ]
    for other in others:
        with pytest.raises(ValueError, match="other data or another order"):
            ranks(other, 2, state)


@pytest.mark.parametrize(
    "deals",
    [None, [], [[2, 4, False]], [[0, 4, False, 2]], [[2, 4, False, 3]], [[2, 4, False, 2.0]]],
    ids=str,
)
def test_a_damaged_state_is_refused(deals, tmp_path):
    stream = numbered(tmp_path, [58])
    with pytest.raises(ValueError, match="damaged"):
        ranks(stream, 2, take(ranks(stream, 2), 2)[1] | {"deals": deals})


def test_too_few_rows_left_for_the_new_ranks(tmp_path):
    stream = numbered(tmp_path, [10])
    with pytest.raises(ValueError, match="drop_last"):
        ranks(stream, 3, take(ranks(stream, 1), 2)[1])


@given(
    sections=st.lists(st.tuples(st.integers(1, 60), st.sampled_from([8, 8, 200])), min_size=1, max_size=12),
    window_bytes=st.integers(1, 2000),
    lanes=st.integers(1, 9),
    seed=st.none() | st.integers(-5, 5),
    turns=st.lists(
        st.tuples(st.integers(1, 4), st.integers(2, 6), st.booleans(), st.integers(1, 6)), max_size=3
    ),
)
def test_any_history_of_deals_gives_each_row_once(sections, window_bytes, lanes, seed, turns):
    order, seen, deals = Windows(*zip(*sections, strict=True), window_bytes, lanes, seed, 0), [], []
    every_row = [(section, row) for section, (rows, _) in enumerate(sections) for row in range(rows)]
    for world, batch_size, drop_last, steps in [*turns, (1, 3, False, 1000)]:
        deal = Deal(world, batch_size, drop_last)
        if len(every_row) - len(seen) < world * batch_size * (steps + 1) and steps < 1000:
            continue
        for rank in range(world):
            batches = []
            for window in order.plan([*deals, deal], rank):
                rows = [(span.section, row) for span in window.spans for row in as_array(span.rows).tolist()]
                shuffled = [rows[at] for at in window.order()]
                batches += [shuffled[start:stop] for start, stop in pairwise(window.bounds)]
            seen += flat(batches[:steps])
        deals.append(deal._replace(steps=steps))
    assert sorted(seen) == every_row
