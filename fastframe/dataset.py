"""The map-style dataset."""

from __future__ import annotations

import copy
import numbers
import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import torch.utils.data

from fastframe import bridge
from fastframe.building.request import checked_request
from fastframe.cache.opening import open_request
from fastframe.collation import for_changed_rows
from fastframe.device import cuda
from fastframe.fields.packs import Packs
from fastframe.fields.schema import Schema
from fastframe.order.packing import OVERFLOWS
from fastframe.order.splitting import part_sizes, split_rows
from fastframe.rows import as_rows, only_row, single_row, split_batch
from fastframe.sizes import spell_size
from fastframe.summary import Summarised
from fastframe.view import View

Transform = Callable[[Any], Any]

_ITERATION_BYTES = 1 << 18


def _checked(transform: Transform | None) -> Transform | None:
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a function of a batch, not {transform!r}")
    return transform


class Dataset(Summarised, torch.utils.data.Dataset[Any]):
    """A table, packed for shuffled batches. A batch has the shape of `fields`.

    With no `fields` it is a dict of every column. With `label` it is `(features, label)`, and the features
    default to all other columns as one float32 matrix. `like` reuses the fields and the fit of a dataset or
    schema; `label=False` then leaves its label out. `transform` is called on each batch. `cache` is `"auto"`
    (for files above 100 MB), `True`, `False` or a folder. `reading` holds `filter`, `format`,
    `storage_options` and the options for CSV.

    The dataset copies what it needs, and every row or batch is a copy that belongs to the caller.
    """

    def __init__(
        self,
        source: Any,
        fields: Any = None,
        *,
        label: Any = None,
        like: Any = None,
        transform: Transform | None = None,
        cache: bool | str | os.PathLike[str] = "auto",
        **reading: Any,
    ) -> None:
        self._batch_transform = _checked(transform)
        request = checked_request(source, fields, label, like, reading)
        built = open_request(request, cache)
        self._view = View(built.store, built.encoding, None, like is None, None, built.source, built.origin)
        self._schema = Schema(built.encoding)

    @property
    def schema(self) -> Schema:
        """The source types, shapes, dtypes, classes, vocabularies and statistics."""
        return self._schema

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, index: Any) -> Any:
        """One unpadded row for an integer. A batch for a slice, list, array or tensor."""
        size = len(self._view)
        row = single_row(index, size)
        return self._batch(as_rows(index, size)) if row is None else self._rows(np.array([row]))[0]

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        call = bridge.trace(self, indices, sys._getframe(1))
        if call.wrapper is not None:
            return [call.wrapper[index] for index in call.indices]
        collated = collates_plainly(self, call.collate_fn)
        # Trainer removes keys from rows, and a batch of packs has more keys than its rows, which must stay.
        if call.kept is not None and isinstance(self._view.encoding.root, Packs):
            collated = False
        # A subclass that overrides both methods calls this one for the base class's rows.
        if overrides_rows(self) and type(self).__getitems__ is Dataset.__getitems__:
            rows = [self[index] for index in indices]
            return call.finish(self.collate(rows)) if collated else rows
        positions = as_rows(indices, len(self._view))
        return call.finish(self._batch(positions)) if collated else self._rows(positions)

    def __iter__(self) -> Iterator[Any]:
        if overrides_rows(self):
            return map(self.__getitem__, range(len(self)))
        return rows_of(self, range(len(self)))

    def _gathered(self, rows: np.ndarray, bounds: Sequence[int], padded: bool) -> Iterator[Any]:
        if self._view.device is not None and torch.utils.data.get_worker_info() is not None:
            raise RuntimeError(
                f"a dataset on {self._view.device} cannot be read by worker processes; set num_workers=0"
            )
        gather = self._view.gather
        return gather.plan(padded).batches(gather.locate(rows), bounds)

    def _batch(self, rows: np.ndarray) -> Any:
        batch = next(self._gathered(rows, (0, len(rows)), padded=True))
        return batch if self._batch_transform is None else self._batch_transform(batch)

    def _rows(self, rows: np.ndarray) -> list[Any]:
        transform = self._batch_transform
        if not len(rows):
            return []
        if transform is None and not isinstance(self._view.encoding.root, Packs):
            return split_batch(next(self._gathered(rows, (0, len(rows)), padded=False)))
        batches = self._gathered(rows, range(len(rows) + 1), padded=transform is not None)
        return [only_row(batch if transform is None else transform(batch)) for batch in batches]

    def collate(self, rows: Sequence[Any]) -> Any:
        """The batch for a list of rows, with ragged and padded fields. Keys may have been removed."""
        if isinstance(rows, Mapping):
            raise TypeError("collate takes a list of rows, and this is one row or a finished batch")
        if not len(rows):
            raise ValueError("there are no rows to collate")
        if isinstance(rows[0], bridge.Finished):
            return rows[0].batch
        root = self._view.encoding.root
        is_changed = overrides_rows(self) or self._batch_transform is not None
        return (for_changed_rows(root) if is_changed else root).collate(rows)

    def _require_no_own_rows(self) -> None:
        """A subclass that looks up its own list by the index would pair it with other rows."""
        if not overrides_rows(self):
            return
        for name, value in vars(self).items():
            is_listed = isinstance(value, Sized) and getattr(value, "ndim", None) != 0
            if is_listed and not isinstance(value, (str, View)) and len(value) == len(self):
                raise ValueError(
                    f"{type(self).__name__}.{name} has an entry for each row, which would not follow the "
                    "rows into a part. Make it a column, or use torch's Subset or random_split"
                )

    def _over(self, view: View) -> Dataset:
        derived = copy.copy(self)
        derived._view = view
        if not isinstance(view.encoding.root, Packs):
            derived._schema = Schema(view.encoding)
        return derived

    def with_transform(self, transform: Transform | None) -> Dataset:
        """The same data with another transform, or none."""
        derived = copy.copy(self)
        derived._batch_transform = _checked(transform)
        return derived

    def subset(self, rows: Any) -> Dataset:
        """These rows, in this order, with the same fit. No data is copied."""
        self._require_no_own_rows()
        return self._over(self._view.subset(as_rows(rows, len(self._view))))

    def split(
        self, *parts: Any, seed: int = 0, shuffle: bool = True, stratify: Any = None, group: Any = None
    ) -> tuple[Dataset, ...]:
        """Datasets by fractions, counts or arrays of rows. No data is copied.

        Fills, scales and vocabularies are fitted on the first part alone, unless this dataset already has its
        fit from other rows. `stratify` keeps a column's proportions in each part, and `group` keeps equal
        values of a column in one part. Each is a column's name, or an array with a value for each row.
        """
        self._require_no_own_rows()
        view = self._view
        if len(parts) < 2:
            raise ValueError(
                "split takes two or more parts, as in split(0.8, 0.2) or split(train_rows, test_rows)"
            )
        if all(isinstance(part, numbers.Real) for part in parts):
            strata, groups = (None if key is None else view.codes(key) for key in (stratify, group))
            rows = split_rows(
                part_sizes(parts, len(view)), operator.index(seed) if shuffle else None, strata, groups
            )
            if any(part and not len(taken) for part, taken in zip(parts, rows, strict=True)):
                raise ValueError(f"{len(view)} rows are too few for the parts {list(parts)}")
        elif stratify is not None or group is not None:
            raise ValueError("stratify and group choose the rows, so they go with fractions or counts")
        else:
            rows = [as_rows(part, len(view)) for part in parts]
            _require_disjoint(rows, len(view))
        if not len(rows[0]):
            raise ValueError("the first part is empty, so there is nothing to fit on")
        return tuple(map(self._over, view.split(rows)))

    def __add__(self, other: Any) -> Any:
        """The rows of both. Datasets from different sources are copied into one store."""
        if not isinstance(other, Dataset) or overrides_rows(self) or overrides_rows(other):
            return torch.utils.data.ConcatDataset([self, other])
        if self._batch_transform != other._batch_transform:
            raise ValueError("the datasets have different transforms; make them agree with with_transform()")
        return self._over(self._view.joined(other._view))

    def pack(self, key: Any, length: int, *, labels: Any = None, overflow: str = "split") -> Dataset:
        """A dataset whose rows are sequences packed best-fit to `length` tokens. No token is copied.

        `labels` names the field that becomes the labels: by default one called `labels`, else the ids. A
        sequence longer than `length` is `"split"`, or with `"truncate"` or `"drop"` loses tokens.
        """
        if operator.index(length) < 1:
            raise ValueError(f"length must be a positive integer, not {length!r}")
        if overflow not in OVERFLOWS:
            raise ValueError(f"overflow must be 'split', 'truncate' or 'drop', not {overflow!r}")
        if self._batch_transform is not None or overrides_rows(self):
            raise ValueError(
                "packs hold stored values, which would skip a transform or a subclass's rows; pack first"
            )
        return self._over(self._view.packed(key, int(length), labels, overflow))

    def to(self, device: Any) -> Dataset:
        """The same dataset with its values on a device, where batches are then gathered."""
        target: torch.device | None = cuda.resolve(device)
        target = None if target is None or target.type == "cpu" else target
        if target == self._view.device:
            return self
        view = replace(self._view, device=target)
        view.gather  # noqa: B018 - upload now, so that an error comes from this call
        return self._over(view)

    def _summary(self) -> tuple[str, str, dict[str, str]]:
        view = self._view
        facts = f"{len(self):,} rows, {spell_size(view.store.nbytes)}"
        facts += "" if view.rows is None else " shared"
        facts += "" if view.store.records.flags.writeable else ", in the cache"
        facts += "" if view.device is None else f", on {view.device}"
        return facts, view.origin, view.encoding.outputs()


def _require_disjoint(parts: list[np.ndarray], size: int) -> None:
    taken = np.zeros(size, bool)
    for rows in parts:
        if (shared := taken[rows]).any():
            raise ValueError(
                f"row {rows[shared][0]} is in two parts, which would leak; use subset() for that"
            )
        taken[rows] = True


def overrides_rows(dataset: Dataset) -> bool:
    return type(dataset).__getitem__ is not Dataset.__getitem__


def collates_plainly(dataset: Dataset, collate_fn: Any) -> bool:
    """Whether the collator would only make the dataset's own batch of its rows."""
    if bridge.is_default(collate_fn):
        return True
    is_ours = getattr(collate_fn, "__func__", None) is Dataset.collate
    return is_ours and collate_fn.__self__._view.encoding is dataset._view.encoding


def rows_of(dataset: Dataset, rows: range | np.ndarray) -> Iterator[Any]:
    """One by one, though gathered several at a time unless a transform would then run early."""
    row_bytes = dataset._view.gather.plan(False).row_bytes
    step = 1 if dataset._batch_transform else 1 + min(int(_ITERATION_BYTES // (1 + row_bytes)), 255)
    for start in range(0, len(rows), step):
        yield from dataset._rows(np.asarray(rows[start : start + step]))


def dataset_over(view: View, transform: Transform | None) -> Dataset:
    dataset = Dataset.__new__(Dataset)
    dataset._batch_transform = _checked(transform)
    return dataset._over(view)


def view_of(dataset: Dataset) -> View:
    return dataset._view


def transform_of(dataset: Dataset) -> Transform | None:
    return dataset._batch_transform
