"""Each test runs on a real GPU, where there is one, and on the simulator."""

import contextlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from device import cases
from device.cases import KINDS, assert_arrived, dataset_of, no_synchronising
from support import assert_same
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

import fastframe as ff

CONSUMERS = [
    cases.fast_consumer,
    cases.slow_consumer,
    cases.keeping_consumer,
    cases.pressing_consumer,
    cases.own_stream_consumer,
]
both_paths = pytest.mark.parametrize("resident", [False, True], ids=["copied", "resident"])


def loader_on_gpu(dataset, resident, *args, **options):
    if resident:
        return ff.Loader(dataset.to("cuda"), *args, **options)
    return ff.Loader(dataset, *args, device="cuda", **options)


@both_paths
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_field_arrives_without_synchronising(gpu, kind, resident):
    dataset = dataset_of(kind)
    # In order, some batches are all empty cells. The second loader has one batch, which is not cut.
    for options in ({"batch_size": 6}, {"batch_size": 64, "shuffle": True, "seed": 0}):
        loader = loader_on_gpu(dataset, resident, **options)
        with no_synchronising():
            batches = list(loader)
        assert_arrived(batches, list(ff.Loader(dataset, **options)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_resident_dataset_is_indexed_as_on_the_host(gpu, kind):
    dataset = dataset_of(kind)
    resident = dataset.to("cuda")
    for index in (-2, [], torch.tensor([3, 0, 3])):
        assert_arrived(resident[index], dataset[index])


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize(("slab", "resident"), [(1, False), (3, False), (3, True)])
def test_consumers_see_exactly_the_hosts_batches(racing_gpu, monkeypatch, consumer, slab, resident):
    cases.use_small_slabs(monkeypatch, slab)
    # Real copies must be long enough to lose a race.
    batch_size, batches = (16_384, 60) if racing_gpu is None else (16, 9 * slab)
    cases.run_race(consumer, batch_size, batches, resident)


@both_paths
def test_a_pass_that_is_abandoned_does_not_disturb_the_next(racing_gpu, monkeypatch, resident):
    cases.use_small_slabs(monkeypatch, 2)
    dataset = cases.race_dataset(160)
    loader, host = loader_on_gpu(dataset, resident, 8, True, seed=0), ff.Loader(dataset, 8, True, seed=0)
    cases.stall()
    assert_arrived([next(iter(loader)), *loader], [next(iter(host)), *host])


@both_paths
def test_a_transform_runs_on_the_device(gpu, resident):
    seen = []

    def transform(batch):
        seen.append(batch[0].device.type)
        return {"double": batch[0] * 2, "padded": batch[1].to_padded(-1)}

    dataset = cases.race_dataset(10).with_transform(transform)
    loader = loader_on_gpu(dataset, resident, 4)
    with no_synchronising():
        batches = list(loader)
    assert seen == ["cuda"] * 3
    assert_arrived(batches, list(ff.Loader(dataset, 4)))
    assert_arrived(dataset.to("cuda")[7], dataset[7])


@both_paths
@pytest.mark.parametrize("batch_size", [4, 12])
def test_batches_belong_to_the_user(gpu, resident, batch_size):
    dataset = cases.race_dataset(12)
    loader = loader_on_gpu(dataset, resident, batch_size)
    batches = list(loader)
    for tensor in tree_leaves(batches):
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
    versions = [tensor._version for tensor in tree_leaves(batches[1:])]
    for tensor in tree_leaves(batches[0]):
        tensor.zero_()
    assert [tensor._version for tensor in tree_leaves(batches[1:])] == versions
    expected = list(ff.Loader(dataset, batch_size))
    assert_arrived([*batches[1:], *loader], expected[1:] + expected)


def test_batches_from_a_collator_are_moved(gpu):
    dataset = dataset_of("ragged")
    options = {"batch_size": 8, "collate_fn": lambda rows: dataset.collate(rows[::-1]), "pin_memory": True}
    loader = ff.Loader(dataset, device="cuda", **options)
    with no_synchronising():
        batches = list(loader)
    assert_arrived(batches, list(ff.Loader(dataset, **options)))


@pytest.mark.parametrize("loader", [DataLoader, ff.Loader])
@pytest.mark.parametrize("kind", ["natural", "ragged", "padded", "packs"])
def test_pin_memory_pins_every_tensor(gpu, loader, kind):
    dataset = dataset_of(kind)
    batch = next(iter(loader(dataset, len(dataset), pin_memory=True)))
    tensors = [leaf for leaf in tree_leaves(batch) if isinstance(leaf, torch.Tensor) and leaf.numel()]
    assert tensors
    assert all(tensor.is_pinned() for tensor in tensors)
    # Older releases of torch make a list of a tuple as they pin it.
    assert_same(tuple(batch) if isinstance(batch, list) else batch, dataset[:])


def test_the_device_index_is_fixed_in_the_callers_thread(gpu):
    dataset, last = cases.race_dataset(6), torch.cuda.device_count() - 1
    with torch.cuda.device(last):
        loaders = [loader_on_gpu(dataset, resident, 2) for resident in (False, True)]

    def consume(loader):
        with gpu or contextlib.nullcontext():
            assert_arrived(list(loader), list(ff.Loader(dataset, 2)), f"cuda:{last}")
            return torch.cuda.current_device()

    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(consume, loaders)) == [0, 0]


def test_a_gpu_that_is_not_there_is_an_error(gpu):
    count = torch.cuda.device_count()
    with pytest.raises(RuntimeError, match=f"'cuda:{count}' was asked for.*'cuda:{count - 1}'"):
        ff.Loader(dataset_of("natural"), device=f"cuda:{count}")


def test_a_dataset_that_does_not_fit_is_refused_with_the_sizes(gpu):
    rows = 1_000_000
    dataset = ff.Dataset({"id": torch.arange(rows)}, ff.Categorical("id", buckets=499_999, one_hot=True))
    needed = f"{rows * dataset.schema.cardinality('id') * 4 / 1e6:,.1f}"
    with pytest.raises(
        torch.cuda.OutOfMemoryError, match=rf"needs {needed} MB on cuda:0, which has .* MB free"
    ):
        dataset.to("cuda")


def test_what_is_made_from_a_resident_dataset_stays_there(gpu):
    def derive(dataset):
        train, test = dataset.split(0.5, 0.5)
        return [train, test + train, dataset.subset([5, 2, 20]), pickle.loads(pickle.dumps(test))]

    dataset = dataset_of("refitted") + dataset_of("refitted")
    fitted = ff.Dataset({"x": range(30)}, ff.Numeric("x", scale="standard"))
    for host in (dataset, fitted):
        for ours, expected in zip(derive(host.to("cuda")), derive(host), strict=True):
            assert_arrived(ours[:], expected[:])
    assert_arrived(dataset.to("cuda").pack(0, 6)[:], dataset.pack(0, 6)[:])
    assert_same(dataset.to("cuda").to("cpu")[:], dataset[:])


@both_paths
def test_samplers_and_resuming_give_the_hosts_order(gpu, resident):
    dataset = dataset_of("refitted")

    def sampler():
        return ff.LengthSampler(dataset, 0, max_tokens=12, seed=3)

    first, second = (loader_on_gpu(dataset, resident, batch_sampler=sampler()) for _ in range(2))
    batch = next(iter(first))
    second.load_state_dict(first.state_dict())
    assert_arrived([batch, *second], list(ff.Loader(dataset, batch_sampler=sampler())))


@pytest.mark.parametrize("kind", ["ragged", "packs"])
def test_other_loaders_read_a_resident_dataset(gpu, kind):
    dataset = dataset_of(kind)
    resident, expected = dataset.to("cuda"), list(ff.Loader(dataset, 12))
    assert_arrived(list(DataLoader(resident, 12)), expected)
    assert_arrived(resident.collate([resident[row] for row in (9, 7)]), dataset[[9, 7]])
    assert_same(list(ff.Loader(resident, 12, device="cpu")), expected)


def test_real_pinned_memory_stops_growing(real_gpu):
    if not hasattr(torch.cuda, "host_memory_stats"):
        pytest.skip("this torch does not count pinned memory")
    loader = ff.Loader(ff.Dataset({"x": torch.zeros(250_000, 1024)}), 1024, shuffle=True, device="cuda")

    def pinned_bytes():
        statistics = torch.cuda.host_memory_stats()
        return statistics.get("reserved_bytes.current", statistics["allocated_bytes.current"])

    torch.cuda.init()
    before = pinned_bytes()
    for _ in range(4):
        for _ in loader:
            cases.stall()
    assert pinned_bytes() - before < 600e6
