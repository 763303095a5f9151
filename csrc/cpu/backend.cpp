#include "cpu/backend.h"

#include <atomic>
#include <mutex>

#include "cpu/threads.h"

namespace pt {
namespace {

// Less than this is done before a second thread has woken.
constexpr int64_t kParallelElements = 1 << 16;

// A transposed tile of 256 KB stays in the second-level cache beside the other operand's rows.
constexpr int kTileBytesShift = 18;

template <class W>
struct Job {
  size_t position;
  CpuPlan<W> plan;
  TileQueue queue;
  Summary<W> summary;
};

template <class W>
Job<W> plan_job(size_t position, Comparison comparison, int threads) {
  Layout& layout = comparison.layout;
  const int size = larger(item_size(layout.dtype[kActual]), item_size(layout.dtype[kExpected]));
  const Tiling tiling = plan_tiles(layout, kTileBytesShift + 1 - bit_length(size));
  const auto rule =
      make_rule<W>(comparison.tolerance, layout.dtype[kActual], layout.dtype[kExpected]);
  const TileQueue queue = {0, 1 + smaller<int64_t>(tiling.tiles / (16 * threads), 7)};
  return {position, {comparison, tiling, rule}, queue, {}};
}

// Every thread goes through all the jobs and helps with whatever tiles are left of each.
template <class W>
void work_through(std::vector<Job<W>>& jobs, std::mutex& mutex,
                  void (*compare)(const CpuPlan<W>&, TileQueue&, Summary<W>&)) {
  for (Job<W>& job : jobs) {
    if (__atomic_load_n(&job.queue.next, __ATOMIC_RELAXED) >= job.plan.tiling.tiles) continue;
    Summary<W> found;
    compare(job.plan, job.queue, found);
    if (found.tally.clean()) continue;
    const std::lock_guard lock(mutex);
    job.summary.merge(found);
  }
}

template <class Work>
void share_out(int64_t pieces, int threads, Work work) {
  std::atomic<int64_t> next = 0;
  run_on_threads(pieces > 1 ? threads : 1, [&] {
    for (int64_t piece; (piece = next++) < pieces;) work(piece);
  });
}

}  // namespace

std::vector<Summary<double>> CpuBackend::compare(const std::vector<Comparison>& comparisons) const {
  std::vector<Job<float>> narrow;
  std::vector<Job<double>> wide;
  int64_t elements = 0;
  for (size_t i = 0; i < comparisons.size(); ++i) {
    elements += smaller(comparisons[i].layout.numel(), kParallelElements);
    if (comparisons[i].layout.narrow()) {
      narrow.push_back(plan_job<float>(i, comparisons[i], threads));
    } else {
      wide.push_back(plan_job<double>(i, comparisons[i], threads));
    }
  }
  std::mutex mutex;
  run_on_threads(elements < kParallelElements ? 1 : threads, [&] {
    work_through(narrow, mutex, kernels.compare_narrow);
    work_through(wide, mutex, kernels.compare_wide);
  });
  std::vector<Summary<double>> summaries(comparisons.size());
  for (const auto& job : narrow) summaries[job.position] = reported(job.summary);
  for (const auto& job : wide) summaries[job.position] = reported(job.summary);
  return summaries;
}

// The pieces depend on the shape alone and are summed in order, so threads do not change the sums.
Agreement CpuBackend::agreement(const Layout& layout) const {
  const int64_t most_pieces = smaller<int64_t>(ceil_div(layout.numel(), kParallelElements), 1024);
  const Rows rows = plan_rows(layout, most_pieces, 1024);
  const bool segmented = rows.segments > 1;
  const int64_t rows_per_piece = ceil_div(rows.count, most_pieces);
  const int64_t pieces =
      segmented ? rows.count * rows.segments : ceil_div(rows.count, rows_per_piece);
  std::vector<RowSums> segments(segmented ? pieces : 0);
  std::vector<Agreement> totals(segmented ? 0 : pieces);

  share_out(pieces, threads, [&](int64_t piece) {
    if (segmented) {
      const int64_t column = piece % rows.segments * rows.segment_width;
      const int64_t end = smaller(column + rows.segment_width, rows.width);
      segments[piece] = kernels.sum_row(rows, piece / rows.segments, column, end);
      return;
    }
    Agreement total;
    const int64_t end = smaller((piece + 1) * rows_per_piece, rows.count);
    for (int64_t row = piece * rows_per_piece; row < end; ++row) {
      total.add_row(kernels.sum_row(rows, row, 0, rows.width));
    }
    totals[piece] = total;
  });
  if (segmented) return join_segments(rows, segments.data());
  Agreement total;
  for (const Agreement& part : totals) total.merge(part);
  return total;
}

void CpuBackend::capture(const Capture& job) const {
  const int64_t size = larger(kParallelElements, ceil_div(job.count, 1024));
  std::vector<Measures> parts(ceil_div(job.count, size));
  share_out(parts.size(), threads, [&](int64_t piece) {
    parts[piece] = kernels.capture(job, piece * size, smaller((piece + 1) * size, job.count));
  });
  *job.result = {};
  for (const Measures& part : parts) job.result->merge(part);
}

void CpuBackend::bootstrap(const Bootstrap& job) const {
  share_out(job.resamples, threads, [&](int64_t resample) {
    job.sums[resample] = kernels.sum_resample(job, static_cast<uint32_t>(resample));
  });
}

}  // namespace pt
