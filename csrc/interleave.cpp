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

// Four dense columns of four-byte cells, which is most of a table, go four rows at a time.
bool transpose_four([[maybe_unused]] const Matrix* columns, [[maybe_unused]] Index first,
                    [[maybe_unused]] Byte* to, [[maybe_unused]] Index stride) {
#ifdef __SSE2__
  if (!std::all_of(columns, columns + 4,
                   [](const Matrix& one) { return one.width == 4 && one.stride == 4; })) {
    return false;
  }
  const Byte* const from[4] = {columns[0].data, columns[1].data, columns[2].data, columns[3].data};
  for (Index row = 0; row < kTileRows; row += 4) {
    __m128 cells[4];
    for (int i = 0; i < 4; ++i) std::memcpy(&cells[i], from[i] + 4 * (first + row), 16);
    _MM_TRANSPOSE4_PS(cells[0], cells[1], cells[2], cells[3]);
    for (int i = 0; i < 4; ++i) std::memcpy(to + (row + i) * stride, &cells[i], 16);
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
    Byte* to = out.data + first * out.stride;
    for (std::size_t at = 0; at < columns.size(); ++at) {
      const Matrix& column = columns[at];
      if (rows == kTileRows && at + 4 <= columns.size() && transpose_four(&column, first, to, out.stride)) {
        at += 3;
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
