// The kernels that are compiled once per instruction set. They own no threads.
#pragma once

#include <vector>

#include "core/agreement.h"
#include "core/bootstrap.h"
#include "core/capture.h"
#include "core/summary.h"

namespace pt {

template <class W>
struct CpuPlan {
  Comparison comparison;
  Tiling tiling;
  Rule<W> rule;
};

// Hands out the tiles of one comparison to whichever thread is free, `batch` at a time.
struct TileQueue {
  int64_t next = 0, batch = 1;

  PT_INLINE int64_t take() { return __atomic_fetch_add(&next, batch, __ATOMIC_RELAXED); }
};

struct Kernels {
  const char* name;
  void (*compare_narrow)(const CpuPlan<float>&, TileQueue&, Summary<float>&);
  void (*compare_wide)(const CpuPlan<double>&, TileQueue&, Summary<double>&);
  RowSums (*sum_row)(const Rows&, int64_t row, int64_t column, int64_t end);
  Measures (*capture)(const Capture&, int64_t start, int64_t end);
  int64_t (*sum_resample)(const Bootstrap&, uint32_t resample);
};

// Those that this processor can run, the fastest first.
const std::vector<const Kernels*>& supported_kernels();

}  // namespace pt
