// Strided operands of one shape, and the tiles in which they are walked.
#pragma once

#include "core/rule.h"

namespace pt {

constexpr int kMaxRank = 8;

enum Operand { kActual, kExpected, kMask, kOperands };

struct Axis {
  int64_t size;
  int64_t stride[kOperands];  // In bytes.
  int64_t index_stride;       // In the row-major index of the tensor as the user sees it.
};

struct Layout {
  const char* data[kOperands];  // Null where there is no mask, and for the `zero` dtype.
  DType dtype[kOperands];
  int rank;
  Axis axes[kMaxRank];  // Innermost first.

  PT_INLINE bool narrow() const { return is_narrow(dtype[kActual]) && is_narrow(dtype[kExpected]); }

  PT_INLINE int64_t numel() const {
    int64_t count = 1;
    for (int i = 0; i < rank; ++i) count *= axes[i].size;
    return count;
  }
};

struct Comparison {
  Layout layout;
  Tolerance tolerance;

  // Whether elements with the same bits are sure to pass.
  PT_INLINE bool same_bits_pass() const {
    const DType dtype = layout.dtype[kActual];
    return dtype == layout.dtype[kExpected] && (tolerance.equal_nan || is_integer(dtype));
  }
};

// A tile has up to 2^row_shift rows of 2^column_shift elements.
struct Tiling {
  int column_axis, row_axis;
  int column_shift, row_shift;
  int64_t tiles;

  PT_INLINE int shift(int axis) const {
    return axis == column_axis ? column_shift : axis == row_axis ? row_shift : 0;
  }
};

struct Tile {
  const char* data[kOperands];
  int64_t index;
  int rows, columns;
};

PT_INLINE Tile locate_tile(const Layout& layout, const Tiling& tiling, int64_t number) {
  Tile tile = {{layout.data[0], layout.data[1], layout.data[2]}, 0, 1, 1};
  for (int i = 0; i < layout.rank; ++i) {
    const Axis& axis = layout.axes[i];
    const int shift = tiling.shift(i);
    const int64_t count = ((axis.size - 1) >> shift) + 1;
    const int64_t outer = number < count ? 0 : number / count;  // GPUs divide slowly.
    const int64_t start = (number - outer * count) << shift;
    number = outer;
    for (int k = 0; k < kOperands; ++k) tile.data[k] += start * axis.stride[k];
    tile.index += start * axis.index_stride;
    const int extent = static_cast<int>(smaller(axis.size - start, int64_t{1} << shift));
    if (i == tiling.column_axis) tile.columns = extent;
    if (i == tiling.row_axis) tile.rows = extent;
  }
  return tile;
}

// Drops axes of size 1 and joins neighbours that every operand walks as one, from `first` outwards.
void merge_axes(Layout& layout, int first);

// Reorders and merges the axes for the fastest walk, and cuts them into tiles of at most
// 2^tile_shift elements. The layout holds at least one element.
Tiling plan_tiles(Layout& layout, int tile_shift);

}  // namespace pt
