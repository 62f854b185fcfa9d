"""Random blocks of nearly plain numbers, and the check that holds the kernel to pyarrow's parser."""

import math
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa

from fastframe.sources.csv.cells import MISSING_MARKS
from fastframe.sources.csv.numbers import parsed_numbers
from fastframe.sources.csv.parse import read_by_arrow
from fastframe.sources.csv.plain import read_plain
from fastframe.sources.csv.scan import Block, Dialect

KINDS = INT, FLOAT, TEXT = pa.int64(), pa.float64(), pa.string()
ODD_CELLS = (
    *("+1", "+1.5", "007", "-007", "00", "01.5", "0x1F", "1_000", "1 ", " 1", "1\t", "--1", "1-", "-", "-."),
    *(
        "1e",
        "e5",
        "1e+",
        "1e5",
        "1E-5",
        ".5",
        "5.",
        ".e1",
        "1.2.3",
        "1,5",
        "1.5",
        "inf",
        "-inf",
        "nAn",
        "1d5",
    ),
    *("1e400", "1e-400", "1e0005", "0e999", "4.9e-324", "1.7976931348623159e308", "9" * 19, "1" * 40),
    *(str(edge + step) for edge in (2**63, -(2**63), 2**64, 10**18) for step in (-1, 0, 1)),
    *('"1"', '1"', "\r", "\n", "1\r2", "\0", "\ufeff1", "\u0661", "/", ":", "1:", "NAx"),
)


def digits(random, most):
    return "".join(random.choices(random.choice(["0123456789", "09"]), k=random.randint(1, most)))


def near_a_tie(random):
    """Halfway between two neighbours in float64 or float32, give or take the last digit."""
    low = random.uniform(1, 10) * 10.0 ** random.randint(-9, 17)
    if random.random() < 0.5:
        high = math.nextafter(low, math.inf)
    else:
        low, high = float(np.float32(low)), float(np.nextafter(np.float32(low), np.float32("inf")))
    return format((Decimal(low) + Decimal(high)) / 2, f".{random.randint(15, 19)}g")


def any_finite(random):
    return repr(struct.unpack("d", struct.pack("Q", random.randrange(1 << 52, 0x7FF << 52)))[0])


#: Ways to write a number without its sign. The kernel must take the short ones on every platform.
SHORT = {
    INT: (lambda random: str(int(digits(random, 8))), lambda random: str(int(digits(random, 18)))),
    FLOAT: (
        lambda random: f"{random.randint(0, 9)}.{digits(random, 14)}",
        lambda random: f"{int(digits(random, 8))}.{digits(random, 7)}",
        lambda random: str(int(digits(random, 9))),
        lambda random: f"{random.random() * 10.0 ** random.randint(-9, 9):.{random.randint(0, 6)}e}",
    ),
}
LONG = {
    INT: (lambda random: str(random.getrandbits(63)),),
    FLOAT: (
        lambda random: repr(random.expovariate(1)),
        lambda random: f"{int(digits(random, 9))}.{digits(random, 22)}",
        lambda random: f"{random.random():.18e}",
        near_a_tie,
        any_finite,
    ),
}


def random_block(random, short=False):
    """Arguments for `read_both`. Unless `short`, half are damaged in one place."""
    sep, point = random.choice([",.", ",.", "\t.", ";,", "|."])
    kinds = random.choices([*KINDS, None], k=random.choice([1, 2, 3, 7, 40]))
    kinds[random.randrange(len(kinds))] = random.choice(KINDS)
    rows, gaps = random.choice([1, 2, 9, 30, 600 // len(kinds)]), random.choice([0, 0, 0.2])

    def column(kind):
        if kind in (None, TEXT):
            return random.choices(["", "word", "é", "007", "1e", "NA", 'a " b' * 9], k=rows)
        write = random.choice(SHORT[kind] + (() if short else LONG[kind]))
        return [
            random.choice(MISSING_MARKS)
            if random.random() < gaps
            else random.choice(["", "-"]) + write(random).replace(".", point)
            for _ in range(rows)
        ]

    columns, damage = list(map(column, kinds)), 1 if short else random.random()
    if damage < 0.25:
        random.choice(columns)[random.randrange(rows)] = random.choice(ODD_CELLS)
    ends = random.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
    text = "".join(sep.join(row) + random.choice(ends) for row in zip(*columns, strict=True))
    if 0.25 <= damage < 0.5:
        at = random.randrange(len(text) - 1 or 1)
        new = random.choice(["", sep, *'0.,-+eE \r\n"/:\0\xff'])
        text = text[:at] + new + text[min(at + random.randint(0, 2), len(text) - 1) :]
    asked = [(at, kind) for at, kind in enumerate(kinds) if kind]
    random.shuffle(asked)
    return text.encode(), len(kinds), dict(asked), sep, point


def read_both(data, width, types, sep=",", point="."):
    """The kernel's columns, or `None` where it declines. Whatever it gives, pyarrow must give too."""
    dialect = Dialect(sep)
    cells, facts = read_plain(Block.scan(data, 0, dialect), width, point, types) or (None, None)
    if cells is not None:
        expected = read_by_arrow(data, dialect, width, point, types)
        assert list(cells) == list(expected)
        for position, column in cells.items():
            column.validate(full=True)
            assert column.type == expected[position].type
            if column.type == TEXT:
                assert column.equals(expected[position]), (position, data)
                continue
            assert column.view(INT).equals(expected[position].view(INT)), (position, data)
            reading = parsed_numbers(expected[position])
            assert facts[position] == (reading and reading.facts)
            # Later steps read the values without their validity.
            assert column.buffers()[1].equals(expected[position].buffers()[1][: 8 * len(column)])
    return cells
