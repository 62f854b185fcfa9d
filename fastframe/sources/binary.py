"""Parquet and Arrow IPC files. Opening one reads its schema, and `read` decodes the columns asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from fastframe.errors import DataError, Place
from fastframe.sources.file import File
from fastframe.sources.lazy import LazySource
from fastframe.sources.leaves import Leaf, LeafSource, descend, schema_leaves
from fastframe.sources.normalise import Column


@contextmanager
def _opened(file: File, format: str) -> Iterator[pa.NativeFile]:
    """The content, seekable. Whatever pyarrow then finds wrong with it becomes a `DataError`."""
    with file.open() as stream:
        try:
            yield stream if stream.seekable() else pa.BufferReader(stream.read())
        except DataError as error:
            error.place = replace(error.place, file=file.name)
            raise
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            raise DataError(
                f"the file cannot be read as {format} ({str(error).strip()[:300]!r})",
                place=Place(file.name),
                remedy="If it is cut short or damaged, fetch or write it again; if it is another format, "
                "pass format=",
            ) from error


class ParquetFile(LeafSource):
    def __init__(self, file: File) -> None:
        self._source = file
        self._metadata = None
        with _opened(file, "Parquet") as stream:
            reader = self._reader(stream)
            self._metadata, self._schema = reader.metadata, reader.schema_arrow
            super().__init__(schema_leaves(self._schema), f"Parquet file {file.name}", file.name)

    def _reader(self, stream: pa.NativeFile) -> Any:
        import pyarrow.parquet as pq

        # As nanoseconds, Spark's timestamps wrap round outside the years 1677 to 2262.
        return pq.ParquetFile(
            stream, metadata=self._metadata, coerce_int96_timestamp_unit="us", page_checksum_verification=True
        )

    def _fetch(self, leaves: list[Leaf]) -> list[Column]:
        with _opened(self._source, "Parquet") as stream:
            table = self._reader(stream).read([leaf.name for leaf in leaves])
            return [descend(table[self._schema.field(leaf.position).name], leaf.keys) for leaf in leaves]


class IpcFile(LazySource):
    """The file format (which is Feather), the stream format, or the first version of Feather."""

    def __init__(self, file: File) -> None:
        self._source = file
        with _opened(file, "Arrow") as stream:
            self._magic = stream.read(4)
            reader = self._reader(stream, [])
            super().__init__(schema_leaves(reader.schema), f"Arrow file {file.name}", file.name)

    def _reader(self, stream: pa.NativeFile, positions: list[int]) -> Any:
        stream.seek(0)
        if self._magic == b"FEA1":
            from pyarrow import feather

            return feather.read_table(stream, positions or None).to_reader()
        open_ipc = pa.ipc.open_file if self._magic == b"ARRO" else pa.ipc.open_stream
        return open_ipc(stream, options=pa.ipc.IpcReadOptions(included_fields=positions))

    def _compute(self, positions: list[int]) -> Sequence[Any]:
        with _opened(self._source, "Arrow") as stream:
            table = self._reader(stream, positions).read_all()
            # The reader trusts the file's offsets, and a damaged one would point outside the buffers.
            table.validate(full=True)
            return table.columns
