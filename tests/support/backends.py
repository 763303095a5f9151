"""Every way that this machine can run the kernels."""

import functools
import os

import pytest
import torch

from pytest_torch import _native
from pytest_torch._kernels import backends
from pytest_torch._kernels.chunks import CPU
from pytest_torch._kernels.native import CpuBackend, NativeBackend
from pytest_torch._tensors.devices import is_available

INSTRUCTION_SETS = _native.load("cpu").INSTRUCTION_SETS
GPUS = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "xpu")]
SYCL_ON_CPU = [pytest.param(f"sycl-{lanes}", marks=pytest.mark.sycl) for lanes in (32, 16)]
NAMES = [*INSTRUCTION_SETS, "portable", *SYCL_ON_CPU, *GPUS]
NAMES += [pytest.param("portable-cuda", marks=pytest.mark.gpu)]
OTHER_BUILDS = [
    pytest.param(name, marks=pytest.mark.toolchain)
    for name in (*(f"sanitized-{name}" for name in INSTRUCTION_SETS), "qemu-neon")
]


class SyclOnCpu(NativeBackend):
    """The GPU kernels, executed by SYCL's CPU device on ordinary CPU tensors."""

    def __init__(self, lanes, has_float64=True):
        if reason := _why_no_sycl():
            (pytest.fail if os.environ.get("PYTEST_TORCH_XPU") == "ON" else pytest.skip)(reason)
        super().__init__(_native.load("xpu"), CPU, has_float64)
        self.lanes = lanes

    def _call(self, kernel, work):
        # Torch's allocator hands out dirty memory.
        scratch = torch.full((self.module.SCRATCH_BYTES,), 0x5A, dtype=torch.uint8)
        result = kernel(work, (0, self.module.cpu_queue(), scratch.data_ptr(), self.lanes))
        self.module.wait_for_cpu_queue()  # Torch's CPU operations are not in that queue.
        return result


@functools.cache
def _why_no_sycl():
    if reason := _native.absence("xpu"):
        return f"no SYCL module: {reason}"
    try:
        _native.load("xpu").cpu_queue()
    except (ImportError, RuntimeError) as error:
        return f"no SYCL CPU device: {error}"
    return None


def gpu_device(name):
    if not is_available(name):
        pytest.skip(f"no {name} device")
    return torch.device(name, 0)


def serve(monkeypatch, device, backend):
    monkeypatch.setitem(backends._choices, device, backends.Choice(backend, "chosen by the test"))
    monkeypatch.setattr(backends, "_native_required", False)


def install(monkeypatch, name):
    """Makes the named back end serve a device, and returns that device."""
    if name in ("cuda", "xpu"):
        device = gpu_device(name)
        assert backends.choice_for(device).backend, backends.choice_for(device).reason
        return device
    device = gpu_device("cuda") if name == "portable-cuda" else CPU
    if name.startswith("portable"):
        serve(monkeypatch, device, None)
    elif name.startswith("sycl"):
        serve(monkeypatch, device, SyclOnCpu(int(name.removeprefix("sycl-"))))
    else:
        serve(monkeypatch, device, CpuBackend(_native.load("cpu"), name))
    return device
