// Turns any operand into runs: adjacent elements, in a form that the vector loops can load.
#pragma once

#include "cpu/simd.h"

namespace pt {
namespace {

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

// Hides the sum from the compiler, which would keep every multiple of a pitch and spill them all.
template <class Byte>
PT_INLINE void advance(Byte*& pointer, int64_t pitch) {
  pointer += pitch;
  asm("" : "+r"(pointer));
}

// Turns one vector from each of 16 / kSize columns into rows of 16 bytes.
template <int kSize>
PT_INLINE void transpose_vectors(const char* from, int64_t from_pitch, char* to, int64_t to_pitch) {
  constexpr int kSide = 16 / kSize;
  constexpr auto kBytes = std::make_integer_sequence<int, kVectorBytes>{};
  Bytes lines[kSide], mixed[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i, advance(from, from_pitch)) lines[i] = read<Bytes>(from);
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = interleave<kSize, false>(lines[i], lines[i + kSide / 2], kBytes);
      mixed[2 * i + 1] = interleave<kSize, true>(lines[i], lines[i + kSide / 2], kBytes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) lines[i] = mixed[i];
  }
#pragma GCC unroll 64
  for (int row = 0; row < kVectorBytes / kSize; ++row, advance(to, to_pitch)) {
    const auto* line = reinterpret_cast<const char*>(&lines[row % kSide]);
    memcpy(to, line + row / kSide * 16, 16);
  }
}

struct StridedTile {
  const char* start;
  int64_t row_stride, column_stride;
  int rows, columns;

  PT_INLINE const char* at(int row, int column) const {
    return start + row * row_stride + column * column_stride;
  }
};

// Copies a tile that runs down its rows in memory into rows `pitch` bytes apart. A band of the
// target, one cache line wide, is finished while it is in the first-level cache. The columns are
// too short and too far apart for the hardware to prefetch.
template <int kSize>
void transpose_tile(const StridedTile tile, char* to, int64_t pitch) {
  constexpr int kSide = 16 / kSize, kPerVector = kVectorBytes / kSize,
                kPerLine = kCacheLine / kSize;
  constexpr int kAhead = 16, kBand = 4 * kPerLine;
  const int rows = tile.row_stride == kSize ? tile.rows - tile.rows % kPerLine : 0;
  const int columns = tile.columns - tile.columns % kSide;
  for (int left = 0; left < columns; left += kPerLine) {
    for (int top = 0; top < rows; top += kBand) {
      for (int column = left; column < smaller(left + kPerLine, columns); column += kSide) {
        for (int row = top; row < smaller(top + kBand, rows); row += kPerLine) {
          if (column + kAhead + kSide <= columns) {
            const char* line = tile.at(row, column + kAhead);
            for (int i = 0; i < kSide; ++i, advance(line, tile.column_stride)) prefetch(line, 1);
          }
#pragma GCC unroll 4
          for (int i = row; i < row + kPerLine; i += kPerVector) {
            transpose_vectors<kSize>(tile.at(i, column), tile.column_stride,
                                     to + i * pitch + column * kSize, pitch);
          }
        }
      }
    }
  }
  for (int column = rows < tile.rows ? 0 : columns; column < tile.columns; ++column) {
    for (int row = column < columns ? rows : 0; row < tile.rows; ++row) {
      memcpy(to + row * pitch + column * kSize, tile.at(row, column), kSize);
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
    if constexpr (std::is_same_v<W, float> && (kDType == k_float16 || kDType == k_bfloat16)) {
      for (; i + kLanes<float> <= count; i += kLanes<float>) {
        const Floats values = load_vector<float, kDType>(run, i);
        memcpy(to + i, &values, sizeof values);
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
