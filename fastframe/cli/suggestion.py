"""Fields that work for every row of a table, chosen from its columns' profiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from fastframe.cli.profiles import Profile, Values
from fastframe.cli.terminal import counted
from fastframe.errors import DataError
from fastframe.fields.kinds import NUMERIC, kind_of, leaf_type
from fastframe.fields.specs import Categorical, Numeric, Sequence

_FLOAT32_MAX = torch.finfo(torch.float32).max
# Up to these, floats hold every integer.
_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 2**53
_NAMES_LISTED = 12


@dataclass(frozen=True)
class Suggestion:
    fields: dict[str, Any]
    label: Any
    #: The reason for each column that no field uses.
    left_out: dict[str, str]


def _needs_float64(values: Values) -> bool:
    """Whether the natural form would refuse the values."""
    if values.has_fractions:
        return values.finite.magnitude > _FLOAT32_MAX
    return values.gaps > 0 and values.finite.magnitude > _EXACT_IN_FLOAT64


def _holds_lists_as_text(profile: Profile) -> bool:
    return profile.spelt_lists is not None and profile.spelt_lists.finite.low is not None


def _own_field(profile: Profile) -> Any:
    name, values = profile.name, profile.values
    if _holds_lists_as_text(profile) and (lists := profile.spelt_lists):
        return Sequence(name, dtype=torch.float64 if _needs_float64(lists) else None)
    if not _needs_float64(values):
        return name
    if profile.kind == "list":
        return Sequence(name, dtype=torch.float64)
    if values.has_fractions:
        return Numeric(name, dtype=torch.float64)
    is_unsigned = values.finite.high >= 2**63
    return Numeric(name, dtype=torch.uint64 if is_unsigned else torch.int64, fill=0 if is_unsigned else -1)


def _fits_the_matrix(profile: Profile) -> bool:
    values = profile.values
    return (
        profile.kind in ("bool", "integer", "float", "decimal")
        and values.infinite.low is None
        and values.finite.magnitude <= (_FLOAT32_MAX if values.has_fractions else _EXACT_IN_FLOAT32)
    )


def _is_category(profile: Profile) -> bool:
    """Text of few values, which come twice each on average."""
    if profile.kind != "text" or profile.distinct is None or _holds_lists_as_text(profile):
        return False
    return 2 * len(profile.distinct) <= profile.rows - profile.gaps


def _label(profile: Profile) -> Any:
    remedy = "Choose another --label"
    if profile.problem:
        raise DataError(profile.problem, column=profile.name, remedy=remedy)
    # Not the kind of the values: a categorical holds classes, even if they are numbers.
    kind = kind_of(leaf_type(profile.type))
    if kind in NUMERIC - {"null"} or _holds_lists_as_text(profile):
        return _own_field(profile)
    if kind not in ("text", "bytes", "dictionary") or profile.gaps == profile.rows:
        raise DataError("a label must hold numbers or text", column=profile.name, remedy=remedy)
    if profile.values.gaps:
        if profile.kind != "list":
            remedy = f'Leave those rows out with --filter "{profile.name} != None"'
        problem = f"the label has {counted(profile.values.gaps, 'gap')}"
        raise DataError(problem, column=profile.name, remedy=remedy)
    return profile.name


def _reason_to_leave_out(profile: Profile, keeps_objects: bool) -> str | None:
    if profile.problem:
        return profile.problem
    if profile.gaps == profile.rows:
        return "it has no values"
    is_tensor = profile.leaf_kind in NUMERIC or _is_category(profile) or _holds_lists_as_text(profile)
    return None if keeps_objects or is_tensor else "it would be a Python list"


def suggest(
    profiles: list[Profile], all_names: list[str], label: str | None, keeps_objects: bool = True
) -> Suggestion:
    """One matrix of numbers, one of categories, and each other column under its own name."""
    target = next((_label(profile) for profile in profiles if profile.name == label), None)
    features = [profile for profile in profiles if profile.name != label]
    if not features:
        raise DataError("no column is left for the features", remedy="Leave out --label")
    reasons = {profile.name: _reason_to_leave_out(profile, keeps_objects) for profile in features}
    if all(reasons.values()):
        reasons = {profile.name: profile.problem for profile in features}
    if all(reasons.values()):
        raise DataError(features[0].problem or "", column=features[0].name)
    features = [profile for profile in features if not reasons[profile.name]]

    numbers = [profile for profile in features if _fits_the_matrix(profile)]
    categories = [profile.name for profile in features if _is_category(profile)]
    grouped = {profile.name for profile in numbers}.union(categories)
    others = {profile.name: _own_field(profile) for profile in features if profile.name not in grouped}
    fields: dict[str, Any] = {}
    if numbers:
        fill = "median" if any(profile.gaps for profile in numbers) else None
        unused = [name for name in all_names if name not in grouped and name not in others and name != label]
        fields[_free_key("numbers", others)] = (
            Numeric(..., fill=fill, exclude=unused or ())
            if len(numbers) > max(_NAMES_LISTED, len(unused))
            else Numeric([profile.name for profile in numbers], fill=fill)
        )
    if categories:
        fields[_free_key("categories", others)] = Categorical(categories)
    return Suggestion(fields | others, target, {name: why for name, why in reasons.items() if why})


def _free_key(key: str, taken: dict[str, Any]) -> str:
    while key in taken:
        key += "_"
    return key
