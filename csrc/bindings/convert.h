// Python's tuples to the core's structs and back. The formats are in `_native/_cpu.pyi`.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

#include "bindings/planner.h"
#include "core/agreement.h"
#include "core/bootstrap.h"
#include "core/capture.h"
#include "core/denormals.h"
#include "core/summary.h"

namespace pt {

inline Layout to_layout(const py::tuple& operands) {
  const auto shape = operands[0].cast<py::tuple>();
  if (shape.size() > kMaxRank) throw py::value_error("too many dimensions for the kernels");
  Layout layout{};
  layout.rank = static_cast<int>(shape.size());
  int64_t index_stride = 1;
  for (int i = 0; i < layout.rank; ++i) {
    Axis& axis = layout.axes[i];
    axis.size = shape[layout.rank - 1 - i].cast<int64_t>();
    if (axis.size < 1) throw py::value_error("the kernels take no empty tensor");
    axis.index_stride = index_stride;
    index_stride *= axis.size;
  }
  for (int k = 0; k < kOperands; ++k) {
    layout.dtype[k] = k_zero;
    if (operands[1 + k].is_none()) continue;
    const auto view = operands[1 + k].cast<py::tuple>();
    const auto strides = view[2].cast<py::tuple>();
    layout.data[k] = reinterpret_cast<const char*>(view[0].cast<std::uintptr_t>());
    layout.dtype[k] = static_cast<DType>(view[1].cast<uint8_t>());
    for (int i = 0; i < layout.rank; ++i) {
      Axis& axis = layout.axes[i];
      if (axis.size == 1) continue;  // Its stride may be anything.
      axis.stride[k] = strides[layout.rank - 1 - i].cast<int64_t>() * item_size(layout.dtype[k]);
    }
  }
  return layout;
}

inline Comparison to_comparison(const py::tuple& job) {
  const auto rule = job[4].cast<py::tuple>();
  return {to_layout(job),
          {rule[0].cast<double>(), rule[1].cast<double>(), rule[2].cast<uint64_t>(),
           rule[3].cast<bool>()}};
}

inline py::object to_python(const Summary<double>& summary) {
  const Tally<double>& t = summary.tally;
  if (t.clean()) return py::none();
  py::list worst;
  for (const auto& item : summary.worst.items) {
    if (item.error > 0) worst.append(py::make_tuple(item.error, item.index));
  }
  return py::make_tuple(t.undecided, t.beyond, t.nans, t.infs, t.first_nan, t.first_inf, t.lowest,
                        t.highest, t.excess.relative, t.excess.atol_needed, t.excess.rtol_needed,
                        worst);
}

template <class Backend>
py::list compare(Backend backend, const py::list& jobs) {
  const KeepDenormals keep;
  std::vector<Comparison> comparisons;
  comparisons.reserve(jobs.size());
  for (const py::handle job : jobs) comparisons.push_back(to_comparison(job.cast<py::tuple>()));
  std::vector<Summary<double>> summaries;
  {
    const py::gil_scoped_release release;
    summaries = backend.compare(comparisons);
  }
  py::list results;
  for (const auto& summary : summaries) results.append(to_python(summary));
  return results;
}

template <class Backend>
py::tuple agreement(Backend backend, const py::tuple& operands) {
  const KeepDenormals keep;
  const Layout layout = to_layout(operands);
  Agreement a;
  {
    const py::gil_scoped_release release;
    a = backend.agreement(layout);
  }
  return py::make_tuple(a.extreme_rows, a.max_error, a.error, a.squared_error, a.expected_squares,
                        a.cosines, a.top1_matches);
}

template <class T>
T* to_pointer(py::handle address) {
  return reinterpret_cast<T*>(address.cast<std::uintptr_t>());
}

template <class Backend>
void capture(Backend backend, const py::tuple& work) {
  const KeepDenormals keep;
  const auto [layout, tolerance] = to_comparison(work[0].cast<py::tuple>());
  const Capture job = {{layout.data[kActual], layout.data[kExpected]},
                       {layout.dtype[kActual], layout.dtype[kExpected]},
                       layout.numel(),
                       tolerance.rtol,
                       tolerance.atol,
                       to_pointer<char>(work[1]),
                       to_pointer<Measures>(work[2])};
  const py::gil_scoped_release release;
  backend.capture(job);
}

template <class Backend>
void bootstrap(Backend backend, const py::tuple& work) {
  const auto count = work[3].cast<uint32_t>(), resamples = work[4].cast<uint32_t>();
  if (!count || !resamples) throw py::value_error("there is nothing to resample");
  const Bootstrap job = {to_pointer<int64_t>(work[0]),
                         to_pointer<int64_t>(work[1]),
                         to_pointer<int64_t>(work[2]),
                         count,
                         resamples,
                         work[5].cast<uint64_t>(),
                         (0 - count) % count};
  const py::gil_scoped_release release;
  backend.bootstrap(job);
}

inline void define_common(py::module_& module) {
  py::dict codes;
  py::list narrow;
#define PT_EXPORT(name, size)                \
  codes[#name] = static_cast<int>(k_##name); \
  if (is_narrow(k_##name)) narrow.append(#name);
  PT_DTYPES(PT_EXPORT)
#undef PT_EXPORT
  module.attr("DTYPE_CODES") = codes;
  module.attr("NARROW_DTYPES") = narrow;
  py::class_<JobPlanner>(module, "JobPlanner", py::module_local())
      .def(py::init<py::object, py::dict, py::tuple>())
      .def("job", &JobPlanner::job);
}

}  // namespace pt
