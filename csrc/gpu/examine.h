// The kernels that follow the screen: one summarises the suspect stretches of each slice, and one
// merges the slices of each job.
#pragma once

#include "gpu/batch.h"

namespace pt::gpu {

template <class W>
PT_INLINE int64_t index_in_tile(const Job<W>& job, const Tile& tile, int row, int column) {
  return tile.index + row * job.layout.axes[job.tiling.row_axis].index_stride +
         column * job.layout.axes[job.tiling.column_axis].index_stride;
}

template <class W>
PT_INLINE const char* address_in_tile(const Job<W>& job, const Tile& tile, int k, int row,
                                      int column) {
  return tile.data[k] + row * job.layout.axes[job.tiling.row_axis].stride[k] +
         column * job.layout.axes[job.tiling.column_axis].stride[k];
}

template <class W>
PT_INLINE bool is_selected(const Job<W>& job, const Tile& tile, int row, int column) {
  return !job.layout.data[kMask] || *address_in_tile(job, tile, kMask, row, column);
}

// Takes any element of any dtype.
template <class W>
PT_INLINE void examine_element(const Job<W>& job, const Tile& tile, int row, int column,
                               Summary<W>& summary) {
  const auto load = [&](int k) {
    return load_element<W>(job.layout.dtype[k], address_in_tile(job, tile, k, row, column));
  };
  const auto a = load(kActual), e = load(kExpected);
  if (job.rule.surely_close(a, e) || !is_selected(job, tile, row, column)) return;
  summary.add(judge(job.rule, a, e), index_in_tile(job, tile, row, column));
}

// Gives the group's summary to its first thread.
template <class Group, class W>
PT_INLINE void merge_summaries(const Group& group, const Summary<W>& own, Summary<W>& merged) {
  const Tally<W> tally = merge_group(group, own.tally);
  if (group.thread() == 0) merged = {tally, {}};
  const int count = static_cast<int>(smaller<int64_t>(tally.beyond, kWorstCount));
  for (int place = 0, taken = 0; place < count; ++place) {
    const Ranked<W> candidate = own.worst.items[taken];
    const Ranked<W> worst = merge_group(group, candidate);
    taken += candidate.error > 0 && candidate.index == worst.index;
    if (group.thread() == 0) merged.worst.items[place] = worst;
  }
}

// One thread's pass over the tiles of a slice. Elements that surely fail are counted in registers;
// the others that do not pass are noted in a word of bits, and then taken one by one.
template <class W>
class Examiner {
 public:
  PT_INLINE Examiner(const Job<W>& job, int thread, Summary<W>& summary)
      : job_(job), thread_(thread), summary_(summary) {}

  template <class Group>
  PT_INLINE void examine(const Group& group, int64_t tile_number) {
    const TileView view(job_, tile_number);
    const Tile& tile = view.tile;
    doubtful_ = count_ = 0;
    int per_load = 1, first_column = 0;
    with_common_pair<W>(job_.layout.dtype[kActual], job_.layout.dtype[kExpected], [&](auto types) {
      using Types = decltype(types);
      if (job_.packed) {
        per_load = Types::kPerPack;
        measure<Types, Types::kPerPack, 2>(view);
      } else {
        measure<Types, 1, 8>(view);
      }
      first_column = tile.columns - tile.columns % per_load;
    });
    if (count_) {
      const int64_t last = index_in_tile(job_, tile, tile.rows - 1, tile.columns - 1);
      summary_.tally.add_beyond(count_, tile.index, last, excess_);
    }

    // Then what those loops left in doubt, and the columns that they did not reach.
    const int width = tile.columns - first_column;
    for (int next = thread_; doubtful_ || next < tile.rows * width;) {
      int row, column;
      if (doubtful_) {
        const int bit = bit_length(doubtful_) - 1;
        const int at = (bit / per_load * kGroupSize + thread_) * per_load + bit % per_load;
        doubtful_ ^= 1u << bit;
        row = view.row(at), column = view.column(at);
      } else {
        row = next / width, column = first_column + next % width;
        next += kGroupSize;
      }
      examine_element(job_, tile, row, column, summary_);
    }
    raise_floor(group);
  }

 private:
  static_assert(kTileElements / kGroupSize <= 32, "one bit per element of a thread");

  template <class Types, int kPerLoad, int kLoads>
  PT_INLINE void measure(const TileView& view) {
    using Loaded = Round<W, Types, kPerLoad, kLoads>;
    const Rule<W>& rule = job_.rule;
    const bool masked = job_.layout.data[kMask], has_ulps = rule.max_ulps;
    // An element that could join the worst is left in doubt too, which keeps the list out of here.
    const Ranked<W> last = summary_.worst.last();
    const W floor = larger(floor_, last.error);
    const bool ties_lose = floor == last.error && view.tile.index > last.index;
    for (int start = 0; start < view.end(); start += Loaded::kElements) {
      const Loaded round(view, start, thread_);
      uint32_t doubtful = 0;
      PT_UNROLL
      for (int i = 0; i < kLoads * kPerLoad; ++i) {
        const W a = round.a[i / kPerLoad][i % kPerLoad], e = round.e[i / kPerLoad][i % kPerLoad];
        if (rule.surely_close(a, e) || (has_ulps && rule.surely_within_steps(a, e))) continue;
        if (masked) {
          const int at = Loaded::position(start, thread_, i / kPerLoad) + i % kPerLoad;
          if (!is_selected(job_, view.tile, view.row(at), view.column(at))) continue;
        }
        const W error = magnitude(a - e), scale = magnitude(e);
        if ((error < floor || (error == floor && ties_lose)) && rule.surely_beyond(error, scale) &&
            (!has_ulps || rule.surely_beyond_ulps(a, e))) {
          ++count_;
          excess_.include(excess_of(rule, error, scale));
        } else {
          doubtful |= 1u << i;
        }
      }
      doubtful_ |= doubtful << (start >> kGroupShift);
    }
  }

  // Each of kWorstCount runs of lanes holds an element as bad as its worst, so nothing milder than
  // the mildest of those can be among the worst.
  template <class Group>
  PT_INLINE void raise_floor(const Group& group) {
    floor_ = summary_.worst.items[0].error;
    for (int mask = 1; mask < group.subgroup_size(); mask *= 2) {
      const W other = shuffle_xor(group, floor_, mask);
      const bool same_run = mask * kWorstCount < group.subgroup_size();
      floor_ = same_run ? larger(other, floor_) : smaller(other, floor_);
    }
  }

  const Job<W>& job_;
  const int thread_;
  Summary<W>& summary_;
  uint32_t doubtful_ = 0;
  int count_ = 0;
  Excess<W> excess_ = {0, 0, 0};
  W floor_ = 0;
};

template <class W>
struct Examine {
  static constexpr int kGroupsPerUnit = 2;
  Batch<W> batch;

  template <class Group>
  PT_INLINE void operator()(const Group& group) const {
    const uint64_t suspect = batch.suspect[group.index()];
    if (!suspect) return;
    const int job_number = batch.job_of(group.index());
    const Job<W>& job = batch.jobs[job_number];
    Summary<W> summary;
    Examiner<W> examiner(job, group.thread(), summary);
    int64_t tile = group.index() - job.first_slice;
    for (int64_t step = 0; tile < job.tiling.tiles; tile += job.slices, ++step) {
      if (suspect >> (step >> job.stretch_shift) & 1) examiner.examine(group, tile);
    }
    merge_summaries(group, summary, batch.summary_of(job_number, group.index()));
  }
};

template <class W>
struct MergeSlices {
  static constexpr int kGroupsPerUnit = 1;
  Batch<W> batch;

  template <class Group>
  PT_INLINE void operator()(const Group& group) const {
    const Job<W>& job = batch.jobs[group.index()];
    Summary<W> summary;
    for (int i = group.thread(); i < job.slices; i += kGroupSize) {
      const int slice = job.first_slice + i;
      if (batch.suspect[slice]) summary.merge(batch.summary_of(group.index(), slice));
    }
    merge_summaries(group, summary, batch.results[group.index()]);
  }
};

}  // namespace pt::gpu
