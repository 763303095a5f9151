// The hot kernel: reads both operands once and marks the stretches that it cannot pass.
#pragma once

#include "gpu/batch.h"

namespace pt::gpu {

struct Stretches {
  uint64_t bits;

  PT_INLINE void merge(const Stretches& other) { bits |= other.bits; }
};

template <class W, class Types>
PT_INLINE bool tile_is_close(const Rule<W>& rule, const TileView& view, int thread) {
  constexpr int kLoads = 4;
  using Loaded = Round<W, Types, Types::kPerPack, kLoads>;
  bool close = view.tile.columns % Types::kPerPack == 0;
  for (int start = 0; start < view.end(); start += Loaded::kElements) {
    const Loaded round(view, start, thread);
    PT_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      PT_UNROLL
      for (int i = 0; i < Types::kPerPack; ++i) {
        close &= rule.surely_close(round.a[load][i], round.e[load][i]);
      }
    }
  }
  return close;
}

// Where one operand is stored transposed, a thread loads a small block by rows from one and by
// columns from the other. Runs of 8 threads go down the tile, so both read whole sectors.
constexpr int kRunShift = 3;
constexpr int kMinCrossedRowShift = kRunShift + 2;

template <class W, class Types>
PT_INLINE bool crossed_tile_is_close(const Rule<W>& rule, const TileView& view, int thread) {
  constexpr int kColumns = Types::kPerPack, kRows = kColumns < 4 ? kColumns : 4;
  const int across_shift = view.column_shift - bit_length(kColumns - 1);
  bool close = view.tile.columns % kColumns == 0 && view.tile.rows % kRows == 0;
  for (int block = thread; block < kTileElements / (kColumns * kRows); block += kGroupSize) {
    const int run = block >> kRunShift, down = block - (run << kRunShift);
    const int row = ((run >> across_shift << kRunShift) + down) * kRows;
    const int column = (run & ((1 << across_shift) - 1)) * kColumns;
    if (row + kRows > view.tile.rows || column + kColumns > view.tile.columns) continue;
    Elements<W, Types::kActualType, kColumns> a[kRows];
    Elements<W, Types::kExpectedType, kRows> e[kColumns];
    PT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      a[r].load(view.tile.data[kActual] + (row + r) * view.row_stride[kActual] + column * a->kSize);
    }
    PT_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      e[c].load(view.tile.data[kExpected] + (column + c) * view.column_stride[kExpected] +
                row * e->kSize);
    }
    PT_UNROLL
    for (int i = 0; i < kRows * kColumns; ++i) {
      close &= rule.surely_close(a[i / kColumns][i % kColumns], e[i % kColumns][i / kColumns]);
    }
  }
  return close;
}

// For any other dtype: reads the tile's bytes as words of 32 bits.
PT_INLINE bool tile_is_identical(TileView view, int size, int thread) {
  constexpr int kLoads = 4;
  using Loaded = Round<float, Pair<k_float32, k_float32>, kPackBytes / 4, kLoads>;
  uint32_t differences = view.tile.columns * size % kPackBytes;
  view.tile.columns = view.tile.columns * size / 4;
  view.column_shift += bit_length(size) - 3;
  for (int start = 0; start < view.end(); start += Loaded::kElements) {
    const Loaded round(view, start, thread);
    PT_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      PT_UNROLL
      for (int i = 0; i < kPackBytes / 4; ++i) {
        differences |= round.a[load].pack.words[i] ^ round.e[load].pack.words[i];
      }
    }
  }
  return differences == 0;
}

template <class W, class Passes>
PT_INLINE uint64_t screen_slice(const Job<W>& job, int slice, const Passes& passes) {
  uint64_t suspect = 0;
  int64_t step = 0;
  for (int64_t tile = slice; tile < job.tiling.tiles; tile += job.slices, ++step) {
    if (passes(TileView(job, tile))) continue;
    const uint64_t stretch = uint64_t{1} << (step >> job.stretch_shift);
    // Failures in two stretches suggest more: leave the rest to be read once, not twice.
    if (suspect & ~stretch) return suspect | (0 - stretch);
    suspect |= stretch;
  }
  return suspect;
}

template <class W>
struct Screen {
  static constexpr int kGroupsPerUnit = 3;
  Batch<W> batch;

  template <class Group>
  PT_INLINE void operator()(const Group& group) const {
    const Job<W>& job = batch.jobs[batch.job_of(group.index())];
    const DType* dtype = job.layout.dtype;
    const int slice = group.index() - job.first_slice, thread = group.thread();
    uint64_t suspect = ~uint64_t{0};
    const auto screen_values = [&](auto types) {
      const Rule<W> rule = job.rule;
      suspect = screen_slice(job, slice, [&](const TileView& view) {
        return tile_is_close<W, decltype(types)>(rule, view, thread);
      });
    };
    const auto screen_crossed = [&](auto types) {
      const Rule<W> rule = job.rule;
      suspect = screen_slice(job, slice, [&](const TileView& view) {
        return crossed_tile_is_close<W, decltype(types)>(rule, view, thread);
      });
    };
    if (job.crossed) with_common_pair<W>(dtype[kActual], dtype[kExpected], screen_crossed);
    if (job.packed && !with_common_pair<W>(dtype[kActual], dtype[kExpected], screen_values) &&
        job.same_bits_pass) {
      const int size = item_size(dtype[kActual]);
      suspect = screen_slice(
          job, slice, [&](const TileView& view) { return tile_is_identical(view, size, thread); });
    }
    suspect = merge_group(group, Stretches{suspect}).bits;
    if (thread == 0) batch.suspect[group.index()] = suspect;
  }
};

}  // namespace pt::gpu
