"""Frames that are computed on request. Only the columns asked for are."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from fastframe.sources.columns import pandas_columns
from fastframe.sources.leaves import Leaf, LeafSource, leaf_table, make_leaf, schema_leaves
from fastframe.sources.values import leaf_keys, leaf_to_arrow, polars_keys


class LazySource(LeafSource):
    @abstractmethod
    def _compute(self, positions: list[int]) -> Sequence[Any]:
        """These top-level columns. The positions ascend."""

    def _table(self, leaves: list[Leaf]) -> pa.Table:
        positions = sorted({leaf.position for leaf in leaves})
        columns = dict(zip(positions, self._compute(positions), strict=True))
        return leaf_table(
            (leaf_to_arrow(columns[leaf.position], leaf.keys, leaf.name) for leaf in leaves), leaves
        )


class LazyPolars(LazySource):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        leaves = (
            make_leaf(name, position, keys)
            for position, (name, dtype) in enumerate(frame.collect_schema().items())
            for keys in polars_keys(dtype)
        )
        super().__init__(leaves, "lazy Polars frame")

    def _compute(self, positions: list[int]) -> Sequence[Any]:
        # By position, since Polars reads some names as patterns.
        return self._frame.select(sys.modules["polars"].nth(positions)).collect().get_columns()


class Dask(LazySource):
    def __init__(self, data: Any) -> None:
        self.single_column = data.ndim == 1
        self._frame = data.to_frame() if self.single_column else data.copy()
        empty = self._frame._meta
        leaves = (
            make_leaf(empty.columns[position], position, keys)
            for position, values in enumerate(pandas_columns(empty))
            for keys in leaf_keys(values)
        )
        super().__init__(leaves, "Dask series" if self.single_column else "Dask frame")

    def _compute(self, positions: list[int]) -> Sequence[Any]:
        return pandas_columns(self._frame.iloc[:, positions].compute())


class ArrowDataset(LazySource):
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        super().__init__(schema_leaves(dataset.schema), "pyarrow dataset")

    def _compute(self, positions: list[int]) -> Sequence[Any]:
        names = self._dataset.schema.names
        return self._dataset.to_table(columns=[names[position] for position in positions]).columns
