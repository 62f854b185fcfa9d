"""The numba twins of the kernels in `csrc/`.

They stay in one file because numba's cache notices changes only to the file that defines a kernel. They
are serial: `parallel=True` kills a forked child. A matrix is `(address, count, width, stride)`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from fastframe.kernels.contract import READ_SIZE, SHUFFLE_KEYS, WRITE_SIZE, Op, Status

Matrix = tuple[int, int, int, int]

_U32, _U64 = np.uint32, np.uint64
_LANES = 128


def _kernel(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # no folder to cache in
        return numba.njit(nogil=True)(function)


_inline = numba.njit(inline="always")
_intrinsic: Any = extending.intrinsic


@_intrinsic
def _pointer(context: Any, address: Any, scalar: Any) -> Any:
    result = types.CPointer(scalar.instance_type)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, scalar), generate


@_intrinsic
def _prefetch_line(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, pointer = ir.IntType(32), cgutils.voidptr_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(0), word(1)])

    return types.void(types.int64), generate


@_intrinsic(prefer_literal=True)
def _widen_chunk(context: Any, op: Any, size: Any, source: Any, target: Any) -> Any:
    """Write `size` bytes with one vector load, widening and store."""
    if not isinstance(op, types.IntegerLiteral) or not isinstance(size, types.IntegerLiteral):
        return None
    read, write = READ_SIZE[op.literal_value], WRITE_SIZE[op.literal_value]
    lanes = max(size.literal_value // write, 1)
    narrow, wide = (ir.VectorType(ir.IntType(8 * word), lanes) for word in (read, write))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = builder.load(builder.inttoptr(arguments[2], narrow.as_pointer()), align=1)
        extend = builder.sext if op.literal_value == Op.I32_TO_64 else builder.zext
        builder.store(extend(value, wide), builder.inttoptr(arguments[3], wide.as_pointer()), align=1)

    return types.void(op, size, types.int64, types.int64), generate


@_inline
def _within(start: int, count: int, size: int) -> bool:
    return start >= 0 and count >= 0 and start <= size and count <= size - start


@_inline
def _prefetch(address: int, size: int) -> None:
    size = min(size, 1024)
    for at in range(0, size, 64):
        _prefetch_line(address + at)
    _prefetch_line(address + size - 1)


@_inline
def _widen_in(op: int, size: int, source: int, target: int, count: int) -> None:
    read, write = READ_SIZE[op], WRITE_SIZE[op]
    lanes = max(size // write, 1)
    at = 0
    while at + lanes < count:
        _widen_chunk(op, size, source + at * read, target + at * write)
        at += lanes
    at = count - lanes
    _widen_chunk(op, size, source + at * read, target + at * write)


@_inline
def _widen_as(op: int, source: int, target: int, count: int) -> None:
    if count * WRITE_SIZE[op] >= 32:
        _widen_in(op, 32, source, target, count)
    elif count * WRITE_SIZE[op] >= 4:
        _widen_in(op, 4, source, target, count)
    elif count > 0:
        _widen_in(op, 1, source, target, count)


@numba.njit(forceinline=True)
def _widen(op: int, source: int, target: int, count: int) -> None:
    # Each branch passes a constant, so that each gets its own loop.
    if op == 0:
        _widen_as(0, source, target, count)
    elif op == 1:
        _widen_as(1, source, target, count)
    elif op == 2:
        _widen_as(2, source, target, count)
    elif op == 3:
        _widen_as(3, source, target, count)
    elif op == 4:
        _widen_as(4, source, target, count)
    else:
        _widen_as(5, source, target, count)


@numba.njit(forceinline=True)
def _scale(source: Any, target: Any, count: int, constants: Any) -> None:
    for i in range(count):
        value = np.float64(source[i])
        scaled = (value - constants[i]) * constants[count + i]
        target[i] = scaled if value == value else constants[2 * count + i]


@numba.njit(forceinline=True)
def _remap(codes: Any, count: int, table: Any, size: int, at: int) -> bool:
    for i in range(count):
        base, entries = table[at + 2 * i], table[at + 2 * i + 1]
        if not _within(base, entries, size) or not 0 <= codes[i] < entries:
            return False
        codes[i] = table[base + codes[i]]
    return True


@numba.njit(forceinline=True)
def _convert(op: int, source: int, target: int, count: int, table: Any, size: int, at: int) -> bool:
    constants = _pointer(table + 8 * at, np.float64)
    singles, doubles = _pointer(source, np.float32), _pointer(source, np.float64)
    if op == Op.SCALE_32_TO_32:
        _scale(singles, _pointer(target, np.float32), count, constants)
    elif op == Op.SCALE_64_TO_32:
        _scale(doubles, _pointer(target, np.float32), count, constants)
    elif op == Op.SCALE_32_TO_64:
        _scale(singles, _pointer(target, np.float64), count, constants)
    elif op == Op.SCALE_64_TO_64:
        _scale(doubles, _pointer(target, np.float64), count, constants)
    elif op == Op.REMAP_32:
        return _remap(_pointer(target, np.int32), count, _pointer(table, np.int64), size, at)
    else:
        return _remap(_pointer(target, np.int64), count, _pointer(table, np.int64), size, at)
    return True


@_kernel
def unpack(records: Matrix, rows: np.ndarray, moves: np.ndarray, table: np.ndarray, outs: np.ndarray) -> int:
    address, record_count, width, stride = records
    for op, source, count, out, target, at in moves:
        if not (0 <= op < len(READ_SIZE) and 0 <= out < len(outs)):
            return Status.BAD_MOVE.value
        table_words = 2 if op >= Op.REMAP_32 else 3 if op >= Op.SCALE_32_TO_32 else 0
        if not (
            0 < count <= outs[out, 2]
            and outs[out, 1] == len(rows)
            and _within(source, count * READ_SIZE[op], width)
            and _within(target, count * WRITE_SIZE[op], outs[out, 2])
            and _within(at, count * table_words, len(table))
        ):
            return Status.BAD_MOVE.value
    for row in rows:
        if not 0 <= row < record_count:
            return Status.BAD_ROW.value
    table_address = np.int64(table.ctypes.data)
    order = _pointer(np.int64(rows.ctypes.data), np.int64)
    for first in range(0, len(rows), 8):
        for m in range(len(moves)):
            op, count, at = moves[m, 0], moves[m, 2], moves[m, 5]
            source, out = address + moves[m, 1], moves[m, 3]
            target, step = outs[out, 0] + moves[m, 4], outs[out, 3]
            prefetch_until = len(rows) - 16 if m == 0 else 0
            for i in range(first, min(first + 8, len(rows))):
                if i < prefetch_until:
                    _prefetch(address + order[i + 16] * stride, width)
                cell = source + order[i] * stride
                if op <= Op.I32_TO_64:
                    _widen(op, cell, target + i * step, count)
                elif not _convert(op, cell, target + i * step, count, table_address, len(table), at):
                    return Status.BAD_CODE.value
    return Status.OK.value


@_inline
def _fill(address: int, size: int, pattern: np.uint64) -> None:
    words, tail = _pointer(address, np.uint64), _pointer(address, np.uint8)
    for i in range(size // 8):
        words[i] = pattern
    for i in range(size - size % 8, size):
        tail[i] = pattern >> np.uint64(8 * (i % 8))


@_kernel
def copy_spans(
    values: Matrix,
    starts: np.ndarray,
    counts: np.ndarray,
    targets: np.ndarray,
    op: int,
    fill: np.uint64,
    out: Matrix,
) -> int:
    source, value_count, read, _ = values
    target, out_count, write, _ = out
    if not 0 <= op <= Op.I32_TO_64 or read % READ_SIZE[op] or read // READ_SIZE[op] * WRITE_SIZE[op] != write:
        return Status.BAD_MOVE.value
    filled = 0
    for i in range(len(starts)):
        inside = _within(starts[i], counts[i], value_count) and _within(targets[i], counts[i], out_count)
        if targets[i] < filled or not inside:
            return Status.BAD_SPAN.value
        filled = targets[i] + counts[i]
    elements = read // READ_SIZE[op]
    filled = 0
    for i in range(len(starts)):
        if i + 8 < len(starts):
            _prefetch(source + starts[i + 8] * read, counts[i + 8] * read)
        _fill(target + filled * write, (targets[i] - filled) * write, fill)
        _widen(op, source + starts[i] * read, target + targets[i] * write, counts[i] * elements)
        filled = targets[i] + counts[i]
    _fill(target + filled * write, (out_count - filled) * write, fill)
    return Status.OK.value


@_kernel
def interleave(columns: np.ndarray, out: Matrix) -> None:
    address, count, _, stride = out
    for first in range(0, count, 64):
        target = address
        for source, _, width, step in columns:
            for row in range(first, min(first + 64, count)):
                _widen_as(0, source + row * step, target + row * stride, width)
            target += width


@_inline
def _scramble(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> _U64(32))) * _U64(0xD6E8FEB86659FD93)
    value = (value ^ (value >> _U64(32))) * _U64(0xD6E8FEB86659FD93)
    return value ^ (value >> _U64(32))


@numba.njit(forceinline=True)
def _hash(address: int, length: int) -> np.int64:
    state = _U64(length + 1) * _U64(0x9E3779B97F4A7C15)
    for i in range(length // 8):
        state = _scramble(state ^ _pointer(address, np.uint64)[i])
    if length % 8:
        tail = _U64(0)
        for i in range(length % 8):
            tail |= _U64(_pointer(address, np.uint8)[length - length % 8 + i]) << _U64(8 * i)
        state = _scramble(state ^ tail)
    return np.int64(state)


@numba.njit
def _ascend_within(offsets: np.ndarray, size: int) -> bool:
    descents = 0
    for i in range(len(offsets) - 1):
        descents += offsets[i + 1] < offsets[i]
    return descents == 0 and offsets[0] >= 0 and offsets[-1] <= size


@_kernel
def hash_strings(data: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> int:
    if not _ascend_within(offsets, len(data)):
        return Status.BAD_SPAN.value
    for i in range(len(out)):
        out[i] = _hash(np.int64(data.ctypes.data) + offsets[i], offsets[i + 1] - offsets[i])
    return Status.OK.value


@numba.njit(forceinline=True)
def _same_bytes(left: int, right: int, length: int) -> bool:
    differences = 0
    for i in range(length):
        differences |= _pointer(left, np.uint8)[i] ^ _pointer(right, np.uint8)[i]
    return differences == 0


@_kernel
def number_strings(
    data: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    distinct: np.ndarray,
    ends: np.ndarray,
    found: int,
    out: np.ndarray,
) -> tuple[int, int]:
    if not _ascend_within(offsets, len(data)):
        return Status.BAD_SPAN.value, found
    most, mask = found + len(out), len(slots) - 1
    if found < 0 or most >= min(len(slots), len(ends), 2**31 - 1) or len(slots) & mask:
        return Status.FULL.value, found
    if not _within(ends[found], offsets[-1] - offsets[0], len(distinct)):
        return Status.FULL.value, found
    source, known = np.int64(data.ctypes.data), np.int64(distinct.ctypes.data)
    hashes = np.empty(_LANES, np.int64)
    for first in range(0, len(out), _LANES):
        last = min(first + _LANES, len(out))
        for i in range(first, last):
            hashes[i - first] = _hash(source + offsets[i], offsets[i + 1] - offsets[i])
            _prefetch_line(np.int64(slots.ctypes.data) + 16 * (hashes[i - first] & mask))
        for i in range(first, last):
            start, length, hashed = source + offsets[i], offsets[i + 1] - offsets[i], hashes[i - first]
            at = hashed & mask
            while True:
                code = slots[at, 1] & 0xFFFFFFFF
                if code == 0:
                    _widen_as(0, start, known + ends[found], length)
                    ends[found + 1] = ends[found] + length
                    code = found = found + 1
                    slots[at, 0], slots[at, 1] = hashed, length << 32 | code
                    break
                if slots[at, 0] == hashed and slots[at, 1] == length << 32 | code:
                    if length <= 8:
                        break
                    if code > found or not _within(ends[code - 1], length, len(distinct)):
                        return Status.BAD_CODE.value, found
                    if _same_bytes(start, known + ends[code - 1], length):
                        break
                at = (at + 1) & mask
            out[i] = code
    return Status.OK.value, found


@_inline
def _mix(value: np.uint32, key: np.uint32) -> np.uint32:
    value = _U32(_U32(value ^ key) * _U32(0x9E3779B1))
    value = _U32(_U32(value ^ (value >> _U32(15))) * _U32(0x85EBCA6B))
    return _U32(value ^ (value >> _U32(13)))


@numba.njit
def _step(
    low: np.ndarray, high: np.ndarray, keys: np.ndarray, low_mask: np.uint32, height: np.uint32
) -> None:
    for turn in range(0, SHUFFLE_KEYS, 2):
        low_key, high_key = _U32(keys[turn]), _U32(keys[turn + 1])
        for i in range(len(low)):
            low[i] = (low[i] + _mix(high[i], low_key)) & low_mask
        for i in range(len(low)):
            total = _U32(high[i] + ((np.uint64(_mix(low[i], high_key)) * np.uint64(height)) >> np.uint64(32)))
            high[i] = min(total, _U32(total - height))


@_kernel
def permute(size: int, keys: np.ndarray, start: int, out: np.ndarray) -> None:
    low_bits = 0
    while (size - 1) >> (2 * low_bits + 1):
        low_bits += 1
    low_mask, height = _U32((1 << low_bits) - 1), _U32(((size - 1) >> low_bits) + 1)
    low, high = np.empty(_LANES, _U32), np.empty(_LANES, _U32)
    for done in range(0, len(out), _LANES):
        for i in range(_LANES):
            low[i], high[i] = (start + done + i) & low_mask, (start + done + i) >> low_bits
        _step(low, high, keys, low_mask, height)
        for i in range(min(_LANES, len(out) - done)):
            while (np.int64(high[i]) << low_bits) + np.int64(low[i]) >= size:
                _step(low[i : i + 1], high[i : i + 1], keys, low_mask, height)
            out[done + i] = (np.int64(high[i]) << low_bits) + np.int64(low[i])
