#include "bindings/gpu.h"

PYBIND11_MODULE(_cuda, module) { pt::define_gpu_module(module); }
