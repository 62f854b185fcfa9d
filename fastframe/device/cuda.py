"""The only file that calls CUDA. It is kept thin, since it is the part that only a GPU can prove."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch


def resolve(device: Any) -> torch.device:
    """The device, with its index fixed now, in the caller's thread."""
    device = torch.device(device)
    asked = f"device={str(device)!r} was asked for, but"
    if device.type != "cuda":
        try:
            return torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:  # each backend refuses in its own way
            raise RuntimeError(f"{asked} torch {torch.__version__} finds no such device here") from error
    if not torch.cuda.is_available():
        raise RuntimeError(f"{asked} torch {torch.__version__} finds no CUDA GPU here")
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= (count := torch.cuda.device_count()):
        raise RuntimeError(f"{asked} the last CUDA GPU here is 'cuda:{count - 1}'")
    return torch.device("cuda", index)


class Cuda:
    """One GPU, and the side stream that copies to it. The consumer's stream is whichever is current."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._copies = torch.cuda.Stream(device)

    def pinned(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Torch caches these blocks, and reuses one only after the copies from it have completed."""
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def copy_ahead(self, tensors: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], Any]:
        """Start copies on the side stream. Returns their results, and an event that follows them."""
        # Leaving `stream` alone would select the thread's own GPU again, which can open a context there.
        with torch.cuda.device(self.device), torch.cuda.stream(self._copies):
            copies = [tensor.to(self.device, non_blocking=True) for tensor in tensors]
            return copies, self._copies.record_event()

    def has_passed(self, event: Any) -> bool:
        return event.query()

    def hold_host(self, event: Any) -> None:
        event.synchronize()

    def wait(self, event: Any) -> None:
        """Make the consumer's stream, not the host, wait."""
        torch.cuda.current_stream(self.device).wait_event(event)

    def protect(self, tensors: Iterable[torch.Tensor]) -> None:
        """Keep another stream from reusing this memory while the consumer's stream may still read it."""
        stream = torch.cuda.current_stream(self.device)
        for tensor in tensors:
            tensor.record_stream(stream)

    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached


@functools.cache
def connect(device: torch.device) -> Cuda | None:
    """`None` for other kinds of device.

    One side stream serves all loaders, since torch keeps a separate cache of memory for each stream.
    """
    return Cuda(device) if device.type == "cuda" else None
