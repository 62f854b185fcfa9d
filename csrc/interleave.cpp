// From columns to rows.
#include <algorithm>
#include <cstring>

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

}  // namespace

void interleave(const std::vector<Matrix>& columns, const Matrix& out) {
  for (Index first = 0; first < out.count; first += kTileRows) {
    const Index rows = std::min(kTileRows, out.count - first);
    Byte* to = out.data + first * out.stride;
    for (const Matrix& column : columns) {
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
