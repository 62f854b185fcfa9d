"""What only the simulator can show: how memory and streams are used, and that a race would be caught."""

import pytest
import torch
from device import cases

import fastframe as ff
from fastframe.device import transfer
from fastframe.device.cuda import Cuda


def dataset_with_slabs_of(rows, slabs):
    return ff.Dataset({"x": torch.arange(rows * slabs)}, "x")


def _reuse_pinned_buffers(monkeypatch):
    """A ring of two buffers for each shape, with no event to say when one is free."""
    allocate, rings = Cuda.pinned, {}

    def pinned(self, shape, dtype):
        ring = rings.setdefault((tuple(shape), dtype), [allocate(self, shape, dtype) for _ in range(2)])
        ring.reverse()
        return ring[0]

    monkeypatch.setattr(Cuda, "pinned", pinned)


def _hide_copies_from_the_allocator(monkeypatch):
    copy = Cuda.copy_ahead

    def copy_ahead(self, tensors):
        return copy(self, [torch.from_numpy(tensor.numpy().view()) for tensor in tensors])

    monkeypatch.setattr(Cuda, "copy_ahead", copy_ahead)


def _skip_the_wait(monkeypatch):
    monkeypatch.setattr(Cuda, "wait", lambda self, event: None)


def _skip_record_stream(monkeypatch):
    monkeypatch.setattr(Cuda, "protect", lambda self, tensors: None)


def _leave_out_the_last_tensor(monkeypatch):
    """That is a part of the `Ragged`."""
    protect = Cuda.protect
    monkeypatch.setattr(Cuda, "protect", lambda self, tensors: protect(self, list(tensors)[:-1]))


@pytest.mark.parametrize(("slab", "resident"), [(1, False), (3, False), (3, True)])
@pytest.mark.parametrize(
    ("mutate", "late_copies"),
    [
        (_skip_the_wait, True),
        (_reuse_pinned_buffers, True),
        (_hide_copies_from_the_allocator, True),
        (_skip_record_stream, False),
        (_leave_out_the_last_tensor, False),
    ],
)
def test_the_simulator_catches(simulator, monkeypatch, mutate, late_copies, slab, resident):
    simulator.late_copies = late_copies
    cases.use_small_slabs(monkeypatch, slab)
    mutate(monkeypatch)
    with pytest.raises((AssertionError, IndexError, RuntimeError), match="not equal|out of (range|bounds)"):
        cases.run_race(cases.slow_consumer, 16, 9 * slab, resident)


@pytest.mark.parametrize(
    "synchronise",
    [
        lambda tensor: tensor.sum().item(),
        lambda tensor: tensor.repeat_interleave(tensor),
        lambda tensor: torch.ones(2).to("cuda", non_blocking=True),
        lambda tensor: torch.ones(2).pin_memory().to("cuda"),
    ],
)
def test_the_simulator_notices_synchronising(simulator, synchronise):
    tensor = torch.arange(3, device="cuda")
    with cases.no_synchronising(), pytest.raises(RuntimeError, match="synchronizing"):
        synchronise(tensor)


def test_small_batches_share_a_copy_on_one_side_stream(simulator):
    dataset = ff.Dataset({"x": range(600), "y": range(600)})
    assert sum(1 for _ in range(2) for _ in ff.Loader(dataset, 6, device="cuda")) == 200
    assert len(simulator.uploads) == 4
    (stream,) = set(simulator.uploads)
    assert stream is not torch.cuda.current_stream()


def test_kernels_write_straight_into_pinned_memory(simulator, monkeypatch):
    finish, targets = transfer.Slab.finish, []

    def watch(slab, status):
        targets.extend(torch.from_numpy(buffer).is_pinned() for buffer in slab.dense)
        finish(slab, status)

    monkeypatch.setattr(transfer.Slab, "finish", watch)
    list(ff.Loader(dataset_with_slabs_of(1024, 1), 1024, device="cuda"))
    assert targets == [True]
    assert len(simulator.pinned_memory.blocks) == 1


def test_copies_start_ahead_of_the_consumer(simulator, monkeypatch):
    cases.use_small_slabs(monkeypatch, 1)
    # Gathering that is always ready, as it is behind a slow model.
    pool = ff.kernels.load().Pool

    class ReadyPool:
        def __init__(self, threads):
            real = pool(threads)
            self.submit, self.wait, self.close = real.submit, real.wait, real.close

        def is_done(self, job):
            return True

    monkeypatch.setattr(ff.kernels.load(), "Pool", ReadyPool)
    for taken, _ in enumerate(ff.Loader(dataset_with_slabs_of(8, 12), 8, device="cuda"), 1):
        assert len(simulator.uploads) >= min(taken + 2, 12)
    assert not any(stream.held_host for stream in simulator.streams)


@pytest.mark.parametrize("resident", [False, True])
def test_pinned_memory_is_bounded_however_late_the_device_is(simulator, monkeypatch, resident):
    cases.use_small_slabs(monkeypatch, 1)
    monkeypatch.setattr(transfer, "BYTES_IN_FLIGHT", 4 << 20)
    dataset = dataset_with_slabs_of(64, 80)
    loader = ff.Loader(dataset.to("cuda") if resident else dataset, 64, device="cuda")
    model = torch.cuda.current_stream()
    done = model.done
    assert sum(1 for _ in loader) == 80
    assert len(simulator.pinned_memory.blocks) <= 20
    # The host was held for the bus, and never for the model.
    assert (model.done, model.held_host) == (done, False)


def test_a_resident_dataset_may_be_dropped_while_another_stream_gathers(simulator):
    simulator.late_copies = False
    dataset = dataset_with_slabs_of(64, 1)
    resident = dataset.to("cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        batch = resident[:]
        late = torch.cuda.current_stream()
    del resident
    assert not torch.zeros(64, dtype=torch.int64, device="cuda").cpu().any()
    with torch.cuda.stream(late):
        cases.assert_arrived(batch, dataset[:])


def test_an_upload_that_runs_out_of_memory_gives_the_sizes_and_keeps_nothing(simulator):
    simulator.share = 1_000_000
    dataset = ff.Dataset({"x": torch.arange(100_000), "y": torch.arange(100_000)})
    with pytest.raises(torch.cuda.OutOfMemoryError, match=r"needs 1\.6 MB on cuda:0, which has 1,073\.7 MB"):
        dataset.to("cuda")
    assert simulator.device_memory.allocated == 0


def test_only_a_subsets_rows_are_uploaded_and_its_subsets_share_them(simulator):
    resident = dataset_with_slabs_of(1024, 8).subset(range(1024)).to("cuda")
    assert simulator.device_memory.allocated == 8 * 1024
    parts = [resident.subset([1, 2]), *resident.split(0.5, 0.5), resident.to("cuda:0")]
    assert [len(part[:]) for part in parts] == [2, 512, 512, 1024]
    assert simulator.device_memory.allocated == 8 * 1024
