#include "bindings/convert.h"
#include "cpu/backend.h"
#include "cpu/threads.h"

namespace py = pybind11;

static pt::CpuBackend backend(size_t instruction_set, int threads) {
  return {*pt::supported_kernels().at(instruction_set), threads};
}

PYBIND11_MODULE(_cpu, module) {
  pt::define_common(module);
  py::list names;
  for (const pt::Kernels* kernels : pt::supported_kernels()) names.append(kernels->name);
  module.attr("INSTRUCTION_SETS") = names;
  module.def("attach_to_openmp", &pt::attach_to_openmp);
  module.def("compare", [](const py::list& jobs, size_t instruction_set, int threads) {
    return pt::compare(backend(instruction_set, threads), jobs);
  });
  module.def("agreement", [](const py::tuple& operands, size_t instruction_set, int threads) {
    return pt::agreement(backend(instruction_set, threads), operands);
  });
  module.def("capture", [](const py::tuple& work, size_t instruction_set, int threads) {
    pt::capture(backend(instruction_set, threads), work);
  });
  module.def("bootstrap", [](const py::tuple& work, size_t instruction_set, int threads) {
    pt::bootstrap(backend(instruction_set, threads), work);
  });
}
