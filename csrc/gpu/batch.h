// How a batch of comparisons is laid out for the device.
//
// A job's tiles are dealt out in turn to its slices, and one work-group takes one slice. A slice's
// tiles fall into at most 64 stretches, so that one word records which need a closer look.
#pragma once

#include "core/layout.h"
#include "core/summary.h"
#include "gpu/packs.h"
#include "gpu/work_group.h"

namespace pt::gpu {

constexpr int kTileShift = 13;
constexpr int kTileElements = 1 << kTileShift;

template <class W>
struct Job {
  Layout layout;
  Tiling tiling;
  Rule<W> rule;
  int first_slice, slices;
  int stretch_shift;
  bool packed;   // Each row of a tile is adjacent elements that start on a pack's boundary.
  bool crossed;  // So are the rows of `actual`, and the columns of `expected`.
  bool same_bits_pass;
};

template <class W>
struct Batch {
  const Job<W>* jobs;
  int count;
  uint64_t* suspect;     // Per slice, a bit for each stretch that the screen could not pass.
  Summary<W>* results;   // Per job. Until the merge, that of its first slice.
  Summary<W>* partials;  // Per further slice.

  PT_INLINE int job_of(int slice) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (jobs[middle].first_slice <= slice ? low : high) = middle;
    }
    return low;
  }

  PT_INLINE Summary<W>& summary_of(int job, int slice) const {
    return slice == jobs[job].first_slice ? results[job] : partials[slice - job - 1];
  }
};

// What the loops over one tile need of its job, read once so that it stays in registers.
struct TileView {
  Tile tile;
  int column_shift;
  int64_t row_stride[2], column_stride[2];

  template <class W>
  PT_INLINE TileView(const Job<W>& job, int64_t number)
      : tile(locate_tile(job.layout, job.tiling, number)), column_shift(job.tiling.column_shift) {
    PT_UNROLL
    for (int k = kActual; k <= kExpected; ++k) {
      row_stride[k] = job.layout.axes[job.tiling.row_axis].stride[k];
      column_stride[k] = job.layout.axes[job.tiling.column_axis].stride[k];
    }
  }

  PT_INLINE int row(int position) const { return position >> column_shift; }
  PT_INLINE int column(int position) const { return position & ((1 << column_shift) - 1); }
  PT_INLINE int end() const { return ((tile.rows - 1) << column_shift) + tile.columns; }
  PT_INLINE bool holds(int position, int count) const {
    return row(position) < tile.rows && column(position) + count <= tile.columns;
  }
  PT_INLINE const char* address(int k, int position, int64_t stride) const {
    return tile.data[k] + row(position) * row_stride[k] + column(position) * stride;
  }
};

// One thread's share of a round of coalesced loads, all issued before any is used. What lies
// outside the tile reads as zero on both sides, and so passes.
template <class W, class Types, int kPerLoad, int kLoads>
struct Round {
  static constexpr int kElements = kGroupSize * kPerLoad * kLoads;
  Elements<W, Types::kActualType, kPerLoad> a[kLoads] = {};
  Elements<W, Types::kExpectedType, kPerLoad> e[kLoads] = {};

  static PT_INLINE int position(int start, int thread, int load) {
    return start + (load * kGroupSize + thread) * kPerLoad;
  }

  PT_INLINE Round(const TileView& view, int start, int thread) {
    const int64_t a_stride = kPerLoad > 1 ? a->kSize : view.column_stride[kActual];
    const int64_t e_stride = kPerLoad > 1 ? e->kSize : view.column_stride[kExpected];
    PT_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const int at = position(start, thread, load);
      if (!view.holds(at, kPerLoad)) continue;
      a[load].load(view.address(kActual, at, a_stride));
      e[load].load(view.address(kExpected, at, e_stride));
    }
  }
};

}  // namespace pt::gpu
