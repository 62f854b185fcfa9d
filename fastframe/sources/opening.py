"""The choice of a source for whatever the user passed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from fastframe.errors import DataError, Place
from fastframe.sources.arrow import open_arrow, open_hugging_face
from fastframe.sources.base import Source
from fastframe.sources.columns import open_dict, open_one_column, open_pandas, open_polars
from fastframe.sources.compression import decompressed
from fastframe.sources.csv.options import CSV_OPTIONS
from fastframe.sources.file import File
from fastframe.sources.filtered import Filtered
from fastframe.sources.formats import FORMATS, check_format, format_by_content, format_by_name, open_file
from fastframe.sources.lazy import ArrowDataset, Dask, LazyPolars
from fastframe.sources.names import listing, suggestion
from fastframe.sources.paths import Found, entries_of, find_files, names_files
from fastframe.sources.remote.address import is_remote
from fastframe.sources.remote.service import concurrently, objects_at_once
from fastframe.sources.rows import open_rows
from fastframe.sources.several import SeveralFiles
from fastframe.sources.values import is_a

#: Arguments of pandas and torch that users reach for, and what does their work here.
_ELSEWHERE = {
    ("target", "labels", "y"): "A dataset's target is given as label=",
    ("usecols", "features"): "Name the columns in the second argument",
    ("batch_size", "shuffle", "num_workers"): "Pass it to ff.Loader",
    ("delimiter",): "Use sep=",
    ("parse_dates",): "Dates are detected, and date_format= names their spelling",
    ("nrows",): "Keep some rows with filter=, or afterwards with subset(range(n))",
}


def open_source(source: Any, **reading: Any) -> Source:
    """Find a source's columns. `reading` is `filter`, `format`, `storage_options` and the options for CSV."""
    expression, format = reading.pop("filter", None), reading.pop("format", None)
    storage_options = reading.pop("storage_options", None)
    for option in reading:
        if option not in CSV_OPTIONS:
            known = [*CSV_OPTIONS, "filter", "format", "storage_options"]
            hint = next((hint for names, hint in _ELSEWHERE.items() if option in names), None)
            hint = hint or suggestion(option, known) or f"The options are {', '.join(sorted(known))}"
            raise TypeError(f"{option}= is not a reading option. {hint}")

    entries = entries_of(source)
    are_files = entries and all(map(names_files, entries))
    if storage_options and not (are_files and any(map(is_remote, entries))):
        raise TypeError("storage_options= applies to remote URIs, and this source has none. Leave it out")
    if are_files:
        format = None if format is None else check_format(format)
        opened = _open_files(find_files(entries, FORMATS.get(format or ""), storage_options), format, reading)
    else:
        opened = _open_in_memory(source)
        if reading or format is not None:
            option = next(iter(reading), "format")
            raise TypeError(f"{option}= applies to files, not to this {opened.describe()}. Leave it out")
    return opened if expression is None else Filtered(opened, expression)


def _open_files(found: list[Found], format: str | None, csv_options: dict[str, Any]) -> Source:
    options = {"sep": "\t", **csv_options} if format == "tsv" else csv_options

    def open_one(one: Found) -> tuple[str, Source | None]:
        with one.remote.opening() if one.remote else nullcontext():
            file = decompressed(one.file)
            own = FORMATS.get(format or "") or format_by_name(file.name) or format_by_content(file)
            if csv_options and own != "csv" and len(found) == 1:
                return own, None
            # Spark writes an empty text file for a part with no rows. An empty binary file is a damaged one.
            if own in ("csv", "jsonl") and _is_empty(file):
                return own, None
            part = open_file(file, own, options)
        part.be_one_of(len(found))
        return own, part

    opened = concurrently(open_one, found) if any(one.remote for one in found) else list(map(open_one, found))
    name = found[0].file.name
    if csv_options and all(own != "csv" for own, _ in opened):
        option = next(iter(csv_options))
        raise TypeError(f"{option}= applies to CSV files, and {name} is {opened[0][0]}. Leave it out")
    kept = [
        (part, one.partition) for (_, part), one in zip(opened, found, strict=True) if part and part.names
    ]
    if not kept:
        raise DataError("the file is empty", place=Place(name), remedy="Check that it was written")
    parts, partitions = zip(*kept, strict=True)
    if len(parts) == 1 and not partitions[0]:
        return parts[0]
    sizes = [one.remote.size for one in found if one.remote]
    return SeveralFiles(parts, partitions, objects_at_once(max(sizes)) if len(sizes) == len(found) else 1)


def _is_empty(file: File) -> bool:
    with file.open() as stream:
        return not stream.read(1)


def _open_in_memory(source: Any) -> Source:
    if isinstance(source, (list, tuple)):
        return open_rows(source)
    if is_a(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise TypeError(
            f"a DatasetDict holds several tables. Pass one of its splits: {listing(list(source))}"
        )
    if isinstance(source, Mapping):
        return open_dict(source)
    if isinstance(source, np.ndarray) and source.dtype.names:
        return open_dict({name: source[name] for name in source.dtype.names}, "structured array")
    if isinstance(source, (np.ndarray, torch.Tensor)):
        return open_one_column(source)
    if is_a(source, "pandas", "DataFrame"):
        return open_pandas(source)
    if is_a(source, "pandas", "Series", "Index") or is_a(source, "polars", "Series"):
        return open_one_column(source, source.name)
    if is_a(source, "polars", "DataFrame"):
        return open_polars(source)
    if is_a(source, "polars", "LazyFrame"):
        return LazyPolars(source)
    if is_a(source, "dask.dataframe", "DataFrame", "Series"):
        return Dask(source)
    if is_a(source, "datasets", "Dataset"):
        return open_hugging_face(source)
    if is_a(source, "pyarrow.dataset", "Dataset"):
        return ArrowDataset(source)
    if is_a(source, "pyarrow.dataset", "Scanner"):
        return open_arrow(source.to_table())
    if is_a(source, "pyarrow.parquet", "ParquetFile", "ParquetDataset"):
        return open_arrow(source.read())
    if is_a(source, "pyarrow.ipc", "RecordBatchFileReader"):
        return open_arrow(source.read_all())
    if hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__"):
        return open_arrow(source)
    if isinstance(source, Sequence) and not isinstance(source, (bytes, bytearray)):
        return open_one_column(list(source))
    raise TypeError(
        f"a {type(source).__name__} is not a source. Pass a path, an open binary file, a frame, Arrow data, "
        "a dict of columns or a list of rows"
    )
