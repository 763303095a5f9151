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

// The values of one batch are loaded while the next is drawn, which hides their latency.
int64_t sum_resample(const Bootstrap& shared, uint32_t resample) {
  constexpr int kWidth = kLanes<double>, kVectors = 16, kBlocks = kVectors * kWidth;
  const Bootstrap job = shared;
  Words lanes;
  for (int i = 0; i < kWidth; ++i) lanes[i] = i;

  alignas(kCacheLine) uint64_t indices[kVectors][4][kWidth] = {};
  int64_t sum = 0;
  uint32_t block = 0;
  const auto add_drawn = [&](int v) {
    for (int i = 0; i < 4; ++i) {
      PT_UNROLL
      for (const uint64_t index : indices[v][i]) sum += job.values[index];
    }
  };
  for (; block + kBlocks <= job.draws[resample] / 4; block += kBlocks) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      Words words[4] = {lanes + (block + v * kWidth), Words{} + resample, {}, {}}, biased{};
      philox(words, job.seed);
      if (block) add_drawn(v);
      for (int i = 0; i < 4; ++i) {
        const Words scaled = Halves<Words>::product(words[i], job.count), index = scaled >> 32;
        biased |= (scaled & kLowHalf) - job.least_unbiased;
        memcpy(indices[v][i], &index, sizeof index);
      }
      // A block with a biased word is summed by itself, in place of its first draws.
      for (auto rest = sign_bits(DoubleMask(biased)); rest; rest &= rest - 1) {
        const int lane = __builtin_ctzll(rest);
        for (int i = 0; i < 4; ++i) sum -= job.values[indices[v][i][lane]];
        sum += job.sum_block(resample, block + v * kWidth + lane);
      }
    }
  }
  for (int v = 0; block && v < kVectors; ++v) add_drawn(v);
  for (; block < job.blocks(resample); ++block) sum += job.sum_block(resample, block);
  return sum;
}

}  // namespace
}  // namespace pt
