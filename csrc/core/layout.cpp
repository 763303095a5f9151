#include "core/layout.h"

#include <utility>

namespace pt {
namespace {

// Along a shorter axis, the work per row would outweigh the work per element.
constexpr int64_t kShortAxis = 16;

bool continues(const Axis& inner, const Axis& outer) {
  for (int k = 0; k < kOperands; ++k) {
    if (outer.stride[k] != inner.stride[k] * inner.size) return false;
  }
  return outer.index_stride == inner.index_stride * inner.size;
}

// An axis that an operand is broadcast along says nothing about that operand's order in memory.
int64_t memory_order(const Axis& axis, int operand) {
  const int64_t own = axis.stride[operand];
  return own ? own : axis.stride[operand == kActual ? kExpected : kActual];
}

void sort_axes(Layout& layout) {
  Axis* axes = layout.axes;
  for (int i = 1; i < layout.rank; ++i) {
    for (int j = i; j && memory_order(axes[j], kActual) < memory_order(axes[j - 1], kActual); --j) {
      std::swap(axes[j], axes[j - 1]);
    }
  }
}

// The operand's innermost long axis, failing that its longest.
int best_axis(const Layout& layout, int operand, int excluded) {
  const auto rank_of = [&](int i) {
    const Axis& axis = layout.axes[i];
    return std::pair(-smaller(axis.size, kShortAxis), memory_order(axis, operand));
  };
  int best = -1;
  for (int i = 0; i < layout.rank; ++i) {
    if (i != excluded && (best < 0 || rank_of(i) < rank_of(best))) best = i;
  }
  return best;
}

int covering_shift(int64_t size) { return bit_length(static_cast<uint64_t>(size - 1)); }

}  // namespace

void merge_axes(Layout& layout, int first) {
  int kept = first;
  for (int i = first; i < layout.rank; ++i) {
    const Axis axis = layout.axes[i];
    if (axis.size == 1) continue;
    if (kept > first && continues(layout.axes[kept - 1], axis)) {
      layout.axes[kept - 1].size *= axis.size;
    } else {
      layout.axes[kept++] = axis;
    }
  }
  layout.rank = kept;
}

Tiling plan_tiles(Layout& layout, int tile_shift) {
  merge_axes(layout, 0);
  sort_axes(layout);
  while (layout.rank < 2) layout.axes[layout.rank++] = {1, {0, 0, 0}, 0};

  Tiling tiling{};
  tiling.column_axis = best_axis(layout, kActual, -1);
  tiling.row_axis = best_axis(layout, kExpected, tiling.column_axis);
  const Axis& column = layout.axes[tiling.column_axis];
  const Axis& row = layout.axes[tiling.row_axis];

  // Where an operand runs down the rows, a square tile uses all of each cache line that it loads.
  const auto runs_down = [&](int k) { return row.stride[k] && row.stride[k] < column.stride[k]; };
  const bool crossed = runs_down(kActual) || runs_down(kExpected);
  const int reserved = crossed ? smaller(covering_shift(row.size), tile_shift / 2) : 0;
  tiling.column_shift = smaller(covering_shift(column.size), tile_shift - reserved);
  tiling.row_shift = tile_shift - tiling.column_shift;

  tiling.tiles = 1;
  for (int i = 0; i < layout.rank; ++i) {
    tiling.tiles *= ceil_div(layout.axes[i].size, int64_t{1} << tiling.shift(i));
  }
  return tiling;
}

}  // namespace pt
