// From the store to a batch: fixed-width records, and spans of ragged values.
#include <algorithm>
#include <cstring>
#include <type_traits>

#include "bytes.h"
#include "dispatch.h"
#include "kernels.h"

namespace fastframe {
namespace {

constexpr Index kCacheLine = 64;
// Past this many bytes of one row, the processor's own prefetcher has caught on.
constexpr Index kPrefetchBytes = 1024;

FF_INLINE void prefetch(const Byte* from, Index bytes) {
  bytes = std::min(bytes, kPrefetchBytes);
  for (Index at = 0; at < bytes; at += kCacheLine) FF_PREFETCH_ONCE(from + at);
  if (bytes > 0) FF_PREFETCH_ONCE(from + bytes - 1);
}

template <class From, class To>
struct Widen {
  static constexpr Index kChunk = 32 / sizeof(To);

  template <Index N>
  FF_INLINE void chunk(const Byte* __restrict from, Byte* __restrict to, Index at) const {
    if constexpr (std::is_same_v<From, To>) {
      std::memcpy(to + at, from + at, N);
    } else {
#if defined(__GNUC__)
      // Compilers do not vectorise so short a loop by themselves.
      typedef From Narrow __attribute__((vector_size(N * sizeof(From))));
      typedef To Wide __attribute__((vector_size(N * sizeof(To))));
      Narrow narrow;
      std::memcpy(&narrow, from + at * Index{sizeof(From)}, sizeof narrow);
      const Wide wide = __builtin_convertvector(narrow, Wide);
      std::memcpy(to + at * Index{sizeof(To)}, &wide, sizeof wide);
#else
      for (Index i = at; i < at + N; ++i) store<To>(to, i, load<From>(from, i));
#endif
    }
  }
};

template <class From, class To>
struct Scale {
  static constexpr Index kChunk = 4;
  const Index *shift, *factor, *fill;

  Scale(const Index* table, Index count) : shift(table), factor(table + count), fill(table + 2 * count) {}

  template <Index N>
  FF_INLINE void chunk(const Byte* __restrict from, Byte* __restrict to, Index at) const {
#if defined(__GNUC__)
    typedef From In __attribute__((vector_size(N * sizeof(From))));
    typedef double Exact __attribute__((vector_size(N * sizeof(double))));
    typedef To Out __attribute__((vector_size(N * sizeof(To))));
    In in;
    Exact shifts, factors, fills;
    std::memcpy(&in, from + at * Index{sizeof(From)}, sizeof in);
    std::memcpy(&shifts, shift + at, sizeof shifts);
    std::memcpy(&factors, factor + at, sizeof factors);
    std::memcpy(&fills, fill + at, sizeof fills);
    const Exact value = __builtin_convertvector(in, Exact);
    const Out out = __builtin_convertvector(value == value ? (value - shifts) * factors : fills, Out);
    std::memcpy(to + at * Index{sizeof(To)}, &out, sizeof out);
#else
    for (Index i = at; i < at + N; ++i) {
      const double value = load<From>(from, i);
      const double scaled = (value - load<double>(shift, i)) * load<double>(factor, i);
      store(to, i, static_cast<To>(value == value ? scaled : load<double>(fill, i)));
    }
#endif
  }
};

// Converts `count >= N` elements in chunks of N. The last chunk overlaps the one before it, which is
// cheaper than a loop over the remainder.
template <Index N, class Convert>
FF_INLINE void in_chunks(const Convert& convert, const Byte* from, Byte* to, Index count) {
  for (Index at = 0; at + N < count; at += N) convert.template chunk<N>(from, to, at);
  convert.template chunk<N>(from, to, count - N);
}

// Calls `body` with the largest chunk size, a power of two up to N, that fits in `count >= 1`.
template <Index N, class Body>
FF_INLINE void with_chunk_size(Index count, const Body& body) {
  if constexpr (N > 1) {
    if (count < N) return with_chunk_size<N / 2>(count, body);
  }
  body(std::integral_constant<Index, N>{});
}

template <class Body>
FF_INLINE bool with_widening(Index op, const Body& body) {
  switch (op) {
    case kCopy:
      return body(Widen<Byte, Byte>{}), true;
    case kU8To32:
      return body(Widen<std::uint8_t, std::int32_t>{}), true;
    case kU8To64:
      return body(Widen<std::uint8_t, std::int64_t>{}), true;
    case kU16To32:
      return body(Widen<std::uint16_t, std::int32_t>{}), true;
    case kU16To64:
      return body(Widen<std::uint16_t, std::int64_t>{}), true;
    case kI32To64:
      return body(Widen<std::int32_t, std::int64_t>{}), true;
    default:
      return false;
  }
}

template <class Word>
FF_INLINE bool remap(const Integers& table, const Move& move, Byte* to, Index stride, Index rows) {
  // Column by column, so that the loads of one table overlap.
  for (Index column = 0; column < move.count; ++column) {
    const Index base = table.data[move.table + 2 * column], size = table.data[move.table + 2 * column + 1];
    if (!within(base, size, table.size)) return false;
    for (Index row = 0; row < rows; ++row) {
      const Index code = load<Word>(to + row * stride, column);
      if (code < 0 || code >= size) return false;
      store(to + row * stride, column, static_cast<Word>(table.data[base + code]));
    }
  }
  return true;
}

bool is_valid(const Unpack& task, const Move& move) {
  if (move.op < 0 || move.op >= kOpCount || !within(move.out, 1, static_cast<Index>(task.outs.size()))) {
    return false;
  }
  const Matrix& out = task.outs[static_cast<std::size_t>(move.out)];
  const Index table_words = move.op >= kRemap32 ? 2 : move.op >= kScale32To32 ? 3 : 0;
  return move.count > 0 && move.count <= out.width && out.count == task.rows.size &&
         within(move.source, move.count * kReadSize[move.op], task.records.width) &&
         within(move.target, move.count * kWriteSize[move.op], out.width) &&
         within(move.table, move.count * table_words, task.table.size);
}

// Rows go in blocks, and each move runs over a whole block, so that its loop is specialised once per
// block. The first move of a block prefetches one later record for each that it reads.
FF_INLINE Status unpack_blocks(const Unpack& task) {
  const Matrix records = task.records;
  const Index* const rows = task.rows.data;
  constexpr Index kBlock = 8, kAhead = 16;
  for (Index first = 0; first < task.rows.size; first += kBlock) {
    const Index last = std::min(first + kBlock, task.rows.size);
    for (Index m = 0; m < task.move_count; ++m) {
      const Move move = task.moves[m];
      const Matrix out = task.outs[static_cast<std::size_t>(move.out)];
      Byte* const to = out.data + move.target;
      const Index prefetch_until = m == 0 ? task.rows.size - kAhead : 0;
      const auto run = [&](auto convert) FF_INLINE_LAMBDA {
        with_chunk_size<decltype(convert)::kChunk>(move.count, [&](auto chunk) FF_INLINE_LAMBDA {
          for (Index i = first; i < last; ++i) {
            if (i < prefetch_until) prefetch(records.data + rows[i + kAhead] * records.stride, records.width);
            const Byte* from = records.data + rows[i] * records.stride + move.source;
            in_chunks<decltype(chunk)::value>(convert, from, to + i * out.stride, move.count);
          }
        });
      };
      if (with_widening(move.op, run)) continue;
      const Index* const table = task.table.data + move.table;
      Byte* const codes = to + first * out.stride;
      switch (move.op) {
        case kScale32To32:
          run(Scale<float, float>(table, move.count));
          break;
        case kScale64To32:
          run(Scale<double, float>(table, move.count));
          break;
        case kScale32To64:
          run(Scale<float, double>(table, move.count));
          break;
        case kScale64To64:
          run(Scale<double, double>(table, move.count));
          break;
        case kRemap32:
          if (!remap<std::int32_t>(task.table, move, codes, out.stride, last - first)) return kBadCode;
          break;
        default:
          if (!remap<std::int64_t>(task.table, move, codes, out.stride, last - first)) return kBadCode;
      }
    }
  }
  return kOk;
}

// `pattern` is one element repeated to fill eight bytes, and `bytes` is a whole number of elements.
FF_INLINE void fill(Byte* to, Index bytes, std::uint64_t pattern) {
  const Index words = bytes / 8;
  for (Index i = 0; i < words; ++i) store(to, i, pattern);
  if (bytes % 8) std::memcpy(to + 8 * words, &pattern, static_cast<std::size_t>(bytes % 8));
}

template <class Convert>
FF_INLINE void copy_checked_spans(const CopySpans& task, const Convert& convert) {
  constexpr Index kAhead = 8;
  const Matrix values = task.values, out = task.out;
  const Index elements = values.width / kReadSize[task.op];
  Index filled = 0;
  for (Index i = 0; i < task.span_count; ++i) {
    if (i + kAhead < task.span_count) {
      prefetch(values.data + task.starts[i + kAhead] * values.width, task.counts[i + kAhead] * values.width);
    }
    fill(out.data + filled * out.width, (task.targets[i] - filled) * out.width, task.fill);
    filled = task.targets[i] + task.counts[i];
    const Byte* from = values.data + task.starts[i] * values.width;
    Byte* to = out.data + task.targets[i] * out.width;
    const Index count = task.counts[i] * elements;
    if (count == 0) continue;
    with_chunk_size<Convert::kChunk>(count, [&](auto chunk) FF_INLINE_LAMBDA {
      in_chunks<decltype(chunk)::value>(convert, from, to, count);
    });
  }
  fill(out.data + filled * out.width, (out.count - filled) * out.width, task.fill);
}

}  // namespace

Status unpack(const Unpack& task) {
  for (Index m = 0; m < task.move_count; ++m) {
    if (!is_valid(task, task.moves[m])) return kBadMove;
  }
  for (Index i = 0; i < task.rows.size; ++i) {
    if (task.rows.data[i] < 0 || task.rows.data[i] >= task.records.count) return kBadRow;
  }
  return with_best_instructions([&]() FF_INLINE_LAMBDA { return unpack_blocks(task); });
}

Status copy_spans(const CopySpans& task) {
  if (task.op < 0 || task.op > kI32To64 || task.values.width % kReadSize[task.op] != 0 ||
      task.values.width / kReadSize[task.op] * kWriteSize[task.op] != task.out.width) {
    return kBadMove;
  }
  Index filled = 0;
  for (Index i = 0; i < task.span_count; ++i) {
    if (task.targets[i] < filled || !within(task.starts[i], task.counts[i], task.values.count) ||
        !within(task.targets[i], task.counts[i], task.out.count)) {
      return kBadSpan;
    }
    filled = task.targets[i] + task.counts[i];
  }
  return with_best_instructions([&]() FF_INLINE_LAMBDA {
    with_widening(task.op, [&](auto convert) FF_INLINE_LAMBDA { copy_checked_spans(task, convert); });
    return kOk;
  });
}

}  // namespace fastframe
