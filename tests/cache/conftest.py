import pytest
from cache.cases import write_numbers

from fastframe.cache import opening


@pytest.fixture
def source(tmp_path):
    return write_numbers(tmp_path / "numbers.parquet")


@pytest.fixture
def builds(tmp_path_factory, monkeypatch):
    """Counts the times that a source was read, in forked processes too."""
    log, build = tmp_path_factory.mktemp("builds") / "log", opening.build
    log.touch()

    def counted(*arguments):
        with log.open("a") as file:
            file.write("x")
        return build(*arguments)

    monkeypatch.setattr(opening, "build", counted)
    return lambda: log.stat().st_size
