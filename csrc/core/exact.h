// The closeness rule with no rounding at all. Integer arithmetic only, so that it also runs on
// devices without float64.
#pragma once

#include "core/dtype.h"

namespace pt {

// sign * mantissa * 2^exponent: every finite float and every integer is one.
struct Dyadic {
  uint64_t mantissa;
  int exponent;
  int sign;
};

template <int kFractionBits, int kExponentBits, int kMinExponent>
PT_INLINE Dyadic unpack_float(uint64_t bits) {
  constexpr uint64_t kImplicitBit = uint64_t{1} << kFractionBits;
  const int field = static_cast<int>(bits >> kFractionBits) & ((1 << kExponentBits) - 1);
  const uint64_t fraction = bits & (kImplicitBit - 1);
  return {field ? fraction | kImplicitBit : fraction, kMinExponent + larger(field - 1, 0),
          bits >> (kFractionBits + kExponentBits) ? -1 : 1};
}

PT_INLINE Dyadic to_dyadic(float x) { return unpack_float<23, 8, -149>(bit_cast<uint32_t>(x)); }
PT_INLINE Dyadic to_dyadic(double x) { return unpack_float<52, 11, -1074>(bit_cast<uint64_t>(x)); }

PT_INLINE Dyadic to_dyadic(const Number& x) {
  if (x.rest == 0) return to_dyadic(x.real);
  const auto high = static_cast<uint64_t>(magnitude(x.real));
  return {high + static_cast<uint64_t>(magnitude(x.rest)), 0, x.rest < 0 ? -1 : 1};
}

// Adds 32 bits at a time from the lowest and keeps only the carry, which ends as the sign.
template <int kCount>
PT_INLINE bool sum_is_negative(const Dyadic (&terms)[kCount]) {
  int lowest = INT32_MAX, highest = INT32_MIN;
  for (const Dyadic& term : terms) {
    if (term.mantissa == 0) continue;
    lowest = smaller(term.exponent, lowest);
    highest = larger(term.exponent + bit_length(term.mantissa), highest);
  }
  int64_t carry = 0;
  for (int position = lowest; position < highest; position += 32) {
    for (const Dyadic& term : terms) {
      const int shift = position - term.exponent;
      if (shift <= -32 || shift >= 64) continue;
      const uint64_t digit = shift < 0 ? term.mantissa << -shift : term.mantissa >> shift;
      carry += term.sign * static_cast<int64_t>(digit & 0xffffffffu);
    }
    carry >>= 32;
  }
  return carry < 0;
}

// |a - e| <= atol + rtol * |e|, where `order` is the sign of a - e.
PT_INLINE bool within_tolerance(Dyadic a, Dyadic e, int order, Dyadic rtol, Dyadic atol) {
  const uint64_t r0 = rtol.mantissa & 0xffffffffu, r1 = rtol.mantissa >> 32;
  const uint64_t e0 = e.mantissa & 0xffffffffu, e1 = e.mantissa >> 32;
  const int exponent = rtol.exponent + e.exponent;
  const Dyadic slack[] = {{atol.mantissa, atol.exponent, 1},
                          {r0 * e0, exponent, 1},
                          {r0 * e1, exponent + 32, 1},
                          {r1 * e0, exponent + 32, 1},
                          {r1 * e1, exponent + 64, 1},
                          {a.mantissa, a.exponent, -order * a.sign},
                          {e.mantissa, e.exponent, order * e.sign}};
  return !sum_is_negative(slack);
}

// How many steps of the grid lie between zero and |x|, rounded both ways.
struct GridPosition {
  uint64_t floor, ceiling;
};

PT_INLINE GridPosition grid_position(Dyadic x, FloatGrid grid) {
  if (x.mantissa == 0) return {0, 0};
  const int leading = x.exponent + bit_length(x.mantissa) - 1;
  const int spacing = larger(leading - grid.fraction_bits, grid.min_exponent);
  const int shift = spacing - x.exponent;
  if (shift >= 64) return {0, 1};
  const uint64_t steps = shift < 0 ? x.mantissa << -shift : x.mantissa >> shift;
  const bool between = shift > 0 && steps << shift != x.mantissa;
  const uint64_t below = static_cast<uint64_t>(spacing - grid.min_exponent) << grid.fraction_bits;
  return {below + steps, below + steps + between};
}

// Rounded up, when one of the two lies between the grid's values.
PT_INLINE uint64_t ulps_apart(Dyadic a, Dyadic e, FloatGrid grid) {
  const GridPosition p = grid_position(a, grid), q = grid_position(e, grid);
  if (a.sign != e.sign) return p.ceiling + q.ceiling;
  return larger(p.ceiling, q.ceiling) - smaller(p.floor, q.floor);
}

}  // namespace pt
