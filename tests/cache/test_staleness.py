"""An entry is used again for the same request of the same files, and for nothing else."""

import os
import pickle
import warnings

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from cache.cases import after_reading, assert_numbers, entries, is_cached, open_numbers
from support import assert_same

import fastframe as ff


def cells(source, fields="a", **options):
    return ff.Dataset(source, fields, cache=True, **options)[:].tolist()


def write(path, *values):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(["a", *map(str, values)]))
    return path


def test_the_second_open_reads_no_source(source, builds):
    assert_numbers(open_numbers(source))
    assert_numbers(open_numbers(str(source)))
    assert builds() == 1


def test_a_rewrite_that_keeps_the_size_and_the_time(tmp_path, cache_folder):
    for value in range(10):
        path = write(tmp_path / "a.csv", value)
        os.utime(path, (1e9, 1e9))
        assert cells(path) == [value]
    assert len(entries(cache_folder)) == 1


def test_a_link_that_moves_between_twin_files(tmp_path):
    # Files that are written in one tick of the clock have the same times.
    twins = [write(tmp_path / f"{value}.csv", value) for value in range(6)]
    for twin in twins:
        os.utime(twin, (1e9, 1e9))
    for value, twin in enumerate(twins):
        (link := tmp_path / "link.csv").unlink(missing_ok=True)
        link.symlink_to(twin)
        assert cells(link) == [value]


def test_files_that_come_go_and_change_places(tmp_path):
    first = write(tmp_path / "1.csv", 1)
    assert cells(tmp_path / "*.csv") == cells(tmp_path) == [1]
    second = write(tmp_path / "2.csv", 2)
    assert cells(tmp_path / "*.csv") == cells(tmp_path) == cells([first, second]) == [1, 2]
    assert cells([second, first]) == [2, 1]
    first.unlink()
    assert cells(tmp_path) == [2]
    with pytest.raises(FileNotFoundError):
        cells(first)


def test_a_partition_is_a_column_only_below_the_named_folder(tmp_path):
    path = write(tmp_path / "year=7" / "a.csv", 1)
    assert list(ff.Dataset(tmp_path, cache=True)[0]) == ["a", "year"]
    assert list(ff.Dataset(path, cache=True)[0]) == ["a"]


def test_relative_paths(tmp_path, monkeypatch):
    datasets = []
    for value in range(2):
        (folder := tmp_path / str(value)).mkdir()
        (folder / "a.csv").write_text("a,group\n" + "".join(f"{value},{row % 2}\n" for row in range(4)))
        monkeypatch.chdir(folder)
        datasets.append(ff.Dataset("a.csv", "a", cache="cache"))
    for value, dataset in enumerate(datasets):
        assert pickle.loads(pickle.dumps(dataset))[:].tolist() == [value] * 4
        assert dataset.split(2, 2, group="group")[0][:].tolist() == [value] * 2
        assert len(entries(tmp_path / str(value) / "cache")) == 1


def test_filters_that_print_alike(tmp_path):
    path = write(tmp_path / "a.csv", 1, 2)
    filters = [pc.field("a").isin([*range(100, 150), value, *range(200, 250)]) for value in (1, 2)]
    assert str(filters[0]) == str(filters[1])
    assert [cells(path, filter=one) for one in filters] == [[1], [2]]


def test_options_fields_and_labels(tmp_path, builds):
    path = write(tmp_path / "a.csv", 1, 2, 2)
    requests = [
        {"fields": "a"},
        {"fields": ["a"]},
        {"fields": ("a",)},
        {"fields": "a", "label": "a"},
        {"fields": "a", "label": ff.Label("a")},
        {"fields": "a", "label": ff.Label("a", classes=[2, 1])},
        {"fields": ff.Categorical("a")},
        {"fields": ff.Categorical("a", min_count=2)},
        {"fields": "a", "na_values": {"1", "x"}},
        {"fields": "a", "na_values": {"2", "x"}},
        {"header": None},
        {"skiprows": 1},
    ]
    for request in requests * 2:
        assert_same(ff.Dataset(path, cache=True, **request)[:], ff.Dataset(path, cache=False, **request)[:])
    assert builds() == 3 * len(requests)


def test_like_counts_by_what_was_fitted(tmp_path, cache_folder):
    path = write(tmp_path / "a.csv", "x", "y")
    for known, ids in (["x", "y"], [1, 2]), (["w", "x"], [2, 0]):
        train = write(tmp_path / f"{known[0]}.csv", *known)
        likes = [ff.Dataset(train, ff.Categorical("a"), cache=cache) for cache in (False, True)]
        likes[0].schema.save(tmp_path / "schema.json")
        for like in (*likes, ff.Schema.load(tmp_path / "schema.json")):
            assert cells(path, None, like=like) == ids
    assert len(entries(cache_folder)) == 4


def test_a_function_is_never_taken_for_another(tmp_path, cache_folder):
    path = write(tmp_path / "a.csv", 1, 2, 3)
    for skipped, kept in (1, [2, 3]), (2, [1, 3]):
        dataset = ff.Dataset(path, "a", cache=True, skiprows=lambda line, skipped=skipped: line == skipped)
        assert pickle.loads(pickle.dumps(dataset))[:].tolist() == kept
        assert is_cached(dataset)
    assert not list(cache_folder.iterdir())


def test_fields_that_cannot_be_saved_work_as_in_memory(tmp_path):
    path = write(tmp_path / "a.csv", 1)
    assert ff.Dataset(path, {frozenset("k"): "a"}, cache=True)[0] == {frozenset("k"): 1}
    with pytest.raises(TypeError, match="field"):
        cells(path, lambda: 0)


def test_a_rebuild_ignores_later_edits_to_the_fields(tmp_path, cache_folder):
    (path := tmp_path / "a.csv").write_text("a,b\n1,2\n")
    fields = ["a"]
    dataset = ff.Dataset(path, fields, cache=True)
    fields[0] = "b"
    (entries(cache_folder)[0] / "data").unlink()
    assert pickle.loads(pickle.dumps(dataset))[:].tolist() == cells(path, ["a"]) == [[1]]


def test_a_change_during_the_build_starts_it_again(tmp_path, monkeypatch, builds):
    path = write(tmp_path / "a.csv", 1)
    after_reading(monkeypatch, lambda: builds() == 1 and write(path, 2))
    assert cells(path) == cells(path) == [2]
    assert builds() == 2


def test_a_file_that_keeps_changing(tmp_path, monkeypatch, cache_folder):
    path = write(tmp_path / "a.csv", 1)
    after_reading(monkeypatch, lambda: write(path, 2))
    with pytest.raises(ff.DataError, match="a.csv: the source has changed while it was being read"):
        cells(path)
    assert not list(cache_folder.iterdir())


def test_an_unused_column_is_not_read_from_a_changed_file(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n1,1\n2,2\n")
    dataset = ff.Dataset(path, "a", cache=True)
    path.write_text("a,b\n2,2\n1,1\n")
    with pytest.raises(ff.DataError, match="changed since it was opened"):
        dataset.split(1, 1, group="b")


def test_what_is_not_a_named_file_stays_in_memory(source, cache_folder):
    with source.open("rb") as file:
        assert not is_cached(open_numbers(file))
    assert not is_cached(ff.Dataset(pa.table({"a": [1]}), cache=True))
    assert not is_cached(open_numbers(source, cache="auto"))
    assert not cache_folder.exists()


def test_a_hit_repeats_the_warning_about_bad_lines(tmp_path, builds):
    for name in "12":
        (tmp_path / f"{name}.csv").write_text("a,b\n1,2\n1,2,3\n3,4\n")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            cells(tmp_path, on_bad_lines="warn")
    assert ["left out 1 bad lines" in str(one.message) for one in caught] == [True] * 4
    assert builds() == 1


@pytest.mark.parametrize("cache", [None, 1, ""])
def test_a_bad_argument(source, cache):
    with pytest.raises(TypeError, match="cache must be"):
        ff.Dataset(source, cache=cache)
