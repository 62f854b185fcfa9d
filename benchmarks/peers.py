"""The other ways to batches, each set up as an expert would."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, StackDataset, default_collate

Epoch = Callable[[torch.Tensor], Iterator[Any]]
#: For each tensor of a batch: its columns, or the name of its one column.
Groups = Sequence[list[str] | str]


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def stacked(table: pa.Table, groups: Groups) -> list[torch.Tensor]:
    return [
        torch.from_numpy(
            table[group].to_numpy().copy()
            if isinstance(group, str)
            else np.stack([table[name].to_numpy() for name in group], axis=1)
        )
        for group in groups
    ]


def expert_loops(tensors: list[torch.Tensor], batch_size: int) -> dict[str, Epoch]:
    """Each takes an order of rows, and gathers from tensors that were stacked beforehand."""
    arrays = [tensor.numpy() for tensor in tensors]

    def by_torch(order: torch.Tensor) -> Iterator[Any]:
        for rows in order.split(batch_size):
            yield tuple([tensor.index_select(0, rows) for tensor in tensors])

    def by_numpy(order: torch.Tensor) -> Iterator[Any]:
        positions = order.numpy()
        for start in range(0, len(positions), batch_size):
            rows = positions[start : start + batch_size]
            yield tuple([torch.from_numpy(array.take(rows, axis=0)) for array in arrays])

    return {"expert loop, index_select": by_torch, "expert loop, np.take": by_numpy}


def list_loops(column: pa.ChunkedArray, batch_size: int, padded: bool) -> dict[str, Epoch]:
    """Batches of a list column: a padded tensor, or values and offsets."""
    lists = column.chunk(0)
    sizes = np.diff(lists.offsets.to_numpy())
    cells = torch.from_numpy(lists.values.to_numpy().copy()).split(sizes.tolist())
    lengths, zero = torch.from_numpy(sizes), torch.zeros(1, dtype=torch.int64)

    def by_padding(order: torch.Tensor) -> Iterator[Any]:
        for rows in order.split(batch_size):
            yield pad_sequence([cells[row] for row in rows.tolist()], batch_first=True)

    def by_cat(order: torch.Tensor) -> Iterator[Any]:
        for rows in order.split(batch_size):
            yield torch.cat([cells[row] for row in rows.tolist()]), torch.cat([zero, lengths[rows].cumsum(0)])

    def by_arrow(order: torch.Tensor) -> Iterator[Any]:
        positions = pa.array(order.numpy())
        for start in range(0, len(positions), batch_size):
            taken = lists.take(positions.slice(start, batch_size))
            yield torch.from_dlpack(taken.values), torch.from_dlpack(taken.offsets)

    if padded:
        return {"tensors and pad_sequence": by_padding}
    return {"tensors and torch.cat": by_cat, "Arrow take": by_arrow}


def _as_is(batch: Any) -> Any:
    return batch


def tensordict_loader(tensors: list[torch.Tensor], **options: Any) -> DataLoader[Any]:
    from tensordict import TensorDict

    data = TensorDict({str(at): tensor for at, tensor in enumerate(tensors)}, [len(tensors[0])])
    return DataLoader(data, collate_fn=_as_is, **options)


def datasets_loader(tensors: list[torch.Tensor], **options: Any) -> DataLoader[Any]:
    import datasets

    def column(values: np.ndarray) -> pa.Array:
        flat = pa.array(values.ravel())
        return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])

    table = pa.table({str(at): column(tensor.numpy()) for at, tensor in enumerate(tensors)})
    return DataLoader(datasets.Dataset(table, fingerprint="clicks").with_format("torch"), **options)


def polars_loader(table: pa.Table, groups: Groups, **options: Any) -> DataLoader[Any]:
    """Its dataset holds one matrix of features and a label, so two are stacked."""
    import polars

    frame, (first, second, label) = polars.from_arrow(table), groups
    floats = frame.select(first).to_torch("dataset")
    integers = frame.to_torch("dataset", features=second, label=label)

    def collate(rows: list[Any]) -> Any:
        return default_collate([(*left, *right) for left, right in rows])

    return DataLoader(StackDataset(floats, integers), collate_fn=collate, **options)


class IlocDataset(Dataset[Any]):
    """What most people write first."""

    def __init__(self, table: pa.Table, groups: Groups) -> None:
        frame = table.to_pandas()
        self._parts = [frame[group] for group in groups]

    def __len__(self) -> int:
        return len(self._parts[0])

    def __getitem__(self, row: int) -> Any:
        return tuple(torch.tensor(np.asarray(part.iloc[row])) for part in self._parts)
