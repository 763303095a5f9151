// What lets one header compile for the host, CUDA and SYCL.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define PT_ANYWHERE __host__ __device__
#else
#define PT_ANYWHERE
#endif

#if defined(__CUDA_ARCH__) || defined(__SYCL_DEVICE_ONLY__)
#define PT_DEVICE_PASS 1
#define PT_UNROLL _Pragma("unroll")
#else
#define PT_UNROLL
#endif

// Shared functions are always inlined or else static. The CPU kernels are compiled once per
// instruction set, and the linker must never serve the AVX-512 copy to a machine without it.
#define PT_INLINE PT_ANYWHERE inline __attribute__((always_inline))
#define PT_INLINE_LAMBDA __attribute__((always_inline))
#define PT_COLD PT_ANYWHERE static __attribute__((noinline, unused))

namespace pt {

using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

template <class To, class From>
PT_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
PT_INLINE T read(const char* address) {
#ifdef PT_DEVICE_PASS
  return *reinterpret_cast<const T*>(address);
#else
  T value;  // torch.frombuffer makes unaligned CPU tensors.
  memcpy(&value, address, sizeof value);
  return value;
#endif
}

// Both keep `current` when `candidate` is NaN. They take scalars and SIMD vectors.
template <class T>
PT_INLINE T larger(T candidate, T current) {
  return candidate > current ? candidate : current;
}
template <class T>
PT_INLINE T smaller(T candidate, T current) {
  return candidate < current ? candidate : current;
}

PT_INLINE int64_t ceil_div(int64_t n, int64_t divisor) { return (n + divisor - 1) / divisor; }

PT_INLINE int bit_length(uint64_t x) {
#ifdef __CUDA_ARCH__
  return 64 - __clzll(static_cast<long long>(x));
#else
  return x ? 64 - __builtin_clzll(x) : 0;
#endif
}

template <class W>
constexpr W kInfinity = static_cast<W>(__builtin_huge_valf());

constexpr int64_t kNoIndex = INT64_MAX;

// Operations on a float, a double or (specialised in cpu/simd.h) a vector of them.
// `plus_product` is x + y * z, fused where that is faster: the screens allow for either rounding.
template <class V>
struct Lanes;

template <>
struct Lanes<float> {
  static PT_INLINE float splat(float x) { return x; }
  static PT_INLINE float magnitude(float x) {
#ifdef __CUDA_ARCH__
    return fabsf(x);
#else
    return __builtin_fabsf(x);
#endif
  }
  static PT_INLINE float plus_product(float x, float y, float z) {
#ifdef __CUDA_ARCH__
    return fmaf(y, z, x);
#else
    return x + y * z;
#endif
  }
  static PT_INLINE float binade(float x) {
    return bit_cast<float>(bit_cast<uint32_t>(x) & 0x7f800000u);
  }
};

template <>
struct Lanes<double> {
  static PT_INLINE bool any(bool holds) { return holds; }
  static PT_INLINE double splat(double x) { return x; }
  static PT_INLINE double magnitude(double x) {
#ifdef __CUDA_ARCH__
    return fabs(x);
#else
    return __builtin_fabs(x);
#endif
  }
  static PT_INLINE double plus_product(double x, double y, double z) {
#ifdef __CUDA_ARCH__
    return fma(y, z, x);
#else
    return x + y * z;
#endif
  }
  static PT_INLINE double binade(double x) {
    return bit_cast<double>(bit_cast<uint64_t>(x) & 0x7ff0000000000000u);
  }
};

template <class V>
PT_INLINE V magnitude(V x) {
  return Lanes<V>::magnitude(x);
}

PT_INLINE double square_root(double x) {
#ifdef __CUDA_ARCH__
  return sqrt(x);
#else
  return __builtin_sqrt(x);
#endif
}

}  // namespace pt
