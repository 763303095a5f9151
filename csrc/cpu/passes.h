// The vector loops over one block of two runs, from the cheapest to the most careful.
#pragma once

#include "core/summary.h"
#include "cpu/simd.h"

namespace pt {
namespace {

// Small enough that a failing block is still in the first-level cache when it is read again.
constexpr int kBlock = 2048;

template <class W>
constexpr DType kNative = std::is_same_v<W, float> ? k_float32 : k_float64;

// Adjacent elements, and how many bytes on lies the memory that will be wanted soon.
struct Run {
  const char* start;
  int64_t ahead = 0;

  // A prefetch past the tensor's end does no harm.
  template <DType kDType, int kCount>
  PT_INLINE void prefetch(int i) const {
    const auto address = reinterpret_cast<std::uintptr_t>(start) + i * item_size(kDType) + ahead;
    for (int offset = 0; offset < kCount * item_size(kDType); offset += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(address + offset));
    }
  }
};

enum class Order { kept, any };

// Calls `body(a, e)` on each pair of vectors. `count` is a multiple of the lanes, here and below.
template <class W, DType kA, DType kE, Order kOrder, class Body>
PT_INLINE void for_each_vector(Run a, Run e, int count, Body body) {
  constexpr int kStep = kCacheLine / 2;  // A whole line of the narrowest dtype.
  const auto visit = [&](int i) PT_INLINE_LAMBDA {
    body(load_vector<W, kA>(a.start, i), load_vector<W, kE>(e.start, i));
  };
  int i = 0;
  for (; i + kStep <= count; i += kStep) {
    a.prefetch<kA, kStep>(i);
    e.prefetch<kE, kStep>(i);
    if constexpr (kOrder == Order::any && kA == k_bfloat16 && kE == k_bfloat16) {
      // The odd and the even elements become floats without a shuffle.
#pragma GCC unroll 4
      for (int j = i; j < i + kStep; j += 2 * kLanes<W>) {
        const auto x = read<FloatBits>(a.start + 2 * j), y = read<FloatBits>(e.start + 2 * j);
        body(Floats(x << 16), Floats(y << 16));
        body(Floats(x & 0xffff0000), Floats(y & 0xffff0000));
      }
    } else {
#pragma GCC unroll 4
      for (int j = 0; j < kStep; j += kLanes<W>) visit(i + j);
    }
  }
  for (; i < count; i += kLanes<W>) visit(i);
}

// Whether the whole block surely passes.
template <class W, DType kA, DType kE>
bool screen(const Rule<W>& shared_rule, Run a_run, Run e_run, int count) {
  const Rule<W> rule = shared_rule;  // A copy stays in registers.
  const auto all = [&](auto test) PT_INLINE_LAMBDA {
    Mask<W> close = ~Mask<W>{};
    for_each_vector<W, kA, kE, Order::any>(a_run, e_run, count,
                                           [&](Vector<W> a, Vector<W> e)
                                               PT_INLINE_LAMBDA { close &= test(a, e); });
    return all_lanes<W>(close);
  };
  // The bound alone is quicker. Given an atol, the only equal values that it misses are infinite.
  const auto by_bound = [&](Vector<W> a, Vector<W> e) PT_INLINE_LAMBDA {
    return rule.below_bound(magnitude(a - e), magnitude(e));
  };
  return (rule.atol_low > 0 && all(by_bound)) ||
         all([&](Vector<W> a, Vector<W> e) PT_INLINE_LAMBDA { return rule.surely_close(a, e); });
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
  // `failed` holds the errors of the lanes that are `beyond`, and 0 in the others.
  PT_INLINE void add(Mask<W> beyond, Vector<W> failed, const Excess<Vector<W>>& excess) {
    count_ = beyond ? count_ + 1 : count_;
    largest_ = larger(failed, largest_);
    excess_.include(excess);
  }

  PT_INLINE Failures<W> total() const {
    return {sum_of_lanes<W>(count_),
            largest_lane<W>(largest_),
            {largest_lane<W>(excess_.relative), largest_lane<W>(excess_.atol_needed),
             largest_lane<W>(excess_.rtol_needed)}};
  }

 private:
  Mask<W> count_{};
  Vector<W> largest_{};
  Excess<Vector<W>> excess_{};
};

// Counts and measures the failures, and leaves their errors (0 for the others) at `errors`.
// Returns false, and nothing of use, if any lane is in doubt. Without kInFull it leaves out those
// errors and `rtol_needed`, which matter only in a block that sets a record.
template <class W, DType kA, DType kE, bool kInFull>
bool measure(const Rule<W>& shared_rule, Run a_run, Run e_run, int count, W* errors,
             Failures<W>& failures) {
  const Rule<W> rule = shared_rule;
  FailureLanes<W> lanes;
  Mask<W> settled = ~Mask<W>{};
  const auto run = [&](auto zero_atol) {
    constexpr Order kOrder = kInFull ? Order::kept : Order::any;
    for_each_vector<W, kA, kE, kOrder>(
        a_run, e_run, count, [&](Vector<W> a, Vector<W> e) PT_INLINE_LAMBDA {
          const Vector<W> error = magnitude(a - e), scale = magnitude(e);
          const Mask<W> beyond = rule.above_bound(error, scale);
          settled &=
              beyond | (zero_atol ? rule.surely_close(a, e) : rule.below_bound(error, scale));
          const Vector<W> failed = beyond ? error : Vector<W>{};
          Excess<Vector<W>> excess = excess_of(rule, failed, scale);
          excess.atol_needed = rule.uncovered(error, scale);  // At hand, and less in a close lane.
          if (!kInFull) excess.rtol_needed = Vector<W>{};
          lanes.add(beyond, failed, excess);
          if (kInFull) memcpy(errors, &failed, sizeof failed);
          errors += kLanes<W>;
        });
  };
  // Only with no atol can equal finite values miss the strict bound.
  rule.atol_low > 0 ? run(std::false_type{}) : run(std::true_type{});
  failures = lanes.total();
  return all_lanes<W>(settled) && failures.largest_error < kInfinity<W>;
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
    const Vector<W> failed = beyond ? error : Vector<W>{};
    lanes.add(beyond, failed, excess_of(rule, failed, scale));
    memcpy(errors + i, &failed, sizeof failed);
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
