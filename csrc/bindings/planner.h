// The one place that decides whether a tensor's values can be read through its pointer.
//
// It asks torch through the Python interface, so nothing links libtorch. It is not written in
// Python because these questions are most of the time that a small comparison takes.
#pragma once

#include <pybind11/pybind11.h>

#include "core/layout.h"

namespace pt {

namespace py = pybind11;

class JobPlanner {
 public:
  // `codes` maps torch's dtypes to ours. Only tensors of exactly the `plain_types` are read.
  JobPlanner(py::object device, py::dict codes, py::tuple plain_types)
      : device_(device), codes_(codes), plain_types_(plain_types) {}

  // A (actual, expected, mask, rule) as a job, or None unless all of it can be read in place.
  py::object job(const py::tuple& pair) const {
    try {
      py::tuple job(2 + kOperands);
      py::object shape;
      for (int k = 0; k < kOperands; ++k) {
        py::object operand = pair[k];
        if (k == kActual || !operand.is_none()) {
          operand = view(operand, shape);
          if (!operand) return py::none();
        }
        job[1 + k] = operand;
      }
      job[0] = shape;
      job[1 + kOperands] = pair[kOperands];
      return std::move(job);
    } catch (const py::error_already_set& error) {
      // Sparse, nested and opaque tensors have no pointer or no shape to give.
      if (!error.matches(PyExc_RuntimeError)) throw;
      return py::none();
    }
  }

 private:
  // Null if unreadable. Sets `shape`, or requires it if it is already set.
  py::object view(py::handle tensor, py::object& shape) const {
    if (!is_plain(tensor) || !device_.equal(tensor.attr(device_name_))) return {};
    const py::handle code = PyDict_GetItem(codes_.ptr(), tensor.attr(dtype_).ptr());
    if (!code) return {};
    const auto dtype = static_cast<DType>(integer(code));
    // Conjugate and negative views share unmodified memory.
    if (call(tensor, is_neg_).is(true_)) return {};
    if (is_complex(dtype) && call(tensor, is_conj_).is(true_)) return {};

    const py::object own_shape = tensor.attr(shape_);
    if (shape && !own_shape.equal(shape)) return {};
    shape = own_shape;
    const py::object start = call(tensor, data_ptr_), strides = call(tensor, stride_);
    const auto rank = PyTuple_Size(shape.ptr());
    if (rank > kMaxRank) return {};
    int64_t span = 1;
    for (int i = 0; i < rank; ++i) {
      const int64_t size = integer(PyTuple_GetItem(shape.ptr(), i));
      if (size < 1) return {};
      span += (size - 1) * integer(PyTuple_GetItem(strides.ptr(), i));
    }

    // Meta, functional and zero tensors have a storage with no memory, and a shrunk storage keeps
    // its tensor's shape.
    if (!address(start)) return {};
    const py::object storage = call(tensor, untyped_storage_);
    const uint64_t base = address(call(storage, data_ptr_));
    const uint64_t end = address(start) + span * item_size(dtype);
    if (!base || end > base + integer(call(storage, nbytes_))) return {};
    return py::make_tuple(start, code, strides);
  }

  bool is_plain(py::handle tensor) const {
    for (const py::handle type : plain_types_) {
      if (type.is(py::type::handle_of(tensor))) return true;
    }
    return false;
  }

  static py::object call(py::handle object, const py::str& method) {
    PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  static int64_t integer(py::handle number) { return number.cast<int64_t>(); }
  static uint64_t address(py::handle number) { return number.cast<uint64_t>(); }

  static py::str interned(const char* name) {
    return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(name));
  }

  py::object device_;
  py::dict codes_;
  py::tuple plain_types_;
  py::bool_ true_{true};
  py::str device_name_ = interned("device"), dtype_ = interned("dtype"), shape_ = interned("shape");
  py::str is_neg_ = interned("is_neg"), is_conj_ = interned("is_conj");
  py::str data_ptr_ = interned("data_ptr"), stride_ = interned("stride");
  py::str untyped_storage_ = interned("untyped_storage"), nbytes_ = interned("nbytes");
};

}  // namespace pt
