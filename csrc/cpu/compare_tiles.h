// Walks the tiles of one comparison block by block, giving each the cheapest pass that settles it.
#pragma once

#include <cstdlib>
#include <initializer_list>

#include "cpu/kernels.h"
#include "cpu/passes.h"
#include "cpu/runs.h"

namespace pt {
namespace {

constexpr int kPageBytes = 4096;

template <class W>
struct Passes {
  decltype(&pt::screen<W, kNative<W>, kNative<W>>) screen = nullptr;
  decltype(&pt::measure<W, kNative<W>, kNative<W>, true>) count = nullptr, measure = nullptr;

  template <DType kA, DType kE>
  static Passes of() {
    return {&pt::screen<W, kA, kE>, &pt::measure<W, kA, kE, false>, &pt::measure<W, kA, kE, true>};
  }
};

// The passes that read both dtypes in place, or none. Other dtypes are widened a block at a time.
template <class W>
Passes<W> direct_passes(DType actual, DType expected) {
  const auto loadable = [](DType dtype) {
    if (std::is_same_v<W, double>) return dtype == k_float64;
    return dtype == k_float32 || dtype == k_float16 || dtype == k_bfloat16;
  };
  Passes<W> passes;
  with_dtype(actual, [&](auto a) {
    if constexpr (loadable(decltype(a)::value)) {
      with_dtype(expected, [&](auto e) {
        if constexpr (loadable(decltype(e)::value) || decltype(e)::value == k_zero) {
          passes = Passes<W>::template of<decltype(a)::value, decltype(e)::value>();
        }
      });
    }
  });
  return passes;
}

template <class W>
class TileWalker {
 public:
  TileWalker(const CpuPlan<W>& plan, Summary<W>& summary)
      : layout_(plan.comparison.layout),
        tiling_(plan.tiling),
        rule_(plan.rule),
        row_axis_(layout_.axes[tiling_.row_axis]),
        column_axis_(layout_.axes[tiling_.column_axis]),
        direct_(direct_passes<W>(layout_.dtype[kActual], layout_.dtype[kExpected])),
        same_bits_pass_(plan.comparison.same_bits_pass()),
        summary_(summary) {
    for (int k = 0; k < kOperands; ++k) {
      size_[k] = item_size(layout_.dtype[k]);
      ahead_[k] = prefetch_distance(k);
    }
  }
  TileWalker(const TileWalker&) = delete;
  ~TileWalker() {
    for (char* buffer : transposed_) std::free(buffer);
  }

  void visit(int64_t tile_number) {
    const Tile tile = locate_tile(layout_, tiling_, tile_number);
    StridedTile views[kOperands];
    for (int k = 0; k < kOperands; ++k) views[k] = by_rows(k, tile);

    for (int row = 0; row < tile.rows; ++row) {
      for (int column = 0; column < tile.columns; column += kBlock) {
        Block block;
        block.count = smaller(kBlock, tile.columns - column);
        block.index = {
            tile.index + row * row_axis_.index_stride + column * column_axis_.index_stride,
            column_axis_.index_stride};
        for (int k = 0; k < kOperands; ++k) {
          const StridedTile& view = views[k];
          const char* start = view.start + row * view.row_stride + column * view.column_stride;
          block.run[k] = as_run(start, view.column_stride, size_[k], block.count, gathered_[k]);
        }
        compare(block);
      }
    }
  }

 private:
  struct Block {
    const char* run[kOperands];
    int count;
    BlockIndex index;
  };

  // A block starts with the pass that the one before it needed.
  enum class Effort { screen, count, measure, careful };

  // The operand's part of the tile, transposed into a buffer if it runs down the rows.
  StridedTile by_rows(int k, const Tile& tile) {
    const StridedTile view = {tile.data[k], row_axis_.stride[k], column_axis_.stride[k], tile.rows,
                              tile.columns};
    if (view.row_stride == 0 || view.row_stride >= view.column_stride) return view;
    // An odd number of cache lines keeps the rows out of each other's cache sets.
    const int64_t columns = smaller(column_axis_.size, int64_t{1} << tiling_.column_shift);
    const int64_t pitch = (ceil_div(columns * size_[k], kCacheLine) | 1) * kCacheLine;
    if (!transposed_[k]) {
      const int64_t rows = smaller(row_axis_.size, int64_t{1} << tiling_.row_shift);
      transposed_[k] = static_cast<char*>(std::aligned_alloc(kCacheLine, rows * pitch));
      if (!transposed_[k]) return view;
    }
    with_item_size(size_[k], [&](auto size) { transpose_tile<size>(view, transposed_[k], pitch); });
    return {transposed_[k], pitch, size_[k], tile.rows, tile.columns};
  }

  // Short rows that lie apart end before the hardware has begun to prefetch them. On long ones it
  // does best alone.
  int64_t prefetch_distance(int k) const {
    const int64_t row_bytes =
        smaller(column_axis_.size, int64_t{1} << tiling_.column_shift) * size_[k];
    if (!size_[k] || column_axis_.stride[k] != size_[k]) return 0;
    const bool apart = row_bytes <= kPageBytes && row_axis_.stride[k] > row_bytes;
    return apart ? ceil_div(kPageBytes, row_bytes) * row_axis_.stride[k] : 0;
  }

  void compare(Block block) {
    if (direct_.screen) {
      const int whole = block.count - block.count % kLanes<W>;
      const Run a = {block.run[kActual], ahead_[kActual]};
      const Run e = {block.run[kExpected], ahead_[kExpected]};
      if (whole && settle(direct_, block, a, e, whole)) {
        if (whole == block.count) return;
        for (int k = 0; k < kOperands; ++k) block.run[k] += whole * size_[k];
        block.count -= whole;
        block.index.first = block.index[whole];
      }
    } else if (same_bits_pass_ &&
               !std::memcmp(block.run[kActual], block.run[kExpected], block.count * size_[0])) {
      return;
    }
    if (rule_.complex || !compare_widened(block)) compare_one_by_one(block);
  }

  // Tries the fast passes. Failures count only where no mask is left to apply.
  bool settle(const Passes<W>& passes, const Block& block, Run a, Run e, int count) {
    if (effort_ == Effort::screen && passes.screen(rule_, a, e, count)) return true;
    if (effort_ == Effort::careful || rule_.max_ulps) return false;
    if (block.run[kMask] && size_[kMask] && std::memchr(block.run[kMask], 0, block.count)) {
      return false;
    }
    Failures<W> failures;
    const bool counted = effort_ == Effort::count &&
                         passes.count(rule_, a, e, count, errors_, failures) &&
                         !may_set_record(failures, block);
    if (!counted && !passes.measure(rule_, a, e, count, errors_, failures)) {
      effort_ = Effort::careful;
      return false;
    }
    record(failures, block, count, false);
    return true;
  }

  bool compare_widened(Block block) {
    if (!widen(layout_.dtype[kActual], block.run[kActual], block.count, a_) ||
        !widen(layout_.dtype[kExpected], block.run[kExpected], block.count, e_)) {
      return false;
    }
    if (size_[kMask]) {
      for (int i = 0; i < block.count; ++i) {
        const bool selected = block.run[kMask][i];
        a_[i] = selected ? a_[i] : 0;
        e_[i] = selected ? e_[i] : 0;
      }
      block.run[kMask] = nullptr;
    }
    const int padded = static_cast<int>(ceil_div(block.count, kLanes<W>)) * kLanes<W>;
    if (settle(Passes<W>::template of<kNative<W>, kNative<W>>(), block,
               {reinterpret_cast<const char*>(a_)}, {reinterpret_cast<const char*>(e_)}, padded)) {
      return true;
    }
    Failures<W> failures;
    const bool needed_care =
        measure_carefully(rule_, a_, e_, padded, block.index, errors_, failures, summary_);
    record(failures, block, padded, needed_care || rule_.max_ulps);
    return true;
  }

  // For complex numbers, and integers that a double cannot hold.
  void compare_one_by_one(const Block& block) {
    if constexpr (std::is_same_v<W, double>) {
      constexpr int kBatch = 128;
      Number a[kBatch], e[kBatch];
      for (int start = 0; start < block.count; start += kBatch) {
        const int count = smaller(kBatch, block.count - start);
        for (int k : {kActual, kExpected}) {
          load_numbers(layout_.dtype[k], block.run[k] + start * size_[k], count, k ? e : a);
        }
        for (int i = 0; i < count; ++i) {
          if (rule_.surely_close(a[i], e[i])) continue;
          if (size_[kMask] && !block.run[kMask][start + i]) continue;
          summary_.add(judge(rule_, a[i], e[i]), block.index[start + i]);
        }
      }
    }
  }

  bool may_join_worst(const Failures<W>& failures, const Block& block) const {
    return Ranked<W>{failures.largest_error, block.index[0]}.worse_than(summary_.worst.last());
  }

  // No element needs a larger rtol than its relative error.
  bool may_set_record(const Failures<W>& failures, const Block& block) const {
    return may_join_worst(failures, block) ||
           failures.excess.relative > summary_.tally.excess.rtol_needed;
  }

  void record(const Failures<W>& failures, const Block& block, int measured, bool needed_care) {
    if (needed_care) {
      effort_ = Effort::careful;
    } else if (failures.count <= 1) {  // One stray failure says little about the next block.
      effort_ = Effort::screen;
    } else {
      effort_ = may_set_record(failures, block) ? Effort::measure : Effort::count;
    }
    if (!failures.count) return;
    const int64_t first = block.index[0], last = block.index[smaller(measured, block.count) - 1];
    summary_.tally.add_beyond(failures.count, first, last, failures.excess);
    if (may_join_worst(failures, block))
      offer_worst(errors_, measured, block.index, summary_.worst);
  }

  const Layout& layout_;
  const Tiling& tiling_;
  const Rule<W>& rule_;
  const Axis& row_axis_;
  const Axis& column_axis_;
  const Passes<W> direct_;
  const bool same_bits_pass_;
  Summary<W>& summary_;
  int size_[kOperands];
  int64_t ahead_[kOperands];
  Effort effort_ = Effort::screen;
  char* transposed_[kOperands] = {};
  alignas(kCacheLine) W a_[kBlock], e_[kBlock], errors_[kBlock];
  alignas(kCacheLine) char gathered_[kOperands][kBlock * 2 * sizeof(W)];
};

template <class W>
void compare_tiles(const CpuPlan<W>& plan, TileQueue& queue, Summary<W>& summary) {
  TileWalker<W> walker(plan, summary);
  for (int64_t first; (first = queue.take()) < plan.tiling.tiles;) {
    const int64_t end = smaller(first + queue.batch, plan.tiling.tiles);
    for (int64_t tile = first; tile < end; ++tile) walker.visit(tile);
  }
}

}  // namespace
}  // namespace pt
