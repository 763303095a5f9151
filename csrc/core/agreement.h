// The agreement statistics, summed in double. Rows are the vectors along the last dimension.
#pragma once

#include "core/layout.h"

namespace pt {

// The largest value so far and the first column that holds it.
struct Peak {
  double value = -kInfinity<double>, column = 0;

  PT_INLINE void offer(double candidate, double at) {
    if (candidate > value) *this = {candidate, at};
  }
  PT_INLINE void merge(const Peak& other) {
    if (other.value > value || (other.value == value && other.column < column)) *this = other;
  }
};

// Logits that both sides mask with -inf agree, and must not turn the sums into NaN.
template <class V>
PT_INLINE void drop_equal_infinities(V& a, V& e) {
  const auto dropped = (a == e) & (magnitude(a) == kInfinity<double>);
  a = dropped ? V{} : a;
  e = dropped ? V{} : e;
}

// V is a double or a SIMD vector of them.
template <class V>
struct ErrorSums {
  V max_error{}, error{}, squared_error{}, actual_squares{}, expected_squares{}, dot{};

  PT_INLINE void add(V a, V e) {
    add_error(magnitude(a - e));
    add_products(a, e);
  }
  PT_INLINE void add_error(V size) {
    max_error = larger(size, max_error);
    error += size;
    squared_error = Lanes<V>::plus_product(squared_error, size, size);
  }
  PT_INLINE void add_products(V a, V e) {
    actual_squares = Lanes<V>::plus_product(actual_squares, a, a);
    expected_squares = Lanes<V>::plus_product(expected_squares, e, e);
    dot = Lanes<V>::plus_product(dot, a, e);
  }
  PT_INLINE void merge(const ErrorSums& other) {
    max_error = larger(other.max_error, max_error);
    error += other.error;
    squared_error += other.squared_error;
    actual_squares += other.actual_squares;
    expected_squares += other.expected_squares;
    dot += other.dot;
  }
};

struct RowSums {
  ErrorSums<double> sums;
  Peak actual_peak, expected_peak;

  PT_INLINE void add(double a, double e, double column) {
    actual_peak.offer(a, column);
    expected_peak.offer(e, column);
    drop_equal_infinities(a, e);
    sums.add(a, e);
  }

  // Complex values count as two coordinates, and peak by modulus.
  PT_INLINE void add_complex(Number a, Number e, double column) {
    a.real += a.rest;
    e.real += e.rest;
    actual_peak.offer(modulus(a.real, a.imag), column);
    expected_peak.offer(modulus(e.real, e.imag), column);
    drop_equal_infinities(a.real, e.real);
    drop_equal_infinities(a.imag, e.imag);
    sums.add_error(modulus(a.real - e.real, a.imag - e.imag));
    sums.add_products(a.real, e.real);
    sums.add_products(a.imag, e.imag);
  }

  PT_INLINE void merge(const RowSums& other) {
    sums.merge(other.sums);
    actual_peak.merge(other.actual_peak);
    expected_peak.merge(other.expected_peak);
  }
};

struct Agreement {
  double max_error = 0, error = 0, squared_error = 0, expected_squares = 0, cosines = 0;
  int64_t top1_matches = 0;
  int64_t extreme_rows = 0;  // Rows whose squares may have left the range of a double.

  PT_INLINE void add_row(const RowSums& row) {
    const ErrorSums<double>& sums = row.sums;
    const double a = sums.actual_squares, e = sums.expected_squares;
    const bool has_nan = sums.error != sums.error;
    const double norms = a == e ? a : square_root(a) * square_root(e);
    const double cosine = norms == 0 ? a == e : smaller(1.0, larger(-1.0, sums.dot / norms));
    const auto extreme = [](double squares) { return !(squares > 0x1p-900 && squares < 0x1p900); };
    merge({sums.max_error, sums.error, sums.squared_error, e, cosine,
           !has_nan && row.actual_peak.column == row.expected_peak.column,
           extreme(a) || extreme(e)});
  }

  PT_INLINE void merge(const Agreement& other) {
    max_error = larger(other.max_error, max_error);
    error += other.error;
    squared_error += other.squared_error;
    expected_squares += other.expected_squares;
    cosines += other.cosines;
    top1_matches += other.top1_matches;
    extreme_rows += other.extreme_rows;
  }
};

// Rows of a layout whose first axis runs along them. A few long rows are cut into segments, so
// that there is work for every thread.
struct Rows {
  Layout layout;
  int64_t count, width;
  int64_t segments, segment_width;

  PT_INLINE const char* start(int operand, int64_t row) const {
    const char* address = layout.data[operand];
    for (int i = 1; i < layout.rank; ++i) {
      const Axis& axis = layout.axes[i];
      const int64_t outer = row < axis.size ? 0 : row / axis.size;
      address += (row - outer * axis.size) * axis.stride[operand];
      row = outer;
    }
    return address;
  }

  PT_INLINE bool complex() const {
    return is_complex(layout.dtype[kActual]) || is_complex(layout.dtype[kExpected]);
  }

  PT_INLINE void add(RowSums& sums, const char* a_row, const char* e_row, int64_t column) const {
    const int64_t* stride = layout.axes[0].stride;
    const Number a = load_number(layout.dtype[kActual], a_row + column * stride[kActual]);
    const Number e = load_number(layout.dtype[kExpected], e_row + column * stride[kExpected]);
    if (complex()) {
      sums.add_complex(a, e, static_cast<double>(column));
    } else {
      sums.add(a.real + a.rest, e.real + e.rest, static_cast<double>(column));
    }
  }
};

// Cuts rows into at most `pieces` segments in all, each a multiple of `granule` wide.
static inline Rows plan_rows(Layout layout, int64_t pieces, int64_t granule) {
  if (layout.rank == 0) layout.axes[layout.rank++] = {1, {0, 0, 0}, 0};
  merge_axes(layout, 1);
  const int64_t width = layout.axes[0].size, count = layout.numel() / width;
  const int64_t wanted = larger<int64_t>(pieces / count, 1);
  const int64_t segment_width = ceil_div(ceil_div(width, wanted), granule) * granule;
  return {layout, count, width, ceil_div(width, segment_width), segment_width};
}

// `segments` holds those of the first row, then those of the second, and so on.
static inline Agreement join_segments(const Rows& rows, const RowSums* segments) {
  Agreement total;
  for (int64_t row = 0; row < rows.count; ++row) {
    RowSums sums;
    for (int64_t i = 0; i < rows.segments; ++i) sums.merge(*segments++);
    total.add_row(sums);
  }
  return total;
}

}  // namespace pt
