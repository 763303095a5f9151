// Vectors of the width that this translation unit is compiled for. All intrinsics live here.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "The CPU kernels are written for x86-64 and AArch64."
#endif

#include <utility>

#include "core/dtype.h"

namespace pt {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

constexpr int kCacheLine = 64;

typedef float Floats __attribute__((vector_size(kVectorBytes)));
typedef double Doubles __attribute__((vector_size(kVectorBytes)));
typedef uint32_t FloatBits __attribute__((vector_size(kVectorBytes)));
typedef std::int32_t FloatMask __attribute__((vector_size(kVectorBytes)));
typedef int64_t DoubleMask __attribute__((vector_size(kVectorBytes)));
typedef uint64_t Words __attribute__((vector_size(kVectorBytes)));
typedef uint8_t Bytes __attribute__((vector_size(kVectorBytes)));

template <class W>
using Vector = std::conditional_t<std::is_same_v<W, float>, Floats, Doubles>;
template <class W>
using Mask = std::conditional_t<std::is_same_v<W, float>, FloatMask, DoubleMask>;
template <class W>
constexpr int kLanes = kVectorBytes / sizeof(W);

template <>
struct Lanes<Floats> {
  static PT_INLINE Floats plus_product(Floats x, Floats y, Floats z) {
#if defined(__AVX512F__)
    return _mm512_fmadd_ps(y, z, x);
#elif defined(__AVX2__)
    return _mm256_fmadd_ps(y, z, x);
#elif defined(__aarch64__)
    return vfmaq_f32(x, y, z);
#else
    return x + y * z;
#endif
  }
  static PT_INLINE Floats splat(float x) { return x - Floats{}; }
  static PT_INLINE Floats magnitude(Floats x) { return Floats(FloatMask(x) & INT32_MAX); }
  static PT_INLINE Floats binade(Floats x) { return Floats(FloatMask(x) & 0x7f800000); }
};

template <>
struct Lanes<Doubles> {
  static PT_INLINE Doubles plus_product(Doubles x, Doubles y, Doubles z) {
#if defined(__AVX512F__)
    return _mm512_fmadd_pd(y, z, x);
#elif defined(__AVX2__)
    return _mm256_fmadd_pd(y, z, x);
#elif defined(__aarch64__)
    return vfmaq_f64(x, y, z);
#else
    return x + y * z;
#endif
  }
  static PT_INLINE bool any(DoubleMask mask);
  static PT_INLINE Doubles splat(double x) { return x - Doubles{}; }
  static PT_INLINE Doubles magnitude(Doubles x) { return Doubles(DoubleMask(x) & INT64_MAX); }
  static PT_INLINE Doubles binade(Doubles x) { return Doubles(DoubleMask(x) & 0x7ffL << 52); }
};

// `sign_bits` gives one bit per lane, the first lane lowest.
#if defined(__AVX512F__)

PT_INLINE uint32_t sign_bits(FloatMask mask) { return _mm512_movepi32_mask(__m512i(mask)); }
PT_INLINE uint32_t sign_bits(DoubleMask mask) { return _mm512_movepi64_mask(__m512i(mask)); }
// The masked forms compile to the same code, without GCC 12's false warning about the plain ones.
PT_INLINE Floats load_float16(const char* p) {
  return _mm512_maskz_cvtph_ps(0xffff, read<__m256i>(p));
}
PT_INLINE Floats load_bfloat16(const char* p) {
  return Floats(FloatMask(_mm512_maskz_cvtepu16_epi32(0xffff, read<__m256i>(p))) << 16);
}

#elif defined(__AVX2__)

PT_INLINE uint32_t sign_bits(FloatMask mask) { return _mm256_movemask_ps(__m256(mask)); }
PT_INLINE uint32_t sign_bits(DoubleMask mask) { return _mm256_movemask_pd(__m256d(mask)); }
PT_INLINE Floats load_float16(const char* p) { return _mm256_cvtph_ps(read<__m128i>(p)); }
PT_INLINE Floats load_bfloat16(const char* p) {
  // A broadcast is only a load, which leaves one shuffle for the whole conversion.
  const __m256i spread = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706,  //
                                           -1, 0x908, -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
  return Floats(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read<__m128i>(p)), spread));
}

#elif defined(__x86_64__)

PT_INLINE uint32_t sign_bits(FloatMask mask) { return _mm_movemask_ps(__m128(mask)); }
PT_INLINE uint32_t sign_bits(DoubleMask mask) { return _mm_movemask_pd(__m128d(mask)); }
PT_INLINE Floats load_bfloat16(const char* p) {
  return Floats(_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_cvtsi64_si128(read<int64_t>(p))));
}
PT_INLINE Floats load_float16(const char* p) {
  const FloatMask bits = FloatMask(load_bfloat16(p)), fields = (bits & INT32_MAX) >> 3;
  const FloatMask special = (fields >= 0x7c00 << 13) & 0x7f800000;
  return Floats(FloatMask(Floats(fields) * 0x1p112f) | special | (bits & INT32_MIN));
}

#else

PT_INLINE uint32_t sign_bits(FloatMask mask) { return vaddvq_s32(mask & FloatMask{1, 2, 4, 8}); }
PT_INLINE uint32_t sign_bits(DoubleMask mask) { return vaddvq_s64(mask & DoubleMask{1, 2}); }
PT_INLINE Floats load_float16(const char* p) { return vcvt_f32_f16(read<float16x4_t>(p)); }
PT_INLINE Floats load_bfloat16(const char* p) {
  return Floats(vshll_n_u16(read<uint16x4_t>(p), 16));
}

#endif

PT_INLINE bool Lanes<Doubles>::any(DoubleMask mask) { return sign_bits(mask); }

// The 64-bit products of the low halves of the lanes.
PT_INLINE Words multiply_halves(Words x, Words y) {
#if defined(__AVX512F__)
  return Words(_mm512_maskz_mul_epu32(0xff, __m512i(x), __m512i(y)));
#elif defined(__AVX2__)
  return Words(_mm256_mul_epu32(__m256i(x), __m256i(y)));
#elif defined(__x86_64__)
  return Words(_mm_mul_epu32(__m128i(x), __m128i(y)));
#else
  return Words(vmull_u32(vmovn_u64(uint64x2_t(x)), vmovn_u64(uint64x2_t(y))));
#endif
}

// Within each 16 bytes, alternates the kSize-byte items of the lower (or upper) halves of `a` and
// `b`. Every instruction set does that in one step.
template <int kSize, bool kUpper, int... kByte>
PT_INLINE Bytes interleave(Bytes a, Bytes b, std::integer_sequence<int, kByte...>) {
  constexpr auto source = [](int byte) {
    const int item = byte % 16 / kSize;
    return item % 2 * kVectorBytes + byte / 16 * 16 + kUpper * 8 + item / 2 * kSize + byte % kSize;
  };
#ifdef __clang__
  return __builtin_shufflevector(a, b, source(kByte)...);
#else
  return __builtin_shuffle(a, b, Bytes{static_cast<uint8_t>(source(kByte))...});
#endif
}

// Compilers differ in the exact type that comparing two vectors has.
template <class Comparison>
PT_INLINE uint32_t lane_bits(Comparison mask) {
  return sign_bits(std::conditional_t<sizeof(mask[0]) == 4, FloatMask, DoubleMask>(mask));
}

template <class W>
PT_INLINE bool all_lanes(Mask<W> mask) {
  return lane_bits(mask) == (1u << kLanes<W>)-1;
}

// Halves the vector until one lane is left.
template <class T, int kBytes = kVectorBytes, class Combine>
PT_INLINE T fold_lanes(const void* lanes, Combine combine) {
  if constexpr (kBytes == sizeof(T)) {
    return read<T>(static_cast<const char*>(lanes));
  } else {
    typedef T Half __attribute__((vector_size(kBytes / 2)));
    Half halves[2];
    memcpy(halves, lanes, kBytes);
    const Half folded = combine(halves[0], halves[1]);
    return fold_lanes<T, kBytes / 2>(&folded, combine);
  }
}

template <class W>
PT_INLINE W largest_lane(Vector<W> values) {
  return fold_lanes<W>(&values, [](auto x, auto y) { return larger(x, y); });
}

template <class W>
PT_INLINE int sum_of_lanes(Mask<W> counts) {
  using Count = std::decay_t<decltype(counts[0])>;
  return static_cast<int>(fold_lanes<Count>(&counts, [](auto x, auto y) { return x + y; }));
}

PT_INLINE Doubles load_doubles(const double* values) {
  return read<Doubles>(reinterpret_cast<const char*>(values));
}

PT_INLINE Doubles load_doubles(const float* values) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(values));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(_mm_loadu_ps(values));
#else
  return Doubles{values[0], values[1]};
#endif
}

// The vector that starts at element `i` of a run, converted in registers.
template <class W, DType kDType>
PT_INLINE Vector<W> load_vector(const char* run, int i) {
  const char* address = run + i * item_size(kDType);
  if constexpr (kDType == k_zero) {
    return Vector<W>{};
  } else if constexpr (kDType == k_float16) {
    return load_float16(address);
  } else if constexpr (kDType == k_bfloat16) {
    return load_bfloat16(address);
  } else {
    static_assert(item_size(kDType) == sizeof(W));
    return read<Vector<W>>(address);
  }
}

}  // namespace pt
