import re
import shlex
from typing import NamedTuple

import pytest

from fastframe.cli.main import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    def dataset(self, **names):
        """Runs the code at the end of the output."""
        assert self.status == 0, self.err
        exec(self.out[self.out.rindex("\n\nimport ") :], names)
        return names["dataset"]

    def row(self, first):
        """The other cells of a table's row."""
        assert self.status == 0, self.err
        rows = (re.split(" {2,}", line.strip()) for line in self.out.splitlines())
        return next(row[1:] for row in rows if row[0] == first)

    def error(self):
        assert self.status in (1, 2)
        (line,) = self.err.splitlines()
        assert line.startswith("fastframe: error: ")
        return line


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line, and then any further arguments, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        capsys.readouterr()
        done = Run(main([*shlex.split(line), *map(str, more)]), *capsys.readouterr())
        assert (done.out + done.err).replace("\n", "").isprintable()
        return done

    return run
