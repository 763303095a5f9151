// The host side of a GPU back end: plans the launches, over a Device that a launcher supplies.
//
//   int units() const;                                      multiprocessors
//   int subgroup_size() const;
//   void upload(void* to, const void* from, size_t bytes);  `from` lives until the next download
//   void launch(int groups, const Kernel& kernel);
//   void download(void* to, const void* from, size_t bytes);  waits for all of the above
#pragma once

#include <vector>

#include "gpu/capture.h"
#include "gpu/examine.h"
#include "gpu/resample.h"
#include "gpu/screen.h"
#include "gpu/sum_rows.h"

namespace pt::gpu {

constexpr int kMaxJobs = 1024;    // Per read-back.
constexpr int kMaxGroups = 1024;  // Per launch, beyond one for each job.

// The device memory that the caller lends. Narrow jobs use the start of each place of a wide one.
struct Scratch {
  Summary<double> results[kMaxJobs], partials[kMaxGroups];
  Job<double> jobs[kMaxJobs];
  uint64_t suspect[kMaxJobs + kMaxGroups];
};
static_assert(sizeof(Scratch) < 1'000'000);
static_assert(sizeof(Scratch) >= kMaxGroups * sizeof(RowSums));

// Whether operand k has adjacent elements along `axis`, in runs that start on a pack's boundary.
inline bool packs_along(const Layout& layout, const Tiling& tiling, int k, int axis) {
  auto offsets = reinterpret_cast<std::uintptr_t>(layout.data[k]);
  for (int i = 0; i < layout.rank; ++i) {
    if (i != axis) offsets |= layout.axes[i].stride[k];
  }
  return layout.axes[axis].stride[k] == item_size(layout.dtype[k]) && offsets % kPackBytes == 0 &&
         1 << tiling.shift(axis) >= kPackBytes;
}

// The jobs of one working precision within a batch.
template <class W>
struct JobList {
  std::vector<Job<W>> jobs;
  std::vector<size_t> positions;

  void add(size_t position, const Comparison& comparison) {
    Job<W> job{};
    job.layout = comparison.layout;
    job.tiling = plan_tiles(job.layout, kTileShift);
    job.rule =
        make_rule<W>(comparison.tolerance, job.layout.dtype[kActual], job.layout.dtype[kExpected]);
    if (packs_along(job.layout, job.tiling, kActual, job.tiling.column_axis)) {
      job.packed = packs_along(job.layout, job.tiling, kExpected, job.tiling.column_axis);
      job.crossed = packs_along(job.layout, job.tiling, kExpected, job.tiling.row_axis) &&
                    job.tiling.row_shift >= kMinCrossedRowShift && !job.packed;
    }
    job.same_bits_pass = comparison.same_bits_pass();
    jobs.push_back(job);
    positions.push_back(position);
  }

  // Gives each job one slice, and shares out the rest of `groups` by size. Returns their number.
  int deal_slices(int groups) {
    int64_t tiles = 0;
    for (const Job<W>& job : jobs) tiles += job.tiling.tiles;
    const int64_t per_slice = ceil_div(tiles, groups);
    int dealt = 0;
    for (Job<W>& job : jobs) {
      job.first_slice = dealt;
      job.slices = static_cast<int>(ceil_div(job.tiling.tiles, per_slice));
      job.stretch_shift = larger(bit_length(per_slice - 1) - 6, 0);
      dealt += job.slices;
    }
    return dealt;
  }

  size_t result_bytes() const { return jobs.size() * sizeof(Summary<W>); }

  void collect(const char* results, std::vector<Summary<double>>& summaries) const {
    for (size_t i = 0; i < positions.size(); ++i) {
      summaries[positions[i]] = reported(read<Summary<W>>(results + i * sizeof(Summary<W>)));
    }
  }
};

template <class Device>
class Backend {
 public:
  Backend(Device device, std::uintptr_t scratch)
      : device_(device), scratch_(reinterpret_cast<Scratch*>(scratch)) {}

  std::vector<Summary<double>> compare(const std::vector<Comparison>& comparisons) {
    std::vector<Summary<double>> summaries(comparisons.size());
    for (size_t next = 0; next < comparisons.size();) {
      JobList<float> narrow;
      JobList<double> wide;
      for (const size_t end = smaller(next + kMaxJobs, comparisons.size()); next < end; ++next) {
        if (comparisons[next].layout.narrow()) {
          narrow.add(next, comparisons[next]);
        } else {
          wide.add(next, comparisons[next]);
        }
      }
      // The stream runs in order, so the second list reuses all of the scratch but the results.
      char* on_device = reinterpret_cast<char*>(scratch_->results);
      enqueue(narrow, on_device);
      enqueue(wide, on_device + narrow.result_bytes());
      std::vector<char> results(narrow.result_bytes() + wide.result_bytes());
      device_.download(results.data(), on_device, results.size());
      narrow.collect(results.data(), summaries);
      wide.collect(results.data() + narrow.result_bytes(), summaries);
    }
    return summaries;
  }

  Agreement agreement(const Layout& layout) {
    constexpr int kPerThread = 32;
    const int most_groups = full_grid(SumRows::kGroupsPerUnit), lanes = device_.subgroup_size();
    const Rows rows = plan_rows(layout, most_groups, kGroupSize * kPerThread);
    const bool few_long_rows =
        rows.width >= kGroupSize * kPerThread && rows.count < 4 * most_groups * kGroupSize / lanes;
    const int team = few_long_rows
                         ? kGroupSize
                         : smaller(1 << bit_length(smaller<int64_t>(rows.width / 16, 64)), lanes);
    const int64_t pieces = rows.count * rows.segments;
    const int groups =
        static_cast<int>(smaller<int64_t>(ceil_div(pieces, kGroupSize / team), most_groups));
    device_.launch(groups, SumRows{rows, groups, team, reinterpret_cast<RowSums*>(scratch_),
                                   reinterpret_cast<Agreement*>(scratch_)});
    if (rows.segments > 1) return join_segments(rows, fetch<RowSums>(pieces).data());
    Agreement total;
    for (const Agreement& part : fetch<Agreement>(groups)) total.merge(part);
    return total;
  }

  void capture(const Capture& job) {
    constexpr int kPerThread = 16;
    const int groups = static_cast<int>(smaller<int64_t>(
        ceil_div(job.count, kGroupSize * kPerThread), full_grid(CapturePieces::kGroupsPerUnit)));
    auto* partials = groups > 1 ? reinterpret_cast<Measures*>(scratch_) : job.result;
    device_.launch(groups, CapturePieces{job, groups, partials});
    if (groups > 1) device_.launch(1, MergeMeasures{partials, groups, job.result});
  }

  void bootstrap(const Bootstrap& job) {
    const int groups = static_cast<int>(smaller<int64_t>(job.resamples, 1 << 16));
    device_.launch(groups, Resample{job, groups});
  }

 private:
  // As many whole waves as the scratch has room for, up to two.
  int full_grid(int groups_per_unit) const {
    const int wave = smaller(device_.units() * groups_per_unit, kMaxGroups);
    return wave * smaller(kMaxGroups / wave, 2);
  }

  template <class W>
  void enqueue(JobList<W>& list, char* results) {
    if (list.jobs.empty()) return;
    const int slices = list.deal_slices(full_grid(Screen<W>::kGroupsPerUnit));
    const Batch<W> batch = {reinterpret_cast<const Job<W>*>(scratch_->jobs),
                            static_cast<int>(list.jobs.size()), scratch_->suspect,
                            reinterpret_cast<Summary<W>*>(results),
                            reinterpret_cast<Summary<W>*>(scratch_->partials)};
    device_.upload(scratch_->jobs, list.jobs.data(), list.jobs.size() * sizeof(Job<W>));
    device_.launch(slices, Screen<W>{batch});
    device_.launch(slices, Examine<W>{batch});
    device_.launch(batch.count, MergeSlices<W>{batch});
  }

  template <class T>
  std::vector<T> fetch(int64_t count) {
    std::vector<T> items(count);
    device_.download(items.data(), scratch_, count * sizeof(T));
    return items;
  }

  Device device_;
  Scratch* scratch_;
};

}  // namespace pt::gpu
