// Reductions over a work-group, written against the primitives that each launcher supplies:
//
//   int index() const;            which group of the launch this is
//   int thread() const;           subgroup * subgroup_size() + lane
//   int subgroup_size() const;    a power of two, from kMinSubgroupSize
//   void barrier() const;
//   uint32_t shuffle_xor(uint32_t word, int lane_mask) const;
//   void* local_memory() const;   kLocalBytes, aligned to 8
//
// Every reduction has a fixed order, so a result never depends on scheduling.
#pragma once

#include "core/platform.h"

namespace pt::gpu {

constexpr int kGroupShift = 8;
constexpr int kGroupSize = 1 << kGroupShift;
constexpr int kMinSubgroupSize = 16;
constexpr int kLocalBytes = kGroupSize / kMinSubgroupSize * 96;

template <class Group, class T>
PT_INLINE T shuffle_xor(const Group& group, const T& value, int lane_mask) {
  struct Words {
    uint32_t at[sizeof(T) / 4];
  };
  auto words = bit_cast<Words>(value);
  PT_UNROLL
  for (uint32_t& word : words.at) word = group.shuffle_xor(word, lane_mask);
  return bit_cast<T>(words);
}

// Merges within each run of `lanes` lanes. The whole sub-group must call it.
template <class Group, class T>
PT_INLINE T merge_lanes(const Group& group, T value, int lanes) {
  for (int mask = 1; mask < lanes; mask *= 2) value.merge(shuffle_xor(group, value, mask));
  return value;
}

// Every thread must call it, and every thread gets the result.
template <class Group, class T>
PT_INLINE T merge_group(const Group& group, T value) {
  static_assert(sizeof(T) * (kGroupSize / kMinSubgroupSize) <= kLocalBytes);
  const int lanes = group.subgroup_size();
  T* slots = static_cast<T*>(group.local_memory());
  value = merge_lanes(group, value, lanes);
  if (group.thread() % lanes == 0) slots[group.thread() / lanes] = value;
  group.barrier();
  value = slots[0];
  for (int i = 1; i < kGroupSize / lanes; ++i) value.merge(slots[i]);
  group.barrier();
  return value;
}

}  // namespace pt::gpu
