// The sum of one bootstrap resample.
#pragma once

#include "core/bootstrap.h"
#include "cpu/simd.h"

namespace pt {

template <>
struct Halves<Words> {
  static PT_INLINE Words product(Words x, uint32_t y) { return multiply_halves(x, Words{} + y); }
};

namespace {

// A batch of indices is drawn before any is used, so that many loads are in flight at once.
int64_t sum_resample(const Bootstrap& shared, uint32_t resample) {
  constexpr int kWidth = kLanes<double>, kVectors = 16, kBlocks = kVectors * kWidth;
  const Bootstrap job = shared;
  Words lanes;
  for (int i = 0; i < kWidth; ++i) lanes[i] = i;

  int64_t sum = 0;
  uint32_t block = 0;
  for (; block + kBlocks <= job.count / 4; block += kBlocks) {
    alignas(kCacheLine) uint64_t indices[4 * kBlocks];
    Words biased{};
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      Words words[4] = {lanes + (block + v * kWidth), Words{} + resample, {}, {}};
      philox(words, job.seed);
      for (int i = 0; i < 4; ++i) {
        const Words scaled = Halves<Words>::product(words[i], job.count), index = scaled >> 32;
        biased |= (scaled & kLowHalf) - job.least_unbiased;
        memcpy(indices + (4 * v + i) * kWidth, &index, sizeof index);
      }
    }
    if (sign_bits(DoubleMask(biased))) {
      for (int i = 0; i < kBlocks; ++i) sum += job.sum_block(resample, block + i);
      continue;
    }
#pragma GCC unroll 8
    for (const uint64_t index : indices) sum += job.values[index];
  }
  for (; block < job.blocks(); ++block) sum += job.sum_block(resample, block);
  return sum;
}

}  // namespace
}  // namespace pt
