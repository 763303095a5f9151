// The agreement sums of one row, or of one segment of it.
#pragma once

#include "core/agreement.h"
#include "cpu/runs.h"

namespace pt {
namespace {

RowSums<double> join_lanes(const RowSums<Doubles>& lanes) {
  RowSums<double> sums;
  for (int i = 0; i < kLanes<double>; ++i) {
    sums.merge({lanes.max_error[i],
                lanes.error[i],
                lanes.squared_error[i],
                lanes.actual_squares[i],
                lanes.expected_squares[i],
                lanes.dot[i],
                {lanes.actual_peak.value[i], lanes.actual_peak.column[i]},
                {lanes.expected_peak.value[i], lanes.expected_peak.column[i]}});
  }
  return sums;
}

RowSums<double> sum_row(const Rows& rows, int64_t row, int64_t column, int64_t end) {
  constexpr int kRun = 256, kStep = kLanes<double>;
  const char* starts[] = {rows.start(kActual, row), rows.start(kExpected, row)};
  RowSums<double> sums;
  if (!rows.complex() && end - column >= 2 * kStep) {
    RowSums<Doubles> lanes;
    Doubles columns;
    for (int i = 0; i < kStep; ++i) columns[i] = static_cast<double>(column + i);
    alignas(kCacheLine) double values[2][kRun];
    alignas(kCacheLine) char gathered[kRun * sizeof(double)];
    while (end - column >= kStep) {
      const int count = static_cast<int>(smaller<int64_t>(kRun, end - column)) / kStep * kStep;
      for (int k = kActual; k <= kExpected; ++k) {
        const DType dtype = rows.layout.dtype[k];
        const int64_t stride = rows.layout.axes[0].stride[k];
        const int size = item_size(dtype);
        const char* run = as_run(starts[k] + column * stride, stride, size, count, gathered);
        if (stride == size && column + 3 * kRun <= end)
          prefetch(run + 2 * kRun * size, kRun * size);
        widen(dtype, run, count, values[k]);
      }
      for (int i = 0; i < count; i += kStep, columns += kStep) {
        lanes.add(load_vector<double, k_float64>(reinterpret_cast<char*>(values[kActual]), i),
                  load_vector<double, k_float64>(reinterpret_cast<char*>(values[kExpected]), i),
                  columns);
      }
      column += count;
    }
    sums = join_lanes(lanes);
  }
  for (; column < end; ++column) rows.add(sums, starts[kActual], starts[kExpected], column);
  return sums;
}

}  // namespace
}  // namespace pt
