// What a comparison finds. Merging is commutative and associative, and ties go to the lowest
// logical index, so no result depends on threads or on the order of the walk.
#pragma once

#include "core/rule.h"

namespace pt {

constexpr int kWorstCount = 8;

template <class W>
struct Ranked {
  W error = 0;  // 0 marks an empty place: a failing element's error is positive.
  int64_t index = 0;

  PT_INLINE bool worse_than(const Ranked& other) const {
    return error > other.error || (error == other.error && index < other.index);
  }
  PT_INLINE void merge(const Ranked& other) {
    if (other.worse_than(*this)) *this = other;
  }
};

template <class W>
struct WorstList {
  Ranked<W> items[kWorstCount];

  PT_INLINE const Ranked<W>& last() const { return items[kWorstCount - 1]; }

  PT_INLINE void offer(Ranked<W> item) {
    if (!item.worse_than(last())) return;
    int place = kWorstCount - 1;
    for (; place > 0 && item.worse_than(items[place - 1]); --place) items[place] = items[place - 1];
    items[place] = item;
  }
};

template <class W>
struct Tally {
  int64_t beyond = 0, nans = 0, infs = 0, undecided = 0;
  int64_t first_nan = kNoIndex, first_inf = kNoIndex;
  int64_t lowest = kNoIndex, highest = -1;  // Bounds, not always tight, on the indices in `beyond`.
  Excess<W> excess = {0, 0, 0};

  PT_INLINE bool clean() const { return !(beyond | nans | infs | undecided); }

  PT_INLINE void add_beyond(int64_t count, int64_t from, int64_t to, const Excess<W>& by) {
    beyond += count;
    lowest = smaller(from, lowest);
    highest = larger(to, highest);
    excess.include(by);
  }
  PT_INLINE void add_nans(int64_t count, int64_t first) {
    nans += count;
    first_nan = smaller(first, first_nan);
  }
  PT_INLINE void add_infs(int64_t count, int64_t first) {
    infs += count;
    first_inf = smaller(first, first_inf);
  }
  PT_INLINE void add(const Judgement<W>& judgement, int64_t index) {
    if (judgement.verdict == Verdict::beyond) add_beyond(1, index, index, judgement.excess);
    if (judgement.verdict == Verdict::nan) add_nans(1, index);
    if (judgement.verdict == Verdict::inf) add_infs(1, index);
    if (judgement.verdict == Verdict::undecided) ++undecided;
  }
  PT_INLINE void merge(const Tally& other) {
    add_beyond(other.beyond, other.lowest, other.highest, other.excess);
    add_nans(other.nans, other.first_nan);
    add_infs(other.infs, other.first_inf);
    undecided += other.undecided;
  }
};

template <class W>
struct Summary {
  Tally<W> tally;
  WorstList<W> worst;

  PT_INLINE void add(const Judgement<W>& judgement, int64_t index) {
    tally.add(judgement, index);
    worst.offer({judgement.error, index});
  }
  PT_INLINE void merge(const Summary& other) {
    tally.merge(other.tally);
    for (const Ranked<W>& item : other.worst.items) worst.offer(item);
  }
};

// A summary as it is reported: in double, with the rounding of W added to the needed tolerances.
template <class W>
static Summary<double> reported(const Summary<W>& summary) {
  const Tally<W>& tally = summary.tally;
  const double raise = 1 + kMargin<W>, tiny = std::numeric_limits<W>::denorm_min();
  const Excess<double> excess = {tally.excess.relative, tally.excess.atol_needed * raise + tiny,
                                 tally.excess.rtol_needed * raise + tiny};
  Summary<double> result;
  result.tally.add_beyond(tally.beyond, tally.lowest, tally.highest, excess);
  result.tally.add_nans(tally.nans, tally.first_nan);
  result.tally.add_infs(tally.infs, tally.first_inf);
  result.tally.undecided = tally.undecided;
  for (int i = 0; i < kWorstCount; ++i) {
    result.worst.items[i] = {summary.worst.items[i].error, summary.worst.items[i].index};
  }
  return result;
}

}  // namespace pt
