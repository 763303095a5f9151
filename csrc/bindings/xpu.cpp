#include <sycl/sycl.hpp>

#include "bindings/gpu.h"

// Lets a machine with no GPU execute the GPU kernels. The queue is never freed: the runtime may be
// gone by the time that static objects are destroyed.
static std::uintptr_t cpu_queue() {
  static auto* queue = new sycl::queue(sycl::cpu_selector_v, sycl::property::queue::in_order{});
  return reinterpret_cast<std::uintptr_t>(queue);
}

PYBIND11_MODULE(_xpu, module) {
  pt::define_gpu_module(module);
  module.attr("COMPILER_VERSION") = __INTEL_LLVM_COMPILER;
  module.def("cpu_queue", &cpu_queue);
  module.def("wait_for_cpu_queue",
             [] { reinterpret_cast<sycl::queue*>(cpu_queue())->wait_and_throw(); });
}
