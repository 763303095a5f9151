// Turns any operand into runs: adjacent elements, in a form that the vector loops can load.
#pragma once

#include "cpu/simd.h"

namespace pt {
namespace {

constexpr int kCacheLine = 64;

template <DType kDType>
using DTypeTag = std::integral_constant<DType, kDType>;

// Calls `body` with the dtype as a constant, so that its loop is compiled for each.
template <class Body>
PT_INLINE void with_dtype(DType dtype, Body body) {
  switch (dtype) {
#define PT_CASE(name, size) \
  case k_##name:            \
    return body(DTypeTag<k_##name>{});
    PT_DTYPES(PT_CASE)
#undef PT_CASE
  }
}

template <class Body>
PT_INLINE void with_item_size(int size, Body body) {
  if (size == 1) body(std::integral_constant<int, 1>{});
  if (size == 2) body(std::integral_constant<int, 2>{});
  if (size == 4) body(std::integral_constant<int, 4>{});
  if (size == 8) body(std::integral_constant<int, 8>{});
  if (size == 16) body(std::integral_constant<int, 16>{});
}

PT_INLINE void prefetch(const char* start, int bytes) {
  for (int i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(start + i, 0, 2);
}

// The elements where they lie if they are adjacent, or else copied to `buffer`.
const char* as_run(const char* start, int64_t stride, int size, int count, char* buffer) {
  if (stride == size) return start;
  with_item_size(size, [&](auto bytes) {
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) memcpy(buffer + i * bytes, start + i * stride, bytes);
  });
  return buffer;
}

template <int kSize>
PT_INLINE void transpose_square(const char* from, int64_t from_pitch, char* to, int64_t to_pitch) {
  constexpr int kSide = 16 / kSize;
  Bytes16 lines[kSide], mixed[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) lines[i] = read<Bytes16>(from + i * from_pitch);
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      interleave<kSize>(lines[i], lines[i + kSide / 2], mixed[2 * i], mixed[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) lines[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) memcpy(to + i * to_pitch, &lines[i], 16);
}

struct StridedTile {
  const char* start;
  int64_t row_stride, column_stride;
  int rows, columns;
};

// Copies a tile that runs down its rows in memory into rows `pitch` bytes apart.
template <int kSize>
void transpose_tile(const StridedTile tile, char* to, int64_t pitch) {
  constexpr int kSide = 16 / kSize, kRowsPerLine = kCacheLine / kSize;
  constexpr int kColumnsAhead = kSide < 8 ? 8 : kSide;
  for (int column = 0; column < tile.columns; column += kSide) {
    const char* strip = tile.start + column * tile.column_stride;
    const int width = smaller(kSide, tile.columns - column);
    int row = 0;
    if (width == kSide && tile.row_stride == kSize) {
      // The strips are too short and too far apart for the hardware to prefetch.
      const bool more = column + kColumnsAhead + kSide <= tile.columns;
      for (; row + kSide <= tile.rows; row += kSide) {
        const char* square = strip + row * kSize;
        if (more && row % kRowsPerLine == 0) {
          for (int i = 0; i < kSide; ++i) {
            prefetch(square + (kColumnsAhead + i) * tile.column_stride, 1);
          }
        }
        transpose_square<kSize>(square, tile.column_stride, to + row * pitch + column * kSize,
                                pitch);
      }
    }
    for (; row < tile.rows; ++row) {
      for (int i = 0; i < width; ++i) {
        memcpy(to + row * pitch + (column + i) * kSize,
               strip + row * tile.row_stride + i * tile.column_stride, kSize);
      }
    }
  }
}

// Converts a run of real elements, and pads it with zeros to whole vectors. Returns whether every
// value was kept exactly, which fails only for 64-bit integers.
template <class W>
bool widen(DType dtype, const char* run, int count, W* __restrict to) {
  uint64_t large = 0;
  with_dtype(dtype, [&](auto tag) {
    constexpr DType kDType = tag;
    int i = 0;
    if constexpr (kDType == k_float16) {
      for (; i + kLanes<float> <= count; i += kLanes<float>) {
        const Floats values = load_vector<float, kDType>(run, i);
        for (int lane = 0; lane < kLanes<float>; ++lane) to[i + lane] = values[lane];
      }
    }
    for (; i < count; ++i) {
      const char* address = run + i * item_size(kDType);
      if constexpr (is_narrow(kDType)) {
        to[i] = load_narrow(kDType, address);
      } else if constexpr (std::is_same_v<W, double> && !is_complex(kDType)) {
        const Number value = load_number(kDType, address);
        to[i] = value.real + value.rest;
        if constexpr (kDType == k_int64 || kDType == k_uint64) large |= magnitude(to[i]) >= 0x1p53;
      }
    }
  });
  for (int i = count; i % kLanes<W>; ++i) to[i] = 0;
  return !large;
}

void load_numbers(DType dtype, const char* run, int count, Number* __restrict to) {
  with_dtype(dtype, [&](auto tag) {
    for (int i = 0; i < count; ++i) to[i] = load_number(tag, run + i * item_size(tag));
  });
}

}  // namespace
}  // namespace pt
