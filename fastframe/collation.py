"""Collation of rows that a subclass or a transform has changed."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from fastframe.fields.form import Form, Group, Objects

_STACKABLE = (torch.Tensor, np.ndarray, numbers.Real, Mapping)


class _Convertible(Objects):
    """Text stays a list, but a path that became an image, or a word that became an id, is stacked."""

    def collate(self, cells: Sequence[Any]) -> Any:
        is_converted = all(isinstance(cell, _STACKABLE) for cell in cells)
        return default_collate(list(cells)) if is_converted else list(cells)


def for_changed_rows(form: Form) -> Form:
    if isinstance(form, Group):
        return replace(form, children=tuple(map(for_changed_rows, form.children)))
    return _Convertible(form.key, form.column) if isinstance(form, Objects) else form
