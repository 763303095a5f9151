// Loads of up to 16 bytes, and the dtype pairs that get a loop of their own.
#pragma once

#include "core/dtype.h"

namespace pt::gpu {

constexpr int kPackBytes = 16;

template <int kBytes>
struct alignas(kBytes < 4 ? 4 : kBytes) Pack {
  uint32_t words[kBytes < 4 ? 1 : kBytes / 4];
};

template <int kBytes>
PT_INLINE Pack<kBytes> load_pack(const char* address) {
#ifdef __CUDA_ARCH__
  // The address comes out of a table, so the compiler cannot see which memory it points to.
  if constexpr (kBytes > 0) __builtin_assume(__isGlobal(address));
#endif
  if constexpr (kBytes == 0) {
    return {};
  } else if constexpr (kBytes == 2) {
    return {{*reinterpret_cast<const uint16_t*>(address)}};
  } else {
    return *reinterpret_cast<const Pack<kBytes>*>(address);
  }
}

// kCount adjacent elements.
template <class W, DType kDType, int kCount>
struct Elements {
  static constexpr int kSize = item_size(kDType);
  Pack<kSize * kCount> pack;

  PT_INLINE void load(const char* address) { pack = load_pack<kSize * kCount>(address); }

  PT_INLINE W operator[](int i) const {
    if constexpr (kDType == k_zero) {
      return 0;
    } else if constexpr (kDType == k_float64) {
      return bit_cast<double>(uint64_t{pack.words[2 * i + 1]} << 32 | pack.words[2 * i]);
    } else if constexpr (kDType == k_float32) {
      return bit_cast<float>(pack.words[i]);
    } else if constexpr (kDType == k_bfloat16) {
      return bit_cast<float>(i % 2 ? pack.words[i / 2] & 0xffff0000u : pack.words[i / 2] << 16);
    } else {
      return decode_float16(static_cast<uint16_t>(pack.words[i / 2] >> i % 2 * 16));
    }
  }
};

template <DType kA, DType kE>
struct Pair {
  static constexpr DType kActualType = kA, kExpectedType = kE;
  // The wider operand fills a pack.
  static constexpr int kPerPack =
      kPackBytes / (item_size(kA) > item_size(kE) ? item_size(kA) : item_size(kE));
};

template <DType kA, class Body>
PT_INLINE bool with_expected(DType expected, const Body& body) {
  if (expected == k_zero) return body(Pair<kA, k_zero>{}), true;
  if constexpr (kA == k_float64) {
    if (expected == k_float64) return body(Pair<kA, k_float64>{}), true;
  } else {
    if (expected == k_float32) return body(Pair<kA, k_float32>{}), true;
    if (expected == k_bfloat16) return body(Pair<kA, k_bfloat16>{}), true;
    if (expected == k_float16) return body(Pair<kA, k_float16>{}), true;
  }
  return false;
}

// Calls `body` with the pair as a type, if it is a common one in the working precision W.
template <class W, class Body>
PT_INLINE bool with_common_pair(DType actual, DType expected, const Body& body) {
  if constexpr (std::is_same_v<W, double>) {
    return actual == k_float64 && with_expected<k_float64>(expected, body);
  } else {
    if (actual == k_float32) return with_expected<k_float32>(expected, body);
    if (actual == k_bfloat16) return with_expected<k_bfloat16>(expected, body);
    return actual == k_float16 && with_expected<k_float16>(expected, body);
  }
}

}  // namespace pt::gpu
