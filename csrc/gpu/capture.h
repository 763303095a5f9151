// The capture kernels. They leave their result on the device, so the host need not wait.
#pragma once

#include "core/capture.h"
#include "gpu/packs.h"
#include "gpu/work_group.h"

namespace pt::gpu {

struct CapturePieces {
  static constexpr int kGroupsPerUnit = 3;
  Capture job;
  int groups;
  Measures* partials;  // Per group.

  template <class Group>
  PT_INLINE void operator()(const Group& group) const {
    const int64_t thread = int64_t{group.index()} * kGroupSize + group.thread();
    const int64_t threads = int64_t{groups} * kGroupSize;
    Measures measures;
    int64_t done = 0;
    const auto address = [](const char* pointer) { return bit_cast<std::uintptr_t>(pointer); };
    if ((address(job.data[0]) | address(job.data[1]) | address(job.copy)) % kPackBytes == 0) {
      with_common_pair<float>(job.dtype[kActual], job.dtype[kExpected], [&](auto types) {
        done = add_packs<decltype(types)>(measures, thread, threads);
      });
    }
    const int size = item_size(job.dtype[kActual]);
    for (int64_t i = done + thread; i < job.count; i += threads) {
      job.add(measures, job.load(kActual, i), job.load(kExpected, i));
      if (!job.copy) continue;
      for (int64_t at = i * size; at < (i + 1) * size; ++at) job.copy[at] = job.data[kActual][at];
    }
    measures = merge_group(group, measures);
    if (group.thread() == 0) partials[group.index()] = measures;
  }

 private:
  // Returns how many elements the packs cover.
  template <class Types>
  PT_INLINE int64_t add_packs(Measures& measures, int64_t thread, int64_t threads) const {
    constexpr int kCount = Types::kPerPack;
    const int64_t end = job.count - job.count % kCount;
    for (int64_t start = thread * kCount; start < end; start += threads * kCount) {
      Elements<float, Types::kActualType, kCount> a;
      Elements<float, Types::kExpectedType, kCount> e;
      a.load(job.data[kActual] + start * a.kSize);
      e.load(job.data[kExpected] + start * e.kSize);
      if (job.copy) *reinterpret_cast<decltype(a.pack)*>(job.copy + start * a.kSize) = a.pack;
      PT_UNROLL
      for (int i = 0; i < kCount; ++i) job.add(measures, a[i], e[i]);
    }
    return end;
  }
};

struct MergeMeasures {
  static constexpr int kGroupsPerUnit = 1;
  const Measures* partials;
  int count;
  Measures* result;

  template <class Group>
  PT_INLINE void operator()(const Group& group) const {
    Measures total;
    for (int i = group.thread(); i < count; i += kGroupSize) total.merge(partials[i]);
    total = merge_group(group, total);
    if (group.thread() == 0) *result = total;
  }
};

}  // namespace pt::gpu
