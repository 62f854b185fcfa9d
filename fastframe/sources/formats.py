"""Which reader a file gets."""

from __future__ import annotations

import os
from typing import Any

from fastframe.sources.base import Source
from fastframe.sources.compression import SUFFIXES
from fastframe.sources.file import File
from fastframe.sources.ipc import IpcFile
from fastframe.sources.names import suggestion
from fastframe.sources.parquet import ParquetFile

#: Each name that `format=` takes, which is also a suffix, and the format that it means.
FORMATS = {
    **dict.fromkeys(["csv", "tsv"], "csv"),
    **dict.fromkeys(["parquet", "pq", "parq"], "parquet"),
    **dict.fromkeys(["arrow", "arrows", "ipc", "feather"], "arrow"),
    **dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl"),
}
_MAGIC = {b"PAR1\x15": "parquet", b"ARROW1\x00": "arrow", b"FEA1": "arrow", b"\xff\xff\xff\xff": "arrow"}


def format_by_name(name: str) -> str | None:
    stem, suffix = os.path.splitext(name.lower())
    if suffix in SUFFIXES:
        suffix = os.path.splitext(stem)[1]
    return FORMATS.get(suffix[1:])


def format_by_content(file: File) -> str:
    with file.open() as stream:
        head = stream.read(256)
    # A Parquet file with no rows has no page after the magic, but its footer starts with the same byte.
    for magic, format in _MAGIC.items():
        if head.startswith(magic):
            return format
    text = b"".join(head.removeprefix(b"\xef\xbb\xbf").split())
    return "jsonl" if text.startswith((b'{"', b'[{"')) else "csv"


def check_format(format: str) -> str:
    if str(format).lower() not in FORMATS:
        hint = suggestion(str(format), FORMATS) or "Use 'csv', 'tsv', 'parquet', 'arrow' or 'jsonl'"
        raise ValueError(f"format={format!r} is not known. {hint}")
    return format.lower()


def open_file(file: File, format: str, csv_options: dict[str, Any]) -> Source:
    if format in ("parquet", "arrow"):
        return (ParquetFile if format == "parquet" else IpcFile)(file)
    # The readers of text would be a quarter of the package's import time.
    if format == "jsonl":
        from fastframe.sources.jsonl.source import JsonLinesFile

        return JsonLinesFile(file)
    from fastframe.sources.csv.source import CsvFile

    return CsvFile(file, **csv_options)
