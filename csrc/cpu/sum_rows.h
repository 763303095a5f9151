// The agreement sums of one row, or of one segment of it.
#pragma once

#include "core/agreement.h"
#include "cpu/runs.h"

namespace pt {
namespace {

// Vector sums over real values, a run at a time.
class RowLanes {
 public:
  // `count` is a multiple of the lanes of T.
  template <class T>
  void add(const T* a_run, const T* e_run, int count, int64_t first_column) {
    const auto summed = [&](auto with_infinities) {
      ErrorSums<Doubles> sums = sums_;
      for (int i = 0; i < count; i += kLanes<double>) {
        Doubles a = load_doubles(a_run + i), e = load_doubles(e_run + i);
        if (with_infinities) drop_equal_infinities(a, e);
        sums.add(a, e);
      }
      return sums;
    };
    const ErrorSums<Doubles> quick = summed(std::false_type{});
    sums_ = all_lanes<double>(quick.error == quick.error) ? quick : summed(std::true_type{});
    offer_peak(a_run, count, first_column, actual_peak_);
    offer_peak(e_run, count, first_column, expected_peak_);
  }

  RowSums total() const {
    const auto sum = [](Doubles x) {
      return fold_lanes<double>(&x, [](auto low, auto high) { return low + high; });
    };
    return {{largest_lane<double>(sums_.max_error), sum(sums_.error), sum(sums_.squared_error),
             sum(sums_.actual_squares), sum(sums_.expected_squares), sum(sums_.dot)},
            actual_peak_,
            expected_peak_};
  }

 private:
  // Few runs of a long row hold a new peak, so its column is looked for only then.
  template <class T>
  static void offer_peak(const T* run, int count, int64_t first_column, Peak& peak) {
    const auto at = [&](int i) { return read<Vector<T>>(reinterpret_cast<const char*>(run + i)); };
    Vector<T> peaks = Lanes<Vector<T>>::splat(-kInfinity<T>);
    for (int i = 0; i < count; i += kLanes<T>) peaks = larger(at(i), peaks);
    const T largest = largest_lane<T>(peaks);
    if (largest <= peak.value) return;
    int i = 0;
    while (!lane_bits(at(i) == largest)) i += kLanes<T>;
    i += __builtin_ctz(lane_bits(at(i) == largest));
    peak = {largest, static_cast<double>(first_column + i)};
  }

  ErrorSums<Doubles> sums_;
  Peak actual_peak_, expected_peak_;
};

// Sums the whole vectors from `column` on, and leaves it at the first column after them.
template <class T>
RowSums sum_vectors(const Rows& rows, const char* const* starts, int64_t& column, int64_t end) {
  constexpr int kRun = 512;
  RowLanes lanes;
  alignas(kCacheLine) T widened[2][kRun];
  alignas(kCacheLine) char gathered[kRun * sizeof(double)];
  while (end - column >= kLanes<T>) {
    const int count =
        static_cast<int>(smaller<int64_t>(kRun, end - column)) / kLanes<T> * kLanes<T>;
    for (int k = kActual; k <= kExpected; ++k) {
      const DType dtype = rows.layout.dtype[k];
      const int64_t stride = rows.layout.axes[0].stride[k];
      const int size = item_size(dtype);
      const char* run = as_run(starts[k] + column * stride, stride, size, count, gathered);
      // The loads come in bursts between the sums, and the hardware does not run ahead of those.
      if (stride == size && column + 3 * kRun <= end) prefetch(run + 2 * kRun * size, kRun * size);
      widen(dtype, run, count, widened[k]);
    }
    lanes.add(widened[kActual], widened[kExpected], count, column);
    column += count;
  }
  return lanes.total();
}

RowSums sum_row(const Rows& rows, int64_t row, int64_t column, int64_t end) {
  const char* starts[] = {rows.start(kActual, row), rows.start(kExpected, row)};
  RowSums sums;
  if (!rows.complex() && end - column >= kLanes<float>) {
    const auto sum = rows.layout.narrow() ? sum_vectors<float> : sum_vectors<double>;
    sums = sum(rows, starts, column, end);
  }
  for (; column < end; ++column) rows.add(sums, starts[kActual], starts[kExpected], column);
  return sums;
}

}  // namespace
}  // namespace pt
