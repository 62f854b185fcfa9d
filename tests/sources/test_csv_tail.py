import csv
import io
from random import Random

from fastframe.sources.csv import scan
from fastframe.sources.csv.scan import Block, Dialect


def test_the_last_rows_are_found_wherever_the_search_starts(monkeypatch):
    random = Random(0)
    for _ in range(400):
        cells = random.choice([["1", "ab"], ["1", '"a\nb"', '"""\n"""', '"\n,\n"'], ["1", '"a\nb"', '5"']])
        rows = [f"{random.choice(cells)},{random.choice(cells)}\n" for _ in range(random.randint(1, 30))]
        monkeypatch.setattr(scan, "_TAIL_BYTES", random.randint(1, 120))
        assert len(list(csv.reader(io.StringIO("".join(rows))))) == len(rows)
        tail = Block.scan("".join(rows).encode(), 7, Dialect(",")).tail(3)
        assert tail.data.decode() == "".join(rows[-3:])
        assert tail.line == 7 + "".join(rows[:-3]).count("\n")
