"""The check of quoted lines, on the backend in use, against a regular expression."""

import re
from itertools import product
from random import Random

import numpy as np

from fastframe import kernels
from fastframe.kernels import fallback_quotes

CELL = rb'(?:"(?:[^"]|"")*"|[^",\r\n ](?:[^",\r\n]*[^",\r\n ])?|)'
TIDY = re.compile(rb"(?:%s[,\r\n])*" % CELL)


def checked(data):
    verdict = kernels.load().is_tidy(np.frombuffer(data, np.uint8).copy(), *b',"')
    assert verdict == bool(TIDY.fullmatch(data)), data
    return verdict


def test_lines_with_one_byte_more(monkeypatch):
    monkeypatch.setattr(fallback_quotes, "SLICE_BYTES", 128)
    random, verdicts = Random(0), []
    cells = ["", "1", "a b", "é", '""', '" a, b "', '"a ""b"""', '"a\n' + "b" * 70 + '"']
    for _ in range(3000):
        text = "".join(random.choice(cells) + random.choice(",,,\n\r") for _ in range(random.randint(1, 40)))
        at = random.randrange(len(text))
        verdicts.append(
            checked((text[:at] + random.choice(["", '"', " ", "x", '""']) + text[at:] + "\n").encode())
        )
    assert 1000 < sum(verdicts) < 2500


def test_every_short_line_at_the_edge_of_a_word():
    for before, line in product([0, 59, 60, 61, 62, 63], product(b'", x', repeat=4)):
        checked(b"\n" * before + bytes(line) + b"\n")


def test_other_separators_and_quotes():
    data = np.frombuffer(b"'a;\"'\t'b'\n", np.uint8)
    assert kernels.load().is_tidy(data, *b"\t'")
    assert not kernels.load().is_tidy(data, *b";'")
