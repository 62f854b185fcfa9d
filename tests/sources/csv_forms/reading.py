"""Short ways for the CSV tests to read a file or a string."""

from pathlib import Path

import pyarrow as pa

from fastframe.sources.base import Want
from fastframe.sources.csv import blocks
from fastframe.sources.csv.source import CsvFile
from fastframe.sources.file import File

FORMS = Path(__file__).parent


def open_csv(content, **options):
    if isinstance(content, Path):
        content = content.read_bytes()
    data = content.encode() if isinstance(content, str) else content
    return CsvFile(File("table.csv", lambda: pa.BufferReader(data)), **options)


def read_table(content, want=Want.NATURAL, **options):
    source = open_csv(content, **options)
    return source.read(dict.fromkeys(source.names, want))


def read(content, want=Want.NATURAL, **options):
    return read_table(content, want, **options).to_pydict()


def use_block_size(monkeypatch, size):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
    monkeypatch.setattr(blocks, "BYTES_PER_COLUMN", 0)
