// The interface that the CUDA and XPU modules share.
#pragma once

#include "bindings/convert.h"
#include "gpu/launcher.h"

namespace pt {

inline gpu::Launcher to_launcher(const py::tuple& target) {
  return {target[0].cast<int>(), target[1].cast<std::uintptr_t>(), target[2].cast<std::uintptr_t>(),
          target[3].cast<int>()};
}

inline void define_gpu_module(py::module_& module) {
  define_common(module);
  module.attr("SCRATCH_BYTES") = gpu::Launcher::scratch_bytes();
  module.def("compare", [](const py::list& jobs, const py::tuple& target) {
    return compare(to_launcher(target), jobs);
  });
  module.def("agreement", [](const py::tuple& operands, const py::tuple& target) {
    return agreement(to_launcher(target), operands);
  });
  module.def("capture", [](const py::tuple& work, const py::tuple& target) {
    capture(to_launcher(target), work);
  });
  module.def("bootstrap", [](const py::tuple& work, const py::tuple& target) {
    bootstrap(to_launcher(target), work);
  });
}

}  // namespace pt
