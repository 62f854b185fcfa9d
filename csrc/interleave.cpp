// From columns to rows.
#include <algorithm>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "dispatch.h"
#include "kernels.h"

namespace fastframe {
namespace {

// A tile of this many rows stays in the first-level cache while each column is written into it.
constexpr Index kTileRows = 64;

FF_INLINE void copy_cells(const Byte* from, Index from_stride, Byte* to, Index to_stride, Index rows,
                          std::size_t width) {
  for (Index row = 0; row < rows; ++row) std::memcpy(to + row * to_stride, from + row * from_stride, width);
}

#ifdef __SSE2__
FF_INLINE void transpose(__m128 (&cells)[4]) { _MM_TRANSPOSE4_PS(cells[0], cells[1], cells[2], cells[3]); }

FF_INLINE void transpose(__m128 (&cells)[2]) {
  const __m128 first = _mm_movelh_ps(cells[0], cells[1]);
  cells[1] = _mm_movehl_ps(cells[1], cells[0]);
  cells[0] = first;
}
#endif

// Dense columns of one width, which is most of a table, go in squares of N cells that fill 16 bytes.
template <int N>
bool transpose_tile([[maybe_unused]] const Matrix* columns, [[maybe_unused]] std::size_t count,
                    [[maybe_unused]] Index first, [[maybe_unused]] Byte* to, [[maybe_unused]] Index stride) {
#ifdef __SSE2__
  constexpr Index kWidth = 16 / N;
  const auto is_dense = [](const Matrix& one) { return one.width == kWidth && one.stride == kWidth; };
  if (count < N || !std::all_of(columns, columns + N, is_dense)) return false;
  const Byte* from[N];
  for (int i = 0; i < N; ++i) {
    from[i] = columns[i].data + kWidth * first;
    // There are too many columns for the processor to follow them all.
    for (Index at = 0; at < kTileRows * kWidth; at += 64) FF_PREFETCH(from[i] + kTileRows * kWidth + at);
  }
  for (Index row = 0; row < kTileRows; row += N) {
    __m128 cells[N];
    for (int i = 0; i < N; ++i) std::memcpy(&cells[i], from[i] + kWidth * row, 16);
    transpose(cells);
    for (int i = 0; i < N; ++i) std::memcpy(to + (row + i) * stride, &cells[i], 16);
  }
  return true;
#else
  return false;
#endif
}

}  // namespace

void interleave(const std::vector<Matrix>& columns, const Matrix& out) {
  for (Index first = 0; first < out.count; first += kTileRows) {
    const Index rows = std::min(kTileRows, out.count - first);
    Byte *const tile = out.data + first * out.stride, *to = tile;
    // A tile is written out of order, so the next one is fetched meanwhile, a share for each column.
    const Index next_rows = std::min(kTileRows, out.count - first - rows);
    Index fetched = 0;
    for (std::size_t at = 0; at < columns.size(); ++at) {
      const Matrix& column = columns[at];
      for (; fetched < (to - tile) * next_rows; fetched += 64)
        FF_PREFETCH(tile + rows * out.stride + fetched);
      const auto transposed = column.width == 8 ? transpose_tile<2> : transpose_tile<4>;
      if (rows == kTileRows && transposed(&column, columns.size() - at, first, to, out.stride)) {
        at += column.width == 8 ? 1 : 3;
        to += 16;
        continue;
      }
      const Byte* from = column.data + first * column.stride;
      // A constant width turns each memcpy into one load and one store.
      switch (column.width) {
        case 1:
          copy_cells(from, column.stride, to, out.stride, rows, 1);
          break;
        case 2:
          copy_cells(from, column.stride, to, out.stride, rows, 2);
          break;
        case 4:
          copy_cells(from, column.stride, to, out.stride, rows, 4);
          break;
        case 8:
          copy_cells(from, column.stride, to, out.stride, rows, 8);
          break;
        default:
          copy_cells(from, column.stride, to, out.stride, rows, static_cast<std::size_t>(column.width));
      }
      to += column.width;
    }
  }
}

}  // namespace fastframe
