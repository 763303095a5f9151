// Resampling with Philox4x32-10 (Salmon et al., 2011). A draw is a function of the seed and its
// position, and the sums are of integers, so no result depends on threads or the device.
#pragma once

#include "core/platform.h"

namespace pt {

constexpr uint64_t kLowHalf = 0xffffffffu;

// The product of the low halves. `cpu/simd.h` has it for vectors.
template <class V>
struct Halves {
  static PT_INLINE V product(V x, uint32_t y) { return uint64_t{static_cast<uint32_t>(x)} * y; }
};

// Turns a counter into four random words, in the low halves. V is a uint64_t or a vector of them.
template <class V>
PT_INLINE void philox(V (&words)[4], uint64_t key) {
  uint32_t low = static_cast<uint32_t>(key), high = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round, low += 0x9e3779b9u, high += 0xbb67ae85u) {
    const V first = Halves<V>::product(words[0], 0xd2511f53u);
    const V second = Halves<V>::product(words[2], 0xcd9e8d57u);
    words[0] = second >> 32 ^ words[1] ^ low;
    words[1] = second;
    words[2] = first >> 32 ^ words[3] ^ high;
    words[3] = first;
  }
}

// Draw i of a resample is word i % 4 of the counter (i / 4, resample, attempt, 0). Multiplying by
// `count` makes it an index, and the few words that would bias that are drawn again (Lemire, 2019).
struct Bootstrap {
  const int64_t* values;
  const int64_t* draws;  // How many each resample takes.
  int64_t* sums;
  uint32_t count, resamples;
  uint64_t seed;
  uint32_t least_unbiased;  // 2^32 mod count.

  PT_INLINE uint32_t blocks(uint32_t resample) const {
    return static_cast<uint32_t>(ceil_div(draws[resample], 4));
  }

  PT_INLINE int64_t sum_block(uint32_t resample, uint32_t block) const {
    int64_t sum = 0;
    uint32_t wanted = (1u << smaller<int64_t>(draws[resample] - 4 * block, 4)) - 1;
    for (uint64_t attempt = 0; wanted; ++attempt) {
      uint64_t words[4] = {block, resample, attempt, 0};
      philox(words, seed);
      PT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint64_t scaled = Halves<uint64_t>::product(words[i], count);
        if (!(wanted >> i & 1) || (scaled & kLowHalf) < least_unbiased) continue;
        sum += values[scaled >> 32];
        wanted ^= 1u << i;
      }
    }
    return sum;
  }
};

}  // namespace pt
