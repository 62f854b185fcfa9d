"""The kernels in plain Python: slow, and the definition that both backends must match byte for byte.

A matrix is a list of `bytes` or `bytearray`, one for each row.
"""

import math
import struct

from fastframe.kernels.contract import Op, Status

#: The `struct` codes that each operation reads and writes.
FORMATS = {
    Op.COPY: "BB",
    Op.U8_TO_32: "Bi",
    Op.U8_TO_64: "Bq",
    Op.U16_TO_32: "Hi",
    Op.U16_TO_64: "Hq",
    Op.I32_TO_64: "iq",
    Op.SCALE_32_TO_32: "ff",
    Op.SCALE_64_TO_32: "df",
    Op.SCALE_32_TO_64: "fd",
    Op.SCALE_64_TO_64: "dd",
    Op.REMAP_32: "ii",
    Op.REMAP_64: "qq",
}
WIDENINGS = [op for op in Op if "SCALE" not in op.name and "REMAP" not in op.name]
SCALINGS = [op for op in Op if "SCALE" in op.name]
REMAPS = [op for op in Op if "REMAP" in op.name]


def read_size(op):
    return 0 if op in REMAPS else struct.calcsize(FORMATS[op][0])


def write_size(op):
    return struct.calcsize(FORMATS[op][1])


def table_words(op):
    return 3 if op in SCALINGS else 2 if op in REMAPS else 0


def _within(start, count, size):
    return 0 <= start <= start + count <= size


def _as_float(word):
    return struct.unpack("d", struct.pack("q", word))[0]


def _packed(code, value):
    try:
        return struct.pack("<" + code, value)
    except OverflowError:
        return struct.pack("<" + code, math.copysign(math.inf, value))


def _is_valid(move, width, rows, table, outs, out_widths):
    op, source, count, out, target, at = move
    return (
        op in FORMATS
        and 0 <= out < len(outs)
        and count > 0
        and len(outs[out]) == len(rows)
        and _within(source, count * read_size(op), width)
        and _within(target, count * write_size(op), out_widths[out])
        and _within(at, count * table_words(op), len(table))
    )


def unpack(records, width, rows, moves, table, outs, out_widths):
    if not all(_is_valid(move, width, rows, table, outs, out_widths) for move in moves):
        return Status.BAD_MOVE
    if not all(0 <= row < len(records) for row in rows):
        return Status.BAD_ROW
    for position, row in enumerate(rows):
        for op, source, count, out, target, at in moves:
            (reads, writes), cells = FORMATS[op], outs[out][position]
            origin = (cells, target) if op in REMAPS else (records[row], source)
            for i, value in enumerate(struct.unpack_from(f"{count}{reads}", *origin)):
                if op in SCALINGS:
                    shift, factor, fill = (_as_float(table[at + i + part * count]) for part in range(3))
                    value = fill if math.isnan(value) else (value - shift) * factor
                elif op in REMAPS:
                    base, size = table[at + 2 * i : at + 2 * i + 2]
                    if not _within(base, size, len(table)) or not 0 <= value < size:
                        return Status.BAD_CODE
                    value = table[base + value]
                start = target + i * write_size(op)
                cells[start : start + write_size(op)] = _packed(writes, value)
    return Status.OK


def copy_spans(values, spans, op, element, out):
    """`spans` holds a start, a count and a target each, and `element` is the bytes of the fill."""
    filled = 0
    for start, count, target in spans:
        if target < filled or not _within(start, count, len(values)) or not _within(target, count, len(out)):
            return Status.BAD_SPAN
        filled = target + count
    reads, writes = FORMATS[op]
    for row in out:
        row[:] = element * (len(row) // len(element))
    for start, count, target in spans:
        for i in range(count):
            numbers = struct.iter_unpack(reads, values[start + i])
            out[target + i][:] = b"".join(struct.pack(writes, *number) for number in numbers)
    return Status.OK


def interleave(columns, out):
    for position, row in enumerate(out):
        cells = b"".join(column[position] for column in columns)
        row[: len(cells)] = cells


def hash_string(text):
    """Unsigned."""
    state = (len(text) + 1) * 0x9E3779B97F4A7C15 % 2**64
    for start in range(0, len(text), 8):
        state ^= int.from_bytes(text[start : start + 8], "little")
        for _ in range(2):
            state = (state ^ state >> 32) * 0xD6E8FEB86659FD93 % 2**64
        state ^= state >> 32
    return state


def number_strings(texts, known):
    """The codes of `texts`. New ones are added to the dict `known`."""
    return [known.setdefault(text, len(known) + 1) for text in texts]


def _mix(value, key):
    value = (value ^ key) * 0x9E3779B1 % 2**32
    value = (value ^ value >> 15) * 0x85EBCA6B % 2**32
    return value ^ value >> 13


def permuted(size, keys, position):
    """A Feistel network over a grid just larger than `size`, repeated until it lands below `size`."""
    width = 2 ** ((size - 1).bit_length() // 2)
    height = (size - 1) // width + 1
    while True:
        high, low = divmod(position, width)
        for low_key, high_key in zip(keys[::2], keys[1::2], strict=True):
            low = (low + _mix(high, low_key)) % width
            high = (high + (_mix(low, high_key) * height >> 32)) % height
        position = high * width + low
        if position < size:
            return position
