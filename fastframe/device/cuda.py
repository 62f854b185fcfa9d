"""The only file that calls CUDA. It holds no logic, so that a test double can stand in for it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch


def resolve(device: Any) -> torch.device:
    """The device, with a CUDA index fixed now, in the caller's thread."""
    device = torch.device(device)
    if device.type != "cuda":
        torch.empty(0, device=device)  # raises if there is no such device
        return device
    if not torch.cuda.is_available():
        raise RuntimeError(
            f"device={str(device)!r} was asked for, but torch {torch.__version__} finds no CUDA GPU here"
        )
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise RuntimeError(
            f"device={str(device)!r} was asked for, but there are {torch.cuda.device_count()} CUDA GPUs"
        )
    return torch.device("cuda", index)


class Cuda:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._copies = torch.cuda.Stream(device)

    def pinned(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Torch caches these blocks, and reuses one only after the copies from it have completed."""
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def copy_ahead(self, tensors: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], Any]:
        """Start copies on the side stream. Returns their results, and an event that follows them."""
        with torch.cuda.stream(self._copies):
            copies = [tensor.to(self.device, non_blocking=True) for tensor in tensors]
        return copies, self._copies.record_event()

    def wait(self, event: Any) -> None:
        """Make the consumer's stream, not the host, wait."""
        torch.cuda.current_stream(self.device).wait_event(event)

    def protect(self, tensors: Sequence[torch.Tensor]) -> None:
        """Keep the side stream from reusing this memory while the consumer's stream may still read it."""
        stream = torch.cuda.current_stream(self.device)
        for tensor in tensors:
            tensor.record_stream(stream)

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a small tensor on the consumer's stream, without making the host wait."""
        return self.pinned(tensor.shape, tensor.dtype).copy_(tensor).to(self.device, non_blocking=True)

    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached


@functools.cache
def connect(device: torch.device) -> Cuda | None:
    """`None` for other kinds of device. One side stream serves all loaders, since each has its own cache."""
    return Cuda(device) if device.type == "cuda" else None
