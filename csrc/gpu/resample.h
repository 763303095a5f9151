// The bootstrap kernel. A work-group takes one resample at a time.
#pragma once

#include "core/bootstrap.h"
#include "gpu/work_group.h"

namespace pt::gpu {

struct Resample {
  static constexpr int kGroupsPerUnit = 4;
  Bootstrap job;
  int groups;

  template <class Group>
  PT_INLINE void operator()(const Group& group) const {
    for (uint32_t resample = group.index(); resample < job.resamples; resample += groups) {
      Sum sum;
      for (uint32_t block = group.thread(); block < job.blocks(resample); block += kGroupSize) {
        sum.value += job.sum_block(resample, block);
      }
      sum = merge_group(group, sum);
      if (group.thread() == 0) job.sums[resample] = sum.value;
    }
  }

 private:
  struct Sum {
    int64_t value = 0;
    PT_INLINE void merge(const Sum& other) { value += other.value; }
  };
};

}  // namespace pt::gpu
