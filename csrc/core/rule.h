// The closeness rule, shared by every back end.
//
// Screens in the working precision W settle nearly every element. They err only towards doubt,
// and `judge` decides what they leave. The screens take scalars or SIMD vectors alike.
#pragma once

#include <limits>

#include "core/exact.h"

namespace pt {

struct Tolerance {
  double rtol, atol;
  uint64_t max_ulps;
  bool equal_nan;
};

template <class W>
struct Rule {
  W rtol_low, atol_low;    // Under the true values by more than a screen can round.
  W rtol_high, atol_high;  // Over them by as much.
  W atol_floor;            // The largest W that is at most atol.
  W ulps_low, ulps_high;   // max_ulps as a share of a binade.
  W smallest_normal;       // Of the grid: spacing is constant below it.
  Dyadic rtol, atol;
  uint64_t max_ulps;
  FloatGrid grid;
  bool equal_nan, complex;

  // What the relative tolerance leaves of an error for the absolute one to cover.
  template <class V>
  PT_INLINE V uncovered(V error, V scale) const {
    return Lanes<V>::plus_product(error, Lanes<V>::splat(-rtol_low), scale);
  }

  // Strict, here and in `above_bound`, because a product that underflows may round either way.
  template <class V>
  PT_INLINE auto below_bound(V error, V scale) const {
    return uncovered(error, scale) < atol_low;
  }

  // Leaves max_ulps aside, and is wrong for an error that is infinite.
  template <class V>
  PT_INLINE auto above_bound(V error, V scale) const {
    return Lanes<V>::plus_product(error, Lanes<V>::splat(-rtol_high), scale) > atol_high;
  }

  template <class V>
  PT_INLINE auto surely_close(V a, V e) const {
    return below_bound(magnitude(a - e), magnitude(e)) | (a == e);
  }

  // Bounds the error's modulus from above and the expected one from below.
  PT_INLINE bool surely_close(const Number& a, const Number& e) const {
    const double real = magnitude((a.real - e.real) + (a.rest - e.rest));
    const double error = real + magnitude(a.imag - e.imag);
    return error == 0 || below_bound(error, larger(magnitude(e.real + e.rest), magnitude(e.imag)));
  }

  template <class V>
  PT_INLINE auto surely_beyond(V error, V scale) const {
    return above_bound(error, scale) & (error < kInfinity<W>);
  }

  // The allowances that W holds exactly, atol and ULPs, where errors right on the bound are common.
  template <class V>
  PT_INLINE auto surely_within_steps(V a, V e) const {
    const V zero = Lanes<V>::splat(0), difference = a - e, error = magnitude(difference);
    const V nearest_zero = (a > zero) == (e > zero) ? smaller(magnitude(a), magnitude(e)) : zero;
    const V bound = larger(ulps_low * grid_binade(nearest_zero), Lanes<V>::splat(atol_floor));
    const auto unrounded = (a - difference == e) & (e + difference == a);
    return (error < bound) | ((error == bound) & unrounded);
  }

  template <class V>
  PT_INLINE auto surely_beyond_ulps(V a, V e) const {
    return magnitude(a - e) > ulps_high * grid_binade(larger(magnitude(a), magnitude(e)));
  }

  template <class V>
  PT_INLINE V grid_binade(V size) const {
    return larger(Lanes<V>::binade(size), Lanes<V>::splat(smallest_normal));
  }
};

// How far a failing element is off. The last two, raised by kMargin, bound from above the atol
// that would pass it under the present rtol, and the reverse.
template <class V>
struct Excess {
  V relative, atol_needed, rtol_needed;

  PT_INLINE void include(const Excess& other) {
    relative = larger(other.relative, relative);
    atol_needed = larger(other.atol_needed, atol_needed);
    rtol_needed = larger(other.rtol_needed, rtol_needed);
  }
};

// An error of 0 gives nothing positive, so that passing lanes need no mask.
template <class W, class V>
PT_INLINE Excess<V> excess_of(const Rule<W>& rule, V error, V scale) {
  return {error / scale, rule.uncovered(error, scale), (error - rule.atol_low) / scale};
}

enum class Verdict { close, beyond, nan, inf, undecided };

template <class W>
struct Judgement {
  Verdict verdict;
  W error;  // Of an element that is beyond tolerance, like `excess`.
  Excess<W> excess;
};

template <class W>
PT_INLINE Judgement<W> verdict_only(Verdict verdict) {
  return {verdict, 0, {0, 0, 0}};
}

// The arguments are `unit` times too small: a difference that overflows is taken at a quarter.
template <class W>
PT_INLINE Judgement<W> beyond_by(const Rule<W>& rule, W error, W scale, W unit) {
  return {
      Verdict::beyond,
      error * unit,
      {error / scale, rule.uncovered(error, scale) * unit, (error - rule.atol_low / unit) / scale}};
}

template <class W>
PT_INLINE Judgement<W> judge_nan(const Rule<W>& rule, bool both) {
  return verdict_only<W>(both && rule.equal_nan ? Verdict::close : Verdict::nan);
}

template <class W>
PT_INLINE bool exactly_close(const Rule<W>& rule, Dyadic a, Dyadic e, bool a_is_larger) {
  return (rule.max_ulps && ulps_apart(a, e, rule.grid) <= rule.max_ulps) ||
         within_tolerance(a, e, a_is_larger ? 1 : -1, rule.rtol, rule.atol);
}

template <class W>
PT_INLINE Judgement<W> judge_real(const Rule<W>& rule, W a, W e) {
  if (a != a || e != e) return judge_nan(rule, a != a && e != e);
  if (rule.surely_close(a, e)) return verdict_only<W>(Verdict::close);
  const W error = magnitude(a - e), scale = magnitude(e);
  if (larger(magnitude(a), scale) == kInfinity<W>) return verdict_only<W>(Verdict::inf);
  const bool surely_fails = rule.surely_beyond(error, scale) && rule.surely_beyond_ulps(a, e);
  if (!surely_fails &&
      (rule.surely_within_steps(a, e) || exactly_close(rule, to_dyadic(a), to_dyadic(e), a > e))) {
    return verdict_only<W>(Verdict::close);
  }
  if (error == kInfinity<W>) return beyond_by<W>(rule, magnitude(a / 4 - e / 4), scale / 4, 4);
  return beyond_by<W>(rule, error, scale, 1);
}

PT_INLINE double modulus(double x, double y) {
  const double size = larger(magnitude(x), magnitude(y));
  const double unit = size > 0x1p500 ? 0x1p600 : size < 0x1p-500 ? 0x1p-600 : 1;
  x /= unit;
  y /= unit;
  return square_root(x * x + y * y) * unit;
}

// A modulus is irrational in general. One too near the bound for double arithmetic is left
// undecided, and the caller settles it with rationals.
PT_INLINE Judgement<double> judge_complex(const Rule<double>& rule, Number a, Number e) {
  const bool a_nan = a.real != a.real || a.imag != a.imag;
  const bool e_nan = e.real != e.real || e.imag != e.imag;
  if (a_nan || e_nan) return judge_nan(rule, a_nan && e_nan);
  const double real = a.real == e.real && a.rest == e.rest  //
                          ? 0
                          : (a.real - e.real) + (a.rest - e.rest);
  if (real == 0 && a.imag == e.imag) return verdict_only<double>(Verdict::close);
  const double size = larger(larger(magnitude(a.real), magnitude(a.imag)),
                             larger(magnitude(e.real), magnitude(e.imag)));
  if (size == kInfinity<double>) return verdict_only<double>(Verdict::inf);
  if (rule.max_ulps && ulps_apart(to_dyadic(a), to_dyadic(e), rule.grid) <= rule.max_ulps &&
      ulps_apart(to_dyadic(a.imag), to_dyadic(e.imag), rule.grid) <= rule.max_ulps) {
    return verdict_only<double>(Verdict::close);
  }
  const double error = modulus(real, a.imag - e.imag), scale = modulus(e.real + e.rest, e.imag);
  // At the ends of double's range a modulus overflows, or rounds by more than the margin.
  const bool in_range = size < 0x1p1020 && error > 0x1p-1020 && (scale == 0 || scale > 0x1p-1020);
  if (in_range && rule.below_bound(error, scale)) return verdict_only<double>(Verdict::close);
  if (in_range && rule.surely_beyond(error, scale)) return beyond_by(rule, error, scale, 1.0);
  return verdict_only<double>(Verdict::undecided);
}

PT_COLD Judgement<float> judge(const Rule<float>& rule, float a, float e) {
  return judge_real(rule, a, e);
}

PT_COLD Judgement<double> judge(const Rule<double>& rule, Number a, Number e) {
  if (rule.complex) return judge_complex(rule, a, e);
  const auto fits_double = [](const Number& x) { return !x.rest || magnitude(x.real) < 0x1p53; };
  if (fits_double(a) && fits_double(e)) return judge_real(rule, a.real + a.rest, e.real + e.rest);
  const double difference = (a.real - e.real) + (a.rest - e.rest);
  if (difference != difference) return judge_nan(rule, false);
  if (magnitude(difference) == kInfinity<double>) return verdict_only<double>(Verdict::inf);
  if (rule.surely_close(a, e) || exactly_close(rule, to_dyadic(a), to_dyadic(e), difference > 0)) {
    return verdict_only<double>(Verdict::close);
  }
  return beyond_by(rule, magnitude(difference), magnitude(e.real + e.rest), 1.0);
}

// Eight roundings of a float, and 32 of a double, whose screens also cover complex moduli.
template <class W>
constexpr double kMargin = std::is_same_v<W, float> ? 0x1p-21 : 0x1p-48;

template <class W>
static W round_down(double x) {
  const W rounded = static_cast<W>(smaller<double>(x, std::numeric_limits<W>::max()));
  return rounded > x ? std::nextafter(rounded, W{0}) : rounded;
}

template <class W>
static W round_up(double x) {
  if (x > std::numeric_limits<W>::max()) return kInfinity<W>;
  const W rounded = static_cast<W>(x);
  return rounded < x ? std::nextafter(rounded, kInfinity<W>) : rounded;
}

// ULPs are those of the coarser dtype. Two integers have none.
template <class W>
static Rule<W> make_rule(const Tolerance& tolerance, DType actual, DType expected) {
  const auto low = [](double x) { return round_down<W>(x * (1 - kMargin<W>)); };
  const auto high = [](double x) { return round_up<W>(x * (1 + kMargin<W>)); };
  // An infinite tolerance becomes one that no finite pair can exceed.
  const auto exact = [](double x) { return std::isinf(x) ? Dyadic{1, 2200, 1} : to_dyadic(x); };
  const FloatGrid first = float_grid(actual), second = float_grid(expected);
  const bool second_is_coarser =
      second.fraction_bits < first.fraction_bits ||
      (second.fraction_bits == first.fraction_bits && second.min_exponent > first.min_exponent);

  Rule<W> rule{};
  rule.rtol_low = low(tolerance.rtol);
  rule.atol_low = low(tolerance.atol);
  rule.rtol_high = high(tolerance.rtol);
  rule.atol_high = high(tolerance.atol);
  rule.atol_floor = round_down<W>(tolerance.atol);
  rule.rtol = exact(tolerance.rtol);
  rule.atol = exact(tolerance.atol);
  rule.equal_nan = tolerance.equal_nan;
  rule.complex = is_complex(actual) || is_complex(expected);
  rule.grid = second_is_coarser ? second : first;
  if (tolerance.max_ulps && !(is_integer(actual) && is_integer(expected))) {
    const double step = std::ldexp(1.0, -rule.grid.fraction_bits);
    rule.max_ulps = tolerance.max_ulps;
    rule.ulps_low = static_cast<W>(smaller<uint64_t>(rule.max_ulps, 1 << 24) * step);
    rule.ulps_high = high(static_cast<double>(rule.max_ulps) * step);
    rule.smallest_normal = static_cast<W>(std::ldexp(1 / step, rule.grid.min_exponent));
  }
  return rule;
}

}  // namespace pt
