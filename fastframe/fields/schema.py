"""The schema: everything needed to encode new data exactly as the training data was."""

from __future__ import annotations

import errno
import functools
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from fastframe.errors import DataError, Place, show
from fastframe.fields.coding import Coding
from fastframe.fields.encoding import Encoding
from fastframe.fields.ids import MultiHot
from fastframe.fields.numbers import Numbers
from fastframe.fields.resolve import is_name
from fastframe.ragged import Ragged
from fastframe.sources.names import NameIndex

FORMAT = "fastframe.schema"
VERSION = 1

_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
    pa.ArrowException,
)


class Schema:
    """Source types, shapes, dtypes, classes, vocabularies and statistics. Get one from `ds.schema`."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding

    @property
    def source_types(self) -> dict[str, str]:
        """The Arrow type that each column had in the data that the schema came from."""
        return {name: self._encoding.types[name].name for name, _ in self._encoding.root.uses()}

    @property
    def outputs(self) -> dict[str, str]:
        """Each part of a batch, as one would index it, with its dtype and shape."""
        return self._encoding.outputs()

    def encode(self, source: Any, *, label: bool = True, **reading: Any) -> Any:
        """All rows of `source` as one batch, encoded as in training. `label=False` leaves the label out."""
        return (self._encoding if label else self._encoding.without_label).encode(source, reading)

    def classes(self, column: str) -> list[Any]:
        """The values of a `Label` or `Categorical`, indexed by id. A `Categorical`'s 0 is `None`."""
        coding = self._coding(column)
        return ([] if coding.is_label else [None]) + coding.known.values.to_pylist()

    def cardinality(self, columns: Any) -> Any:
        """How many ids there are, as `nn.Embedding` needs: an int, or a list for a list of names."""
        if is_name(columns):
            return self._coding(columns).cardinality
        return [self._coding(column).cardinality for column in columns]

    def decode(self, column: Any, tensor: torch.Tensor | Ragged) -> Any:
        """Class values from ids, as nested lists; or scaled numbers in their original units, as float64.

        A list of numeric columns goes with a tensor that has one position for each on its last axis.
        A multi-hot row gives the list of the values that are set.
        """
        if not is_name(column):
            return self._decode_matrix(list(column), torch.as_tensor(tensor))
        name = self._match(
            column, {**self._numbers, **self._encoding.codings}, "Numeric, Label or Categorical"
        )
        tensor = tensor if isinstance(tensor, Ragged) else torch.as_tensor(tensor)
        is_number = name not in self._encoding.codings or (
            name in self._numbers and tensor.dtype.is_floating_point
        )
        if is_number and isinstance(tensor, torch.Tensor):
            numbers = self._numbers[name].unscale(name, tensor)
            return numbers if tensor.is_mps else numbers.to(tensor.device)
        if isinstance(tensor, torch.Tensor) and self._is_multi_hot(name, tensor):
            return _chosen(self.classes(name), tensor.bool().cpu().numpy())
        if tensor.dtype.is_floating_point or tensor.dtype is torch.bool:
            raise TypeError(
                f"column {show(name)} decodes integer ids; for scores or one-hot rows, pass argmax(-1)"
            )
        if isinstance(tensor, Ragged):
            return [self.decode(name, cell) for cell in tensor]
        coding, ids = self._coding(name), tensor.cpu().long().numpy()
        if (outside := (ids < 0) | (ids >= coding.cardinality)).any():
            problem = f"the id is not between 0 and {coding.cardinality - 1}"
            raise DataError(
                problem, column=name, value=int(ids[outside][0]), remedy="Leave out any padding first"
            )
        positions = ids.ravel() - (not coding.is_label)
        values = np.full(len(positions), None, object)
        values[positions >= 0] = coding.known.values.take(positions[positions >= 0]).to_pylist()
        return values.reshape(ids.shape).tolist()

    def _is_multi_hot(self, name: str, tensor: torch.Tensor) -> bool:
        coding = self._coding(name)
        if tensor.shape[-1:] != (coding.cardinality,) or not any(
            isinstance(part, MultiHot) and part.coding is coding for part in self._encoding.parts()
        ):
            return False
        are_flags = bool(((tensor == 0) | (tensor == 1)).all())
        if tensor.is_floating_point() and not are_flags:
            raise TypeError(f"column {show(name)} is multi-hot; for scores, pass scores > threshold")
        if tensor.is_floating_point() or tensor.dtype is torch.bool:
            return True
        if are_flags and tensor.dim() > 1:
            raise TypeError(
                f"these integers may be ids or multi-hot rows of column {show(name)}; "
                "pass rows as tensor.bool(), and ids as tensor.flatten()"
            )
        return False

    def _decode_matrix(self, columns: list[Any], matrix: torch.Tensor) -> torch.Tensor:
        if matrix.shape[-1:] != (len(columns),):
            raise ValueError(f"{len(columns)} columns do not fit a tensor of shape {list(matrix.shape)}")
        names = [self._match(column, self._numbers, "Numeric") for column in columns]
        floats = matrix if matrix.is_floating_point() else matrix.double()
        return torch.stack([self.decode(name, floats[..., at]) for at, name in enumerate(names)], dim=-1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON. The file is replaced whole or not at all."""
        document = {
            "format": FORMAT,
            "version": VERSION,
            "columns": self._encoding.types,
            **self._encoding.as_json,
        }
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if not target.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "No such folder", str(target.parent))
        temporary = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex}.tmp")
        try:
            with open(temporary, "x", encoding="utf-8") as file:
                file.write(json.dumps(document, ensure_ascii=False, allow_nan=False))
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schema:
        content, place = Path(path).expanduser().read_bytes(), Place(file=os.fspath(path))
        try:
            document = json.loads(content)
            if document["format"] != FORMAT:
                raise ValueError(f"its format is {show(document['format'])}")
            if document["version"] <= VERSION:
                return cls(Encoding.from_json(document))
        except _DAMAGE as error:
            problem = f"this is not a fastframe schema, or it is damaged ({type(error).__name__}: {error})"
            raise DataError(problem, place=place, remedy="Save it again with ds.schema.save(path)") from error
        problem = f"the schema has format version {document['version']}, newer than this release's {VERSION}"
        raise DataError(problem, place=place, remedy="Upgrade fastframe")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self._encoding.matches(other._encoding)

    def __repr__(self) -> str:
        return "\n".join(["Schema", *(f"  {path}: {form}" for path, form in self.outputs.items())])

    @functools.cached_property
    def _numbers(self) -> dict[str, Numbers]:
        parts = sorted(
            (part for part in self._encoding.parts() if isinstance(part, Numbers)),
            key=lambda part: not part.scale,
        )
        return {name: part for part in reversed(parts) for name in part.columns}

    def _match(self, column: str | int, known: Mapping[str, Any], fields: str) -> str:
        if str(column) in known:
            return str(column)
        loose = NameIndex(known).matches(str(column))
        if len(loose) != 1:
            remedy = f"Choose one of {show(list(known))}" if known else None
            raise DataError(f"the schema has no {fields} of this name", column=str(column), remedy=remedy)
        return loose[0]

    def _coding(self, column: str | int) -> Coding:
        return self._encoding.codings[self._match(column, self._encoding.codings, "Label or Categorical")]


def _chosen(classes: list[Any], flags: np.ndarray) -> list[Any]:
    if flags.ndim > 1:
        return [_chosen(classes, row) for row in flags]
    return [classes[at] for at in np.flatnonzero(flags)]


def encoding_of(schema: Schema) -> Encoding:
    return schema._encoding
