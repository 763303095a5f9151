// What the bindings see of a launcher. Each GPU module links exactly one definition of these.
#pragma once

#include <vector>

#include "core/agreement.h"
#include "core/bootstrap.h"
#include "core/capture.h"
#include "core/summary.h"

namespace pt::gpu {

// Errors of the device or its runtime are thrown as std::exception.
struct Launcher {
  int device;              // CUDA's ordinal. A SYCL queue knows its own device.
  std::uintptr_t stream;   // A cudaStream_t or a sycl::queue*.
  std::uintptr_t scratch;  // Device memory of scratch_bytes().
  int subgroup_size;       // Of SYCL launches; 0 takes the widest that the device has.

  std::vector<Summary<double>> compare(const std::vector<Comparison>& comparisons) const;
  Agreement agreement(const Layout& layout) const;
  // These two only queue their work, which leaves its results on the device.
  void capture(const Capture& job) const;
  void bootstrap(const Bootstrap& job) const;

  static size_t scratch_bytes();
};

}  // namespace pt::gpu
