// The element types, and how each is read as an exact value.
#pragma once

#include "core/platform.h"

namespace pt {

// Each under its name in torch, with its size in bytes. `zero` is an operand that has no memory
// and reads as 0: the finite scan is a comparison with it under an infinite tolerance.
#define PT_NARROW_DTYPES(X) \
  X(float32, 4)             \
  X(float16, 2)             \
  X(bfloat16, 2)            \
  X(float8_e4m3fn, 1)       \
  X(float8_e5m2, 1)         \
  X(float8_e4m3fnuz, 1)     \
  X(float8_e5m2fnuz, 1)     \
  X(float8_e8m0fnu, 1)      \
  X(zero, 0)                \
  X(bool, 1)                \
  X(int8, 1)                \
  X(uint8, 1)               \
  X(int16, 2)               \
  X(uint16, 2)

#define PT_WIDE_DTYPES(X) \
  X(int32, 4)             \
  X(uint32, 4)            \
  X(int64, 8)             \
  X(uint64, 8)            \
  X(float64, 8)           \
  X(complex32, 4)         \
  X(complex64, 8)         \
  X(complex128, 16)

#define PT_DTYPES(X) PT_NARROW_DTYPES(X) PT_WIDE_DTYPES(X)

enum DType : uint8_t {
#define PT_ENUMERATE(name, size) k_##name,
  PT_DTYPES(PT_ENUMERATE)
#undef PT_ENUMERATE
};

PT_INLINE constexpr int item_size(DType dtype) {
  switch (dtype) {
#define PT_SIZE(name, size) \
  case k_##name:            \
    return size;
    PT_DTYPES(PT_SIZE)
#undef PT_SIZE
  }
  return 0;
}

// Narrow dtypes convert to float without rounding, so a narrow pair needs no double arithmetic.
PT_INLINE constexpr bool is_narrow(DType dtype) { return dtype <= k_uint16; }
PT_INLINE constexpr bool is_integer(DType dtype) { return dtype >= k_bool && dtype <= k_uint64; }
PT_INLINE constexpr bool is_complex(DType dtype) { return dtype >= k_complex32; }

// The magnitude of a small float, given its exponent and fraction fields and no special value.
template <int kFractionBits, int kBias>
PT_INLINE float decode_magnitude(uint32_t fields) {
  const float rebias = bit_cast<float>(uint32_t{254 - kBias} << 23);
  return bit_cast<float>(fields << (23 - kFractionBits)) * rebias;
}

PT_INLINE float with_sign(float value, uint32_t negative) {
  return bit_cast<float>(bit_cast<uint32_t>(value) | negative << 31);
}

PT_INLINE float decode_float16(uint16_t bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const uint32_t fields = bits & 0x7fffu;
  const uint32_t special = fields >= 0x7c00u ? 0x7f800000u : 0u;
  const uint32_t finite = bit_cast<uint32_t>(decode_magnitude<10, 15>(fields));
  return with_sign(bit_cast<float>(finite | special), bits >> 15);
#endif
}

template <int kFractionBits, int kBias>
PT_INLINE float decode_float8(uint32_t bits, bool is_nan) {
  const float value = with_sign(decode_magnitude<kFractionBits, kBias>(bits & 0x7f), bits >> 7);
  return bit_cast<float>(bit_cast<uint32_t>(value) | (is_nan ? 0x7fc00000u : 0u));
}

PT_INLINE float load_narrow(DType dtype, const char* address) {
  if (dtype == k_float32) return read<float>(address);
  if (dtype == k_bfloat16) return bit_cast<float>(uint32_t{read<uint16_t>(address)} << 16);
  if (dtype == k_float16) return decode_float16(read<uint16_t>(address));
  if (dtype == k_zero) return 0;
  if (dtype == k_int16) return read<std::int16_t>(address);
  if (dtype == k_uint16) return read<uint16_t>(address);
  const uint32_t byte = read<uint8_t>(address);
  switch (dtype) {
    case k_float8_e4m3fn:
      return decode_float8<3, 7>(byte, (byte & 0x7f) == 0x7f);
    case k_float8_e5m2:
      return decode_float16(static_cast<uint16_t>(byte << 8));
    case k_float8_e4m3fnuz:
      return decode_float8<3, 8>(byte, byte == 0x80);
    case k_float8_e5m2fnuz:
      return decode_float8<2, 16>(byte, byte == 0x80);
    case k_float8_e8m0fnu:
      return bit_cast<float>(byte << 23 | (byte == 0 || byte == 0xff ? 0x400000u : 0u));
    case k_bool:
      return byte != 0;
    case k_int8:
      return static_cast<std::int8_t>(byte);
    default:
      return static_cast<float>(byte);
  }
}

// Any element without rounding: `real + rest + imag * i`. `rest` holds the low half of a 64-bit
// integer, with the integer's sign.
struct Number {
  double real, rest, imag;
};

PT_INLINE Number split_integer(uint64_t size, double sign) {
  const double high = static_cast<uint32_t>(size >> 32), low = static_cast<uint32_t>(size);
  return {sign * high * 0x1p32, sign * low, 0};
}

PT_INLINE Number load_number(DType dtype, const char* address) {
  switch (dtype) {
    case k_int32:
      return {static_cast<double>(read<std::int32_t>(address)), 0, 0};
    case k_uint32:
      return {static_cast<double>(read<uint32_t>(address)), 0, 0};
    case k_int64: {
      const uint64_t bits = read<uint64_t>(address);
      return bits >> 63 ? split_integer(0 - bits, -1) : split_integer(bits, 1);
    }
    case k_uint64:
      return split_integer(read<uint64_t>(address), 1);
    case k_float64:
      return {read<double>(address), 0, 0};
    case k_complex32:
      return {load_narrow(k_float16, address), 0, load_narrow(k_float16, address + 2)};
    case k_complex64:
      return {read<float>(address), 0, read<float>(address + 4)};
    case k_complex128:
      return {read<double>(address), 0, read<double>(address + 8)};
    default:
      return {load_narrow(dtype, address), 0, 0};
  }
}

// W is the working precision: float for a pair of narrow dtypes, double for any other.
template <class W>
PT_INLINE auto load_element(DType dtype, const char* address) {
  if constexpr (std::is_same_v<W, float>) {
    return load_narrow(dtype, address);
  } else {
    return load_number(dtype, address);
  }
}

// The spacing of a float dtype's values, for counting units in the last place (ULPs).
struct FloatGrid {
  int fraction_bits;
  int min_exponent;  // The smallest spacing is 2^min_exponent.
};

PT_INLINE constexpr FloatGrid float_grid(DType dtype) {
  switch (dtype) {
    case k_float32:
    case k_complex64:
      return {23, -149};
    case k_float16:
    case k_complex32:
      return {10, -24};
    case k_bfloat16:
      return {7, -133};
    case k_float8_e4m3fn:
      return {3, -9};
    case k_float8_e5m2:
      return {2, -16};
    case k_float8_e4m3fnuz:
      return {3, -10};
    case k_float8_e5m2fnuz:
      return {2, -17};
    case k_float8_e8m0fnu:
      return {0, -127};
    default:
      return {52, -1074};
  }
}

}  // namespace pt
