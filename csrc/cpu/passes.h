// The vector loops over one block of two runs, from the cheapest to the most careful.
#pragma once

#include "core/summary.h"
#include "cpu/simd.h"

namespace pt {
namespace {

// Small enough that a failing block is still in the first-level cache when it is read again.
constexpr int kBlock = 1024;
constexpr int kPrefetchBytes = 1024;

template <class W>
constexpr DType kNative = std::is_same_v<W, float> ? k_float32 : k_float64;

// The hardware prefetcher stops at every page's end. A prefetch past the tensor's does no harm.
template <DType kDType>
PT_INLINE void prefetch_ahead(const char* run, int i) {
  if constexpr (kDType != k_zero) {
    const auto address = reinterpret_cast<std::uintptr_t>(run) + i * item_size(kDType);
    __builtin_prefetch(reinterpret_cast<const void*>(address + kPrefetchBytes));
  }
}

// Whether the whole block surely passes. `count` is a multiple of the lanes, here and below.
template <class W, DType kA, DType kE>
bool screen(const Rule<W>& shared_rule, const char* a, const char* e, int count) {
  const Rule<W> rule = shared_rule;  // A copy stays in registers.
  Mask<W> close = ~Mask<W>{};
#pragma GCC unroll 2
  for (int i = 0; i < count; i += kLanes<W>) {
    prefetch_ahead<kA>(a, i);
    prefetch_ahead<kE>(e, i);
    close &= rule.surely_close(load_vector<W, kA>(a, i), load_vector<W, kE>(e, i));
  }
  return all_lanes<W>(close);
}

// The elements of a block that are surely beyond tolerance.
template <class W>
struct Failures {
  int count;
  W largest_error;
  Excess<W> excess;
};

template <class W>
class FailureLanes {
 public:
  // Leaves the errors of the failing lanes, and 0 for the others, at `errors`.
  PT_INLINE void add(const Rule<W>& rule, Mask<W> beyond, Vector<W> error, Vector<W> scale,
                     W* errors) {
    error = Vector<W>(Mask<W>(error) & beyond);
    memcpy(errors, &error, sizeof error);
    count_ -= beyond;
    largest_ = larger(error, largest_);
    excess_.include(excess_of(rule, error, scale));
  }

  PT_INLINE Failures<W> total() const {
    int count = 0;
    for (int lane = 0; lane < kLanes<W>; ++lane) count += static_cast<int>(count_[lane]);
    return {count,
            largest_lane<W>(largest_),
            {largest_lane<W>(excess_.relative), largest_lane<W>(excess_.atol_needed),
             largest_lane<W>(excess_.rtol_needed)}};
  }

 private:
  Mask<W> count_{};
  Vector<W> largest_{};
  Excess<Vector<W>> excess_{};
};

// Counts and measures the failures. Returns false, and nothing of use, if any lane is in doubt.
template <class W, DType kA, DType kE>
bool measure(const Rule<W>& shared_rule, const char* a_run, const char* e_run, int count, W* errors,
             Failures<W>& failures) {
  const Rule<W> rule = shared_rule;
  FailureLanes<W> lanes;
  Mask<W> settled = ~Mask<W>{};
  for (int i = 0; i < count; i += kLanes<W>) {
    prefetch_ahead<kA>(a_run, i);
    prefetch_ahead<kE>(e_run, i);
    const Vector<W> a = load_vector<W, kA>(a_run, i), e = load_vector<W, kE>(e_run, i);
    const Vector<W> error = magnitude(a - e), scale = magnitude(e);
    const Mask<W> beyond = rule.surely_beyond(error, scale);
    settled &= beyond | rule.surely_close(a, e);
    lanes.add(rule, beyond, error, scale, errors + i);
  }
  failures = lanes.total();
  return all_lanes<W>(settled);
}

// Where a block lies in the tensor.
struct BlockIndex {
  int64_t first, stride;

  PT_INLINE int64_t operator[](int i) const { return first + i * stride; }
};

template <class W>
PT_INLINE auto as_element(W value) {
  if constexpr (std::is_same_v<W, float>) {
    return value;
  } else {
    return Number{value, 0, 0};
  }
}

// `measure` for any block: it also settles ULPs, errors right on the bound, NaN and Inf, and adds
// those lanes to `summary` itself. Returns whether there were any.
template <class W>
bool measure_carefully(const Rule<W>& rule, const W* a_values, const W* e_values, int count,
                       BlockIndex index, W* errors, Failures<W>& failures, Summary<W>& summary) {
  FailureLanes<W> lanes;
  bool needed = false;
  for (int i = 0; i < count; i += kLanes<W>) {
    const auto a = read<Vector<W>>(reinterpret_cast<const char*>(a_values + i));
    const auto e = read<Vector<W>>(reinterpret_cast<const char*>(e_values + i));
    const Vector<W> error = magnitude(a - e), scale = magnitude(e);
    Mask<W> beyond = rule.surely_beyond(error, scale), close = rule.surely_close(a, e);
    if (rule.max_ulps) {
      beyond &= rule.surely_beyond_ulps(a, e);
      close |= rule.surely_within_steps(a, e);
    }
    lanes.add(rule, beyond, error, scale, errors + i);
    if (all_lanes<W>(beyond | close)) continue;

    needed = true;
    const uint32_t open = lane_bits(~(beyond | close | rule.surely_within_steps(a, e)));
    const uint32_t a_nan = lane_bits(a != a), e_nan = lane_bits(e != e);
    const uint32_t infinite = lane_bits(larger(magnitude(a), scale) == kInfinity<W>);
    const uint32_t nans = rule.equal_nan ? a_nan ^ e_nan : a_nan | e_nan;
    const uint32_t infs = open & infinite & ~(a_nan | e_nan);
    if (nans) summary.tally.add_nans(__builtin_popcount(nans), index[i + __builtin_ctz(nans)]);
    if (infs) summary.tally.add_infs(__builtin_popcount(infs), index[i + __builtin_ctz(infs)]);
    for (uint32_t left = open & ~(a_nan | e_nan | infinite); left; left &= left - 1) {
      const int at = i + __builtin_ctz(left);
      summary.add(judge(rule, as_element(a_values[at]), as_element(e_values[at])), index[at]);
    }
  }
  failures = lanes.total();
  return needed;
}

// Offers a block's errors to the list, skipping those that cannot stay on it. Without that, errors
// that grow along the tensor would each be inserted.
template <class W>
void offer_worst(const W* errors, int count, BlockIndex index, WorstList<W>& worst) {
  const auto at = [&](int i) { return read<Vector<W>>(reinterpret_cast<const char*>(errors + i)); };
  constexpr int kVectors = (kWorstCount + kLanes<W> - 1) / kLanes<W>;
  Vector<W> peaks[kVectors] = {};
  for (int i = 0; i + kVectors * kLanes<W> <= count; i += kVectors * kLanes<W>) {
    for (int k = 0; k < kVectors; ++k) peaks[k] = larger(at(i + k * kLanes<W>), peaks[k]);
  }
  // At least kWorstCount elements of this block reach the lowest peak.
  W floor = kInfinity<W>;
  for (const Vector<W>& peak : peaks) floor = smaller(-largest_lane<W>(-peak), floor);
  floor = larger(floor, worst.last().error);

  // Backwards, the worst of a growing run come first and the rest are turned away at once.
  const bool growing = errors[count - kLanes<W>] > errors[0];
  for (int step = 0; step < count; step += kLanes<W>) {
    const int i = growing ? count - kLanes<W> - step : step;
    for (uint32_t left = lane_bits((at(i) >= floor) & (at(i) > 0)); left; left &= left - 1) {
      const int lane = i + __builtin_ctz(left);
      worst.offer({errors[lane], index[lane]});
    }
  }
}

}  // namespace
}  // namespace pt
