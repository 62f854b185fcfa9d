"""The plain path, and the resident gather with no CUDA around it."""

from dataclasses import replace

import pytest
import torch
from device.cases import KINDS, dataset_of, over_parts
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same
from torch.utils.data import DataLoader

import fastframe as ff
from fastframe.dataset import view_of
from fastframe.device import resident


def resident_on_cpu(dataset):
    """`to("cpu")` means the host's own gather, so this goes behind it."""
    return dataset._over(replace(view_of(dataset), device=torch.device("cpu")))


@pytest.mark.parametrize("kind", KINDS)
def test_the_resident_gather_equals_the_hosts(kind):
    dataset = dataset_of(kind)
    ours = resident_on_cpu(dataset)
    for batch_size in (1, 5):
        assert_same(*(list(ff.Loader(one, batch_size, shuffle=True, seed=2)) for one in (ours, dataset)))
    assert_same(list(ours), list(dataset))


@given(
    cells=st.lists(st.lists(st.integers(-300, 70_000), max_size=5), min_size=1, max_size=8),
    picks=st.lists(st.lists(st.integers(0, 7), max_size=4), min_size=1, max_size=4),
    side=st.sampled_from(["left", "right"]),
    long_span=st.sampled_from([1, 100]),
)
def test_resident_sequences_equal_plain_lists(cells, picks, side, long_span):
    fields = ff.Sequence("ids", dtype=torch.int32), ff.Sequence("ids", dtype=torch.int32, pad=-7, side=side)
    dataset = resident_on_cpu(ff.Dataset({"ids": cells}, fields))
    batches = [[pick % len(cells) for pick in batch] for batch in picks]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resident, "LONG_SPAN", long_span)
        for rows, (ragged, padded) in zip(batches, ff.Loader(dataset, batch_sampler=batches), strict=True):
            chosen = [cells[row] for row in rows]
            width = max(map(len, chosen), default=0)
            gaps = [[-7] * (width - len(cell)) for cell in chosen]
            assert ragged.tolist() == chosen
            assert padded.tolist() == [
                gap + cell if side == "left" else cell + gap for cell, gap in zip(chosen, gaps, strict=True)
            ]


def _layout(part):
    if isinstance(part, ff.Ragged):
        return _layout(part.values), _layout(part.offsets), part.max_length
    return part.shape, part.dtype


@pytest.mark.parametrize("kind", KINDS)
def test_meta_batches_have_the_hosts_shapes(kind):
    """A meta tensor has no values, so this also shows that nothing is read back from a device."""

    def on_meta(part):
        assert part.device.type == "meta"
        return _layout(part)

    dataset = dataset_of(kind)
    expected = over_parts(_layout, list(ff.Loader(dataset, 12)))
    for loader in (ff.Loader(dataset, 12, device="meta"), ff.Loader(dataset.to("meta"), 12)):
        assert over_parts(on_meta, list(loader)) == expected


@pytest.mark.parametrize("device", ["cpu", "cpu:0", torch.device("cpu")])
def test_cpu_is_the_host(device):
    dataset = dataset_of("ragged")
    assert dataset.to(device) is dataset
    assert_same(list(ff.Loader(dataset, 7, device=device)), list(ff.Loader(dataset, 7)))


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
def test_mps_batches_equal_the_hosts():
    dataset = dataset_of("padded")
    for loader in (ff.Loader(dataset, 7, device="mps"), ff.Loader(dataset.to("mps"), 7)):
        assert_same(over_parts(lambda part: part.to("cpu"), list(loader)), list(ff.Loader(dataset, 7)))


@pytest.mark.parametrize("device", ["cuda", "cuda:1", "mps", "xpu"])
def test_a_missing_device_is_an_error(device):
    if {"cuda": torch.cuda, "mps": torch.backends.mps, "xpu": torch.xpu}[device[:4]].is_available():
        pytest.skip(f"this machine has {device}")
    dataset = dataset_of("natural")
    for ask in (
        lambda: ff.Loader(dataset, device=device),
        lambda: dataset.to(device),
        lambda: ff.as_tensor({"x": [1]}, device=device),
    ):
        with pytest.raises(RuntimeError, match=f"device='{device}' was asked for, but torch .* finds no"):
            ask()


@pytest.mark.one_backend
def test_workers_cannot_read_a_resident_dataset():
    batches = iter(DataLoader(dataset_of("ragged").to("meta"), 64, num_workers=1))
    with pytest.raises(RuntimeError, match="set num_workers=0"):
        next(batches)
    assert next(batches, None) is None
