"""The shuffle, on the backend in use, against the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastframe import kernels

from . import reference

KEYS = st.lists(st.integers(0, 2**32 - 1), min_size=kernels.SHUFFLE_KEYS, max_size=kernels.SHUFFLE_KEYS)
SIZES = st.integers(0, 60).flatmap(lambda bits: st.integers(max(2**bits // 2, 1), 2**bits))


def permute(size, keys, start, count):
    out = np.empty(count, np.int64)
    kernels.load().permute(size, np.array(keys, np.int64), start, out)
    return out.tolist()


@given(SIZES, KEYS, st.data())
def test_any_stretch_matches_the_reference(size, keys, data):
    count = min(data.draw(st.sampled_from([0, 1, 127, 128, 129, 260])), size)
    start = data.draw(st.integers(0, size - count))
    expected = [reference.permuted(size, keys, position) for position in range(start, start + count)]
    assert permute(size, keys, start, count) == expected


@given(st.integers(1, 5000), KEYS)
def test_every_row_comes_once(size, keys):
    assert sorted(permute(size, keys, 0, size)) == list(range(size))


@pytest.mark.parametrize("size, start, count", [(0, 0, 1), (5, -1, 2), (5, 4, 2), (2**61, 0, 1)])
def test_positions_outside_the_shuffle_are_refused(size, start, count):
    with pytest.raises(ValueError, match="outside the shuffle"):
        permute(size, [1] * kernels.SHUFFLE_KEYS, start, count)
