// The CPU back end: plans the work and spreads it over threads.
#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace pt {

struct CpuBackend {
  const Kernels& kernels;
  int threads;

  std::vector<Summary<double>> compare(const std::vector<Comparison>& comparisons) const;
  Agreement agreement(const Layout& layout) const;
  void capture(const Capture& job) const;
  void bootstrap(const Bootstrap& job) const;
};

}  // namespace pt
