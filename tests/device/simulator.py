"""A stand-in for `torch.cuda` that runs everything as late as it may, and reuses memory as soon as it may.

A tensor "on the GPU" is a CPU tensor with a block of simulated device memory. Each torch call on one runs
twice: at once on the CPU tensors, which gives the result's shape, and later on the blocks, when its stream
gets there. Reading a tensor back reads its block, so a missing wait or memory reused too soon shows as wrong
values, or as a bad index.
"""

import contextlib
import threading
import weakref
from collections import defaultdict, deque

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_READS = {"cpu", "item", "tolist", "__bool__", "__int__", "__index__", "__float__"}
# The size of their result depends on the data, so the host has to wait for it.
_SIZED_BY_DATA = {"nonzero", "unique", "masked_select", "repeat_interleave"}
_GARBAGE = 0x5A


class Stream:
    def __init__(self, device):
        self.device, self.queue, self.done = device, deque(), 0
        self.held_host = False

    def record_event(self):
        return Event(self, self.done + len(self.queue))

    def wait_event(self, event):
        self.queue.append(event.reach)

    def run_to(self, position):
        while self.done < position:
            self.done += 1
            self.queue.popleft()()

    def drain(self):
        self.record_event().reach()


class Event:
    def __init__(self, stream, position):
        self.stream, self.position = stream, position

    def query(self):
        return self.stream.done >= self.position

    def reach(self):
        self.stream.run_to(self.position)

    def synchronize(self):
        self.stream.held_host = True
        self.reach()


class Block:
    def __init__(self, size, owner):
        self.memory = np.full(size, _GARBAGE, np.uint8)
        #: The stream that allocated device memory, and may reuse it at once. `None` for pinned memory.
        self.owner = owner
        #: Other streams that the allocator has been told of.
        self.users = set()
        self.events = []


class Allocator:
    """As in torch: a freed block is reused once its other users have passed the point where it was freed."""

    def __init__(self):
        self.reserved = self.allocated = 0
        self.blocks = []
        self._free = defaultdict(list)
        self._by_storage = {}

    def take(self, size, owner):
        size = max(1 << (size - 1).bit_length(), 512)
        self.allocated += size
        free = self._free[size, owner]
        for block in reversed(free):
            if all(event.query() for event in block.events):
                free.remove(block)
                return block
        self.reserved += size
        self.blocks.append(Block(size, owner))
        return self.blocks[-1]

    def attach(self, block, tensor):
        storage = tensor.untyped_storage()
        self._by_storage[storage._cdata] = block
        weakref.finalize(storage, self._release, storage._cdata)

    def _release(self, key):
        block = self._by_storage.pop(key)
        block.events, block.users = [stream.record_event() for stream in block.users], set()
        self.allocated -= len(block.memory)
        self._free[len(block.memory), block.owner].append(block)

    def block_of(self, tensor):
        return self._by_storage.get(tensor.untyped_storage()._cdata)


def _over(memory, like):
    """A tensor laid out as `like`, on a block's memory. It does not keep the block from being freed."""
    flat = torch.from_numpy(memory).view(like.dtype)
    return flat.as_strided(like.shape, like.stride(), like.storage_offset() if like.numel() else 0)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Simulator(TorchFunctionMode):
    """Two GPUs. Kernels are always late. Copies are too, or else are made the moment their stream is idle."""

    def __init__(self, late_copies):
        super().__init__()
        self.late_copies = late_copies
        self.capacity = self.share = 1 << 30
        self.device_memory, self.pinned_memory = Allocator(), Allocator()
        #: The stream of each copy from pinned memory.
        self.uploads = []
        self.streams = []
        self._defaults = [self._new_stream(index) for index in range(2)]
        self._local = threading.local()
        self._forbids_sync = False

    def install(self, monkeypatch):
        functions = {
            "is_available": lambda: True,
            "device_count": lambda: len(self._defaults),
            "current_device": self._index,
            "device": self._selecting_device,
            "Stream": self._new_stream,
            "stream": self._selecting_stream,
            "current_stream": self._current,
            "synchronize": self._synchronize,
            "set_sync_debug_mode": lambda mode: setattr(self, "_forbids_sync", mode == "error"),
            "_sleep": lambda cycles: None,
            "memory_reserved": lambda device=None: self.device_memory.reserved,
            "memory_allocated": lambda device=None: self.device_memory.allocated,
            "mem_get_info": lambda device=None: (self.capacity - self.device_memory.reserved, self.capacity),
        }
        for name, function in functions.items():
            monkeypatch.setattr(torch.cuda, name, function)
        # Torch's own method accepts only torch's streams.
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *both: self._record_stream(*both))
        if hasattr(torch, "accelerator"):
            monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)

    def _index(self, device=None):
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        return getattr(self._local, "index", 0) if index is None else index

    def _new_stream(self, device=None):
        self.streams.append(Stream(torch.device("cuda", self._index(device))))
        return self.streams[-1]

    def _current(self, device=None):
        index = self._index(device)
        return getattr(self._local, f"stream {index}", self._defaults[index])

    @contextlib.contextmanager
    def _setting(self, name, value, before):
        setattr(self._local, name, value)
        try:
            yield
        finally:
            setattr(self._local, name, before)

    def _selecting_device(self, device):
        return self._setting("index", self._index(device), self._index())

    def _selecting_stream(self, stream):
        return self._setting(f"stream {stream.device.index}", stream, self._current(stream.device))

    def _synchronize(self, device=None):
        for stream in self.streams:
            stream.drain()

    def _record_stream(self, tensor, stream):
        block = self.device_memory.block_of(tensor)
        if stream is not block.owner:
            block.users.add(stream)

    def _wait_for(self, stream):
        if self._forbids_sync:
            raise RuntimeError("called a synchronizing CUDA operation")
        stream.drain()

    def _actual(self, tensor):
        block = self.device_memory.block_of(tensor)
        return tensor if block is None else _over(block.memory, tensor)

    def _place(self, tensor, stream):
        size = tensor.untyped_storage().nbytes()
        if self.device_memory.allocated + size > min(self.capacity, self.share):
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        self.device_memory.attach(self.device_memory.take(size, stream), tensor)
        return tensor

    def _pinned_like(self, like):
        block = self.pinned_memory.take(like.nbytes, None)
        tensor = _over(block.memory, like)
        self.pinned_memory.attach(block, tensor)
        return tensor

    def _pinned_alias(self, tensor):
        """The same memory without its owner, as a copy engine sees it. `None` if it is not pinned."""
        for block in self.pinned_memory.blocks:
            start = tensor.untyped_storage().data_ptr() - block.memory.ctypes.data
            if 0 <= start < len(block.memory):
                return _over(block.memory[start:], tensor)
        return None

    def _upload(self, source, stream, non_blocking):
        copy = self._place(source.clone(), stream)
        target = self._actual(copy)
        # The allocator knows a block by its storage, so it misses one that has been through NumPy.
        if (block := self.pinned_memory.block_of(source)) is not None:
            block.users.add(stream)
        if (alias := self._pinned_alias(source)) is not None:
            source = alias
            self.uploads.append(stream)
        elif source.numel():
            non_blocking = False
        is_idle = not stream.queue
        stream.queue.append(lambda: target.copy_(source))
        if not non_blocking:
            self._wait_for(stream)
        elif is_idle and not self.late_copies:
            stream.drain()
        return copy

    def _launch(self, function, args, kwargs, stream):
        result = function(*args, **kwargs)
        outputs = _tensors(result)
        if result is not None and not outputs:
            return result
        fresh = [self.device_memory.block_of(tensor) is None for tensor in outputs]
        targets = [
            self._actual(self._place(tensor, stream)) if is_new else None
            for tensor, is_new in zip(outputs, fresh, strict=True)
        ]
        args, kwargs = tree_map_only(torch.Tensor, self._actual, (args, kwargs))

        def run():
            for target, values in zip(targets, _tensors(function(*args, **kwargs)), strict=True):
                if target is not None:
                    target.copy_(values)

        # A new empty tensor holds whatever its block held.
        if "empty" not in function.__name__:
            stream.queue.append(run)
        return result

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        inputs = _tensors((args, kwargs))
        blocks = [block for block in map(self.device_memory.block_of, inputs) if block is not None]
        device = blocks[0].owner.device if blocks else None
        if name == "__get__" and device is not None:
            answers = {"device": device, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        if name == "is_pinned":
            return self._pinned_alias(args[0]) is not None
        if name == "pin_memory":
            return self._pinned_like(torch.empty(args[0].shape, dtype=args[0].dtype)).copy_(args[0])
        if kwargs.pop("pin_memory", False):
            return self._pinned_like(function(*args, **kwargs))
        if name == "to":
            options = {key: value for key, value in kwargs.items() if key != "copy"}
            target, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[1:], **options)
            if device is None and target is not None and target.type == "cuda":
                return self._upload(args[0].to(dtype or args[0].dtype), self._current(target), non_blocking)
            if device is not None:
                function, args, kwargs = torch.Tensor.to, (args[0], dtype or args[0].dtype), {}
                name = "cpu" if target is not None and target.type == "cpu" else name
        elif name != "device" and torch.device(kwargs.get("device") or "cpu").type == "cuda":
            device, kwargs["device"] = kwargs["device"], "cpu"
        if device is None:
            return function(*args, **kwargs)
        return self._on_device(name, function, args, kwargs, self._current(device), inputs)

    def _on_device(self, name, function, args, kwargs, stream, inputs):
        if name in _READS:
            self._wait_for(stream)
            return function(self._actual(args[0]).clone(), *args[1:])
        if name in _SIZED_BY_DATA and "output_size" not in kwargs:
            self._wait_for(stream)
        has_host_data = any(self.device_memory.block_of(one) is None and one.dim() for one in inputs)
        if name == "numpy" or (has_host_data and name not in ("copy_", "__setitem__")):
            raise RuntimeError(f"{name} needs all its tensors on one device")
        result = self._launch(function, args, kwargs, stream)
        if has_host_data or name == "tensor":
            self._wait_for(stream)
        return result
