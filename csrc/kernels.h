// Kernels allocate nothing, check every index that comes from data, and return a status.
// The layout of their arguments is described in fastframe/kernels/contract.py.
#pragma once

#include <cstdint>
#include <vector>

namespace fastframe {

using Byte = std::uint8_t;
using Index = std::int64_t;
using Offset = std::uint32_t;

enum Status : int { kOk, kBadRow, kBadSpan, kBadCode, kBadMove, kFull, kDeclined };

enum Op : Index {
  kCopy,
  kU8To32,
  kU8To64,
  kU16To32,
  kU16To64,
  kI32To64,
  kScale32To32,
  kScale64To32,
  kScale32To64,
  kScale64To64,
  kRemap32,
  kRemap64,
  kOpCount
};

// Bytes that an operation reads and writes for each element.
constexpr Index kReadSize[kOpCount] = {1, 1, 1, 2, 2, 4, 4, 8, 4, 8, 0, 0};
constexpr Index kWriteSize[kOpCount] = {1, 4, 8, 4, 8, 8, 4, 4, 8, 8, 4, 8};

// `count` rows of `width` bytes, `stride` bytes apart.
struct Matrix {
  Byte* data;
  Index count, width, stride;
};

struct Integers {
  const Index* data;
  Index size;
};

struct Move {
  Index op, source, count, out, target, table;
};

struct Unpack {
  Matrix records;
  Integers rows;
  const Move* moves;
  Index move_count;
  Integers table;
  std::vector<Matrix> outs;
};

struct CopySpans {
  Matrix values;
  const Index *starts, *counts, *targets;
  Index span_count;
  Index op;
  std::uint64_t fill;
  Matrix out;
};

// Item `i` is the bytes from `offsets[i]` to `offsets[i + 1]`.
struct Strings {
  Byte* data;
  Index size;
  Index* offsets;
  Index count;
};

struct Slot {
  std::uint64_t hash;
  std::int32_t code;
  std::uint32_t length;
};

enum CellKind : Index { kInteger, kFloat, kText };

struct NumberColumn {
  Index position, kind;
};

struct ParseNumbers {
  const Byte* text;
  Index size, width;
  Byte separator, point;
  const NumberColumn* columns;
  Integers marks;
  Offset* scratch;
  Index scratch_size;
  Matrix values, present;
  Index* gaps;
};

constexpr int kShuffleKeys = 8;

Status unpack(const Unpack& task);
Status copy_spans(const CopySpans& task);
void interleave(const std::vector<Matrix>& columns, const Matrix& out);
Status hash_strings(const Strings& strings, Index* out);
Status number_strings(const Strings& strings, Slot* slots, Index slot_count, const Strings& distinct,
                      Index* found, std::int32_t* codes);
Status parse_numbers(const ParseNumbers& task);
bool is_tidy(const Byte* text, Index size, Byte separator, Byte quote);
void permute(Index size, const std::uint32_t* keys, Index start, Index count, Index* out);

}  // namespace fastframe
