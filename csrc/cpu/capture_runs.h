// The capture of one piece, a run at a time, so that the copy reads from the first-level cache.
#pragma once

#include "core/capture.h"
#include "cpu/runs.h"

namespace pt {
namespace {

Measures total_of(const FiniteMeasures<Doubles>& lanes) {
  Measures total;
  for (int i = 0; i < kLanes<double>; ++i) {
    total.merge({{lanes.beyond[i], lanes.actual_squares[i], lanes.expected_squares[i],
                  lanes.error_squares[i], lanes.max_error[i], lanes.max_relative[i]}});
  }
  return total;
}

template <class T>
Measures capture_as(const Capture& job, int64_t start, int64_t end) {
  constexpr int kRun = 512;
  alignas(kCacheLine) T widened[2][kRun];
  FiniteMeasures<Doubles> lanes;
  Measures careful;
  for (; start < end; start += kRun) {
    const int count = static_cast<int>(smaller<int64_t>(kRun, end - start));
    for (int k = kActual; k <= (job.paired() ? kExpected : kActual); ++k) {
      const int size = item_size(job.dtype[k]);
      const char* run = job.data[k] + start * size;
      if (start + 3 * kRun <= end) prefetch(run + 2 * kRun * size, kRun * size);
      widen(job.dtype[k], run, count, widened[k]);
      if (k == kActual && job.copy) memcpy(job.copy + start * size, run, count * size);
    }
    FiniteMeasures<Doubles> quick = lanes;
    const double rtol = job.rtol, atol = job.atol;
    if (job.paired()) {
      for (int i = 0; i < count; i += kLanes<double>) {
        quick.add(load_doubles(widened[kActual] + i), load_doubles(widened[kExpected] + i), rtol,
                  atol);
      }
    } else {
      for (int i = 0; i < count; i += kLanes<double>) quick.add_alone(load_doubles(widened[0] + i));
    }
    if (all_lanes<double>(quick.actual_squares + quick.expected_squares < kInfinity<double>)) {
      lanes = quick;
      continue;
    }
    for (int i = 0; i < count; ++i) {
      job.add(careful, widened[kActual][i], job.paired() ? widened[kExpected][i] : 0);
    }
  }
  careful.merge(total_of(lanes));
  return careful;
}

Measures capture_piece(const Capture& job, int64_t start, int64_t end) {
  const bool narrow = is_narrow(job.dtype[kActual]) && is_narrow(job.dtype[kExpected]);
  return narrow ? capture_as<float>(job, start, end) : capture_as<double>(job, start, end);
}

}  // namespace
}  // namespace pt
