"""Hashing and numbering of strings, on the backend in use, against the reference."""

from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fastframe import kernels
from fastframe.kernels.contract import Status

from . import reference

TEXTS = st.lists(
    st.binary(max_size=40) | st.sampled_from([b"", b"\0", b"\0" * 8, b"a" * 8, b"a" * 9, b"a" * 16]),
    max_size=40,
)


def buffers(texts, skipped=b""):
    offsets = np.array(list(accumulate(map(len, texts), initial=len(skipped))), np.int64)
    return np.frombuffer(skipped + b"".join(texts), np.uint8), offsets


class Numbering:
    def __init__(self, slots=512, size=20_000, room=512):
        self.slots = np.zeros((slots, 2), np.int64)
        self.data, self.offsets, self.found = np.zeros(size, np.uint8), np.zeros(room, np.int64), 0

    def add(self, data, offsets):
        codes = np.zeros(len(offsets) - 1, np.int32)
        status, self.found = kernels.load().number_strings(
            data, offsets, self.slots, self.data, self.offsets, self.found, codes
        )
        return status, codes.tolist()

    def distinct(self):
        return [self.data[start:stop].tobytes() for start, stop in pairwise(self.offsets[: self.found + 1])]


@given(TEXTS, st.binary(max_size=3))
def test_hash_strings(texts, skipped):
    hashes = np.zeros(len(texts), np.int64)
    assert kernels.load().hash_strings(*buffers(texts, skipped), hashes) == Status.OK
    assert hashes.view(np.uint64).tolist() == [reference.hash_string(text) for text in texts]


@given(st.lists(TEXTS, max_size=4), st.binary(max_size=3))
@example([[b"%012d" % (i * 7 % 200) for i in range(300)]] * 2, b"")
def test_number_strings_over_several_calls(calls, skipped):
    numbering, known = Numbering(), {}
    for texts in calls:
        assert numbering.add(*buffers(texts, skipped)) == (Status.OK, reference.number_strings(texts, known))
    assert numbering.distinct() == list(known)


def test_strings_with_one_hash_stay_apart():
    # The second word of each cancels the state that its first word left.
    def colliding(first):
        start = 17 * 0x9E3779B97F4A7C15 % 2**64 ^ 9 * 0x9E3779B97F4A7C15 % 2**64
        state = reference.hash_string((first ^ start).to_bytes(8, "little"))
        return first.to_bytes(8, "little") + state.to_bytes(8, "little")

    texts = [colliding(first) for first in (1, 2, 1, 3, 2)]
    assert len(set(map(reference.hash_string, texts))) == 1
    assert Numbering().add(*buffers(texts)) == (Status.OK, [1, 2, 1, 3, 2])


@pytest.mark.parametrize("offsets", [[-1, 2], [0, 5], [3, 1], [0, 2**62, 4], [0, -(2**63), 4]])
def test_bad_offsets_are_refused(offsets):
    data, offsets = np.zeros(4, np.uint8), np.array(offsets)
    assert kernels.load().hash_strings(data, offsets, np.zeros(len(offsets) - 1, np.int64)) == Status.BAD_SPAN
    assert Numbering().add(data, offsets)[0] == Status.BAD_SPAN


@pytest.mark.parametrize("limit", [{"slots": 2}, {"slots": 12}, {"size": 5}, {"room": 3}])
def test_numbering_reports_a_lack_of_room(limit):
    numbering = Numbering(**limit)
    assert numbering.add(*buffers([b"ab", b"cd", b"ef"]))[0] == Status.FULL
    assert not numbering.slots.any()


def test_an_output_of_another_length_is_refused():
    with pytest.raises(ValueError, match="each string"):
        kernels.load().hash_strings(*buffers([b"a"]), np.zeros(9, np.int64))
