"""Arrow IPC: the file format (which is Feather), the stream format, and the first version of Feather."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from fastframe.sources.binary import opened
from fastframe.sources.file import File
from fastframe.sources.lazy import LazySource
from fastframe.sources.leaves import schema_leaves

_MESSAGE = b"\xff\xff\xff\xff"
_END_OF_STREAM = _MESSAGE + bytes(4)


class IpcFile(LazySource):
    def __init__(self, file: File) -> None:
        self._source = file
        with opened(file, "Arrow") as stream:
            self._magic = stream.read(4)
            # A stream that is cut between two batches would otherwise read as a shorter one.
            if self._magic == _MESSAGE and stream.read_at(8, max(stream.size() - 8, 0)) != _END_OF_STREAM:
                raise ValueError("the stream has no end marker")
            schema = self._reader(stream, []).schema
            super().__init__(schema_leaves(schema), f"Arrow file {file.name}", file.name)

    def _reader(self, stream: pa.NativeFile, positions: list[int]) -> Any:
        stream.seek(0)
        if self._magic == b"FEA1":
            from pyarrow import feather

            return feather.read_table(stream, positions or None).to_reader()
        open_ipc = pa.ipc.open_file if self._magic == b"ARRO" else pa.ipc.open_stream
        return open_ipc(stream, options=pa.ipc.IpcReadOptions(included_fields=positions))

    def _compute(self, positions: list[int]) -> Sequence[Any]:
        with opened(self._source, "Arrow") as stream:
            table = self._reader(stream, positions).read_all()
            # The reader trusts the file's offsets, and a damaged one would point outside the buffers.
            table.validate(full=True)
            return table.columns
