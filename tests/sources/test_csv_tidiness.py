import re
from random import Random

import pytest

from fastframe.sources.csv import tidiness

CELL = rb'(?:"(?:[^"]|"")*"|[^",\r\n ](?:[^",\r\n]*[^",\r\n ])?|)'
TIDY = re.compile(rb"(?:%s[,\r\n])*" % CELL)


@pytest.mark.one_backend
def test_the_bits_agree_with_a_regular_expression(monkeypatch):
    monkeypatch.setattr(tidiness, "SLICE_BYTES", 128)
    random, verdicts = Random(0), []
    cells = ["", "1", "a b", '""', '" a, b "', '"a ""b"""', '"a\n' + "b" * 70 + '"']
    for _ in range(3000):
        text = "".join(random.choice(cells) + random.choice(",,,\n\r") for _ in range(random.randint(1, 40)))
        at = random.randrange(len(text))
        data = (text[:at] + random.choice(["", '"', " ", "x", '""']) + text[at:] + "\n").encode()
        verdicts.append(tidiness.is_tidy(data, ",", '"'))
        assert verdicts[-1] == bool(TIDY.fullmatch(data)), data
    assert 1000 < sum(verdicts) < 2500
