"""`fastframe bench`: shuffled rows a second on the user's data, beside the usual alternatives."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

from fastframe.cli.alternatives import Epoch, alternatives
from fastframe.cli.inspection import say_left_out
from fastframe.cli.profiles import profiles_of
from fastframe.cli.sampling import take_sample
from fastframe.cli.selection import Selection
from fastframe.cli.suggestion import suggest
from fastframe.cli.terminal import counted, say, say_table
from fastframe.dataset import Dataset
from fastframe.device import cuda
from fastframe.kernels import backend
from fastframe.loading.loader import Loader
from fastframe.ragged import Ragged

#: One shuffled epoch, as the number of rows in each batch.
Contender = Callable[[], Iterable[int]]

_ROUNDS = 3
_OURS = "ff.Loader"


def _moved(part: Any, device: torch.device) -> Any:
    if isinstance(part, tuple):
        return tuple(_moved(tensor, device) for tensor in part)
    if not isinstance(part, (torch.Tensor, Ragged)):
        return part
    return part.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else part.to(device)


def _parts(batch: Any) -> Iterable[Any]:
    """Ours is a dict, or a dict and a label. An alternative's is flat already."""
    if isinstance(batch, dict):
        return batch.values()
    return [*batch[0].values(), batch[1]] if isinstance(batch[0], dict) else batch


def _sizes(batches: Iterable[Any], move_to: torch.device | None = None) -> Iterator[int]:
    for batch in batches:
        parts = _parts(batch)
        if move_to is not None:
            parts = [_moved(part, move_to) for part in parts]
        first = next(iter(parts))
        if isinstance(first, torch.Tensor):
            yield first.shape[0]
        else:
            yield first[1].shape[0] - 1 if isinstance(first, tuple) else len(first)


def _shuffled(epoch: Epoch, rows: int, move_to: torch.device | None) -> Iterator[int]:
    return _sizes(epoch(torch.randperm(rows)), move_to)


def _contenders(dataset: Dataset, batch_size: int, device: torch.device) -> dict[str, Contender | str]:
    move_to = None if device.type == "cpu" else device
    found: dict[str, Contender | str] = {
        _OURS: partial(_sizes, Loader(dataset, batch_size, shuffle=True, device=device))
    }
    if move_to is not None:
        found[f"{_OURS}, resident"] = partial(_sizes, Loader(dataset.to(device), batch_size, shuffle=True))
    stock = DataLoader(dataset, batch_size, shuffle=True)
    found["DataLoader of ff.Dataset"] = partial(_sizes, stock, move_to)
    for name, epoch in alternatives(list(_parts(dataset[:])), batch_size).items():
        found[name] = epoch if isinstance(epoch, str) else partial(_shuffled, epoch, len(dataset), move_to)
    return found


def _rate(contender: Contender, seconds: float, device: torch.device) -> float:
    """Over epoch after epoch until the time is up, the start of each included."""
    rows, start = 0, time.perf_counter()
    deadline = start + seconds
    while not rows or time.perf_counter() < deadline:
        for size in contender():
            rows += size
            if time.perf_counter() >= deadline:
                break
    if device.type != "meta":
        torch.zeros((), device=device).item()  # Waits for the copies and kernels that are still queued.
    return rows / (time.perf_counter() - start)


def _rates(contenders: dict[str, Contender], seconds: float, device: torch.device) -> dict[str, float]:
    """Medians after a warm-up. The contenders take turns, so that a noisy moment hits them alike."""
    rounds = [
        {name: _rate(contender, duration, device) for name, contender in contenders.items()}
        for duration in [0, *[seconds / _ROUNDS] * _ROUNDS]
    ]
    return {name: statistics.median(one[name] for one in rounds[1:]) for name in contenders}


def _device(name: str) -> torch.device:
    try:
        return cuda.resolve(name)
    except RuntimeError as error:
        raise ValueError(f"--device {name}: {str(error).rpartition(' was asked for, but ')[2]}") from error


def _ratio(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 100 else 1 if ratio >= 10 else 2}f}x"


def bench(arguments: argparse.Namespace) -> None:
    device, selection = _device(arguments.device), Selection(arguments)
    table, is_whole = selection.read(partial(take_sample, selection.source, arguments.rows))
    suggestion = suggest(profiles_of([table]), table.column_names, selection.label, selection.is_narrowed)
    dataset = Dataset(table, suggestion.fields, label=suggestion.label)
    del table

    rows = f"{'all' if is_whole else 'the first'} {counted(len(dataset), 'row')}"
    setting = f"shuffled batches of {arguments.batch_size:,} on {device}, {backend()} backend"
    say(selection.title, f"{rows} in memory, {setting}", "")
    say_table(list(dataset.schema.outputs.items()))
    say_left_out(selection, suggestion.left_out)

    contenders = _contenders(dataset, arguments.batch_size, device)
    timed = {name: one for name, one in contenders.items() if not isinstance(one, str)}
    rates = _rates(timed, arguments.seconds, device)
    lines = [
        (name, f"{rate:,.0f}", "" if name == _OURS else _ratio(rates[_OURS] / rate))
        for name, rate in rates.items()
    ]
    say("")
    say_table([("loader", "rows/s", f"{_OURS} is"), *lines], right=[1, 2])
    say(*(f"{name} does not apply: {why}." for name, why in contenders.items() if isinstance(why, str)))
