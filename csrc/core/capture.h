// One pass over a flat tensor: its statistics, its distance from another, and a copy.
#pragma once

#include "core/layout.h"

namespace pt {

// Over finite pairs, in double. V is a double or a SIMD vector of them.
template <class V>
struct FiniteMeasures {
  V beyond{}, actual_squares{}, expected_squares{}, error_squares{}, max_error{}, max_relative{};

  PT_INLINE void add_alone(V a) { actual_squares = Lanes<V>::plus_product(actual_squares, a, a); }

  PT_INLINE void add(V a, V e, double rtol, double atol) {
    const V error = magnitude(a - e), size = magnitude(e);
    beyond += error > atol + rtol * size ? Lanes<V>::splat(1) : V{};
    add_alone(a);
    expected_squares = Lanes<V>::plus_product(expected_squares, e, e);
    error_squares = Lanes<V>::plus_product(error_squares, error, error);
    max_error = larger(error, max_error);
    // Dividing is slow, and few elements set a record.
    if (Lanes<V>::any(error > max_relative * size))
      max_relative = larger(error / size, max_relative);
  }
};

// Python reads these as a row of eight doubles. NaN and Inf are left out of the sums.
struct Measures {
  FiniteMeasures<double> finite;
  double nans = 0, infs = 0;

  PT_INLINE void merge(const Measures& other) {
    finite.beyond += other.finite.beyond;
    finite.actual_squares += other.finite.actual_squares;
    finite.expected_squares += other.finite.expected_squares;
    finite.error_squares += other.finite.error_squares;
    finite.max_error = larger(other.finite.max_error, finite.max_error);
    finite.max_relative = larger(other.finite.max_relative, finite.max_relative);
    nans += other.nans;
    infs += other.infs;
  }
};

// Real operands of adjacent elements. All the addresses are of one device.
struct Capture {
  const char* data[2];
  DType dtype[2];
  int64_t count;
  double rtol, atol;
  char* copy;  // Where the bytes of `actual` go, or null.
  Measures* result;

  PT_INLINE bool paired() const { return dtype[kExpected] != k_zero; }

  PT_INLINE void add(Measures& measures, double a, double e) const {
    constexpr double kInf = kInfinity<double>;
    if (magnitude(a) < kInf && magnitude(e) < kInf) {
      return paired() ? measures.finite.add(a, e, rtol, atol) : measures.finite.add_alone(a);
    }
    measures.nans += a != a;
    measures.infs += magnitude(a) == kInf;
    if (!paired() || a == e || (a != a && e != e)) return;
    measures.finite.beyond += 1;
    measures.finite.max_error = measures.finite.max_relative = kInf;
  }

  PT_INLINE double load(int operand, int64_t i) const {
    const Number value = load_number(dtype[operand], data[operand] + i * item_size(dtype[operand]));
    return value.real + value.rest;
  }
};

}  // namespace pt
