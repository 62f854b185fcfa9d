"""A damaged cache is rebuilt. A damaged schema or state is refused, or means what it now says."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from order.cases import SAMPLERS, flat, ids, numbered
from reliability.fuzzing import campaign, mutated, mutated_tree
from support import assert_same
from torch.utils._pytree import tree_leaves

import fastframe as ff

pytestmark = pytest.mark.one_backend

TABLE = pa.table(
    {
        "n": [1.5, None, -3.0, 8.0],
        "count": [1, 70_000, 3, 4],
        "text": ["a", "b", None, "a"],
        "vector": [[1.0, 2.0]] * 4,
        "tokens": [[1], [], [2, 3, 4], [5]],
        "frames": [[[1, 2]], [[3, 4], [5, 6]], [], [[7, 8]]],
        "tags": ["x|y", "y", "", "z"],
        "y": ["no", "yes", "no", "no"],
    }
)
FIELDS = {
    "matrix": [ff.Numeric(["n", "vector"], fill="mean", scale="standard"), ff.Mask("n")],
    "filled": ff.Numeric("count", dtype=torch.int32, fill=0),
    "ids": ff.Categorical(["text", "count"]),
    "hashed": ff.Categorical("text", buckets=7, one_hot=True),
    "tags": ff.Categorical("tags", sep="|", one_hot=True),
    "tag_ids": ff.Sequence(ff.Categorical("tags", sep="|"), pad=0),
    "padded": ff.Sequence("tokens", pad=-1, max_length=2, multiple_of=2),
    "mask": ff.Mask("tokens"),
    "frames": "frames",
    "text": "text",
}
BYTES = [*(bytes([byte]) for byte in b'{}[]",:-.01\n\0\xff'), b"null", b"\\ud800", b"[" * 3000]


def test_caches(tmp_path, cache_folder):
    pq.write_table(TABLE, source := tmp_path / "table.parquet")
    requests = [FIELDS, ("count", "text")]
    expected = [ff.Dataset(TABLE, fields)[:] for fields in requests]

    def open_both():
        for fields, batch in zip(requests, expected, strict=True):
            dataset = ff.Dataset(source, fields, cache=True)
            assert_same(dataset[:], batch)
            assert "in the cache" in repr(dataset)

    def check(generator):
        entry, other = generator.sample(sorted(filter(type(source).is_dir, cache_folder.iterdir())), 2)
        file = entry / generator.choice(["data", "manifest"])
        damage = generator.choice(["edit", "edit", "remove", "other file", "other entry", "lock"])
        if damage == "edit":
            file.write_bytes(mutated(file.read_bytes(), generator, BYTES))
        elif damage == "remove":
            file.unlink()
        elif damage == "other file":
            shutil.copy2(other / file.name, file)
        elif damage == "other entry":
            shutil.rmtree(entry)
            other.rename(entry)
        else:
            entry.with_suffix(".lock").write_bytes(generator.randbytes(9))
            shutil.rmtree(entry)
        try:
            open_both()
        except Exception:
            shutil.rmtree(cache_folder)
            open_both()
            raise
        return damage

    open_both()
    assert len(campaign(40, check)) == 5


def test_schemas(tmp_path):
    ff.Dataset(TABLE, FIELDS, label="y").schema.save(path := tmp_path / "schema.json")
    content = path.read_bytes()
    document = json.loads(content)

    def check(generator):
        if generator.random() < 0.2:
            path.write_bytes(mutated(content, generator, BYTES))
        else:
            path.write_text(json.dumps(mutated_tree(document, generator)))
        try:
            schema = ff.Schema.load(path)
        except ff.DataError as error:
            assert error.file == str(path)
            return "refused"
        assert repr(schema).startswith("Schema")
        try:
            batch, dataset = schema.encode(TABLE), ff.Dataset(TABLE, like=schema)
        except ff.DataError:
            return "fits no such table"
        assert_same(tree_leaves(dataset[:]), tree_leaves(batch))
        return "read"

    assert campaign(400, check) == {"read", "refused", "fits no such table"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"pad": -1', f'"pad": {-(2**63) - 1}'),
        ('"max_length": 2', f'"max_length": {2**63}'),
        ('"multiple_of": 2', f'"multiple_of": {2**63}'),
        ('"sep": "|"', '"sep": ""'),
        ('"buckets": null', '"buckets": 3'),
        ('"fill": 0', '"fill": 0.5'),
    ],
)
def test_schemas_that_long_campaigns_found(old, new, tmp_path):
    ff.Dataset(TABLE, FIELDS).schema.save(path := tmp_path / "schema.json")
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ff.DataError, match="damaged"):
        ff.Schema.load(path)


@pytest.mark.parametrize("kind", [*SAMPLERS, "stream"])
def test_loader_states(kind, tmp_path):
    if kind == "stream":
        pq.write_table(pa.table({"id": range(45)}), tmp_path / "rows.parquet", row_group_size=15)
    data = ff.Stream(tmp_path / "rows.parquet") if kind == "stream" else numbered(45)

    def loader(seed):
        if kind == "stream":
            return ff.Loader(data, 4, shuffle=True, seed=seed)
        return ff.Loader(data, batch_sampler=SAMPLERS[kind](data, seed=seed))

    first = loader(5)
    states = [first.state_dict(), *(first.state_dict() for _ in first)]

    def check(generator):
        state, resumed = mutated_tree(generator.choice(states), generator), loader(6)
        before = resumed.state_dict()
        try:
            resumed.load_state_dict(state)
        except ValueError as error:
            assert "state" in str(error) and resumed.state_dict() == before
            return "refused"
        uninterrupted = loader(state["seed"])
        uninterrupted.set_epoch(state["epoch"])
        rest = flat(ids(uninterrupted))[state["position"] :] or flat(ids(uninterrupted))
        found = flat(ids(resumed))
        if state.get("deals") in [one.get("deals") for one in states]:
            assert found == rest, state
        else:  # Other ranks or batch sizes would have left other rows, but as many.
            assert len(set(found)) == len(found) == len(rest), state
        return "resumed"

    assert campaign(60, check) == {"resumed", "refused"}
