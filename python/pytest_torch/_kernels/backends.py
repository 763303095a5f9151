"""Which back end serves each device, and why."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from pytest_torch import _native
from pytest_torch._core.errors import NativeBackendError, NativeBackendWarning
from pytest_torch._kernels import known_answer
from pytest_torch._kernels.native import CpuBackend, GpuBackend, NativeBackend


@dataclass
class Choice:
    backend: NativeBackend | None
    reason: str
    should_warn: bool = False

    def __str__(self) -> str:
        return f"{'native' if self.backend else 'portable'} ({self.reason})"


_choices: dict[torch.device, Choice] = {}
_native_required = False


@contextlib.contextmanager
def requiring_native(required: bool = True) -> Iterator[None]:
    global _native_required
    before, _native_required = _native_required, required
    try:
        yield
    finally:
        _native_required = before


def choice_for(device: torch.device) -> Choice:
    """Loads and tries the device's module on first use. An accelerator needs its index."""
    return _choices.get(device) or _choices.setdefault(device, _choose(device))


def native_backend(device: torch.device) -> NativeBackend | None:
    choice = choice_for(device)
    if choice.backend is None:
        message = f"no native kernels for {device}: {choice.reason}"
        if _native_required:
            raise NativeBackendError(f"{message} (--torch-require-native is set)")
        if choice.should_warn:
            choice.should_warn = False
            message += ". Using the portable path, which gives the same results more slowly."
            warnings.warn(message, NativeBackendWarning, stacklevel=2)
    return choice.backend


def has_float64(device: torch.device) -> bool:
    if device.type == "xpu":
        return bool(torch.xpu.get_device_properties(device).has_fp64)
    return device.type in ("cpu", "cuda")


def _choose(device: torch.device) -> Choice:
    if device.type not in _native.MODULES:
        return Choice(None, f"there is no module for {device.type}")
    if device.type == "cuda" and torch.version.hip:
        return Choice(None, "there is no module for ROCm")
    try:
        return _open_cpu() if device.type == "cpu" else _open_gpu(device)
    except (ImportError, RuntimeError) as error:
        return Choice(None, str(error), should_warn=True)


def _open_cpu() -> Choice:
    backend = CpuBackend(_native.load("cpu"))
    threads = "torch's threads" if backend.threaded else "one thread: no OpenMP pool to join"
    return Choice(backend, f"{backend.instruction_set}, {threads}")


def _open_gpu(device: torch.device) -> Choice:
    module = _native.load(device.type)
    if device.type == "xpu":
        # A queue crosses from torch's SYCL runtime to ours, and the ABI changes with the year.
        ours, theirs = str(module.COMPILER_VERSION), str(getattr(torch.version, "xpu", None))
        if ours[:4] != theirs[:4]:
            raise ImportError(f"the module was built with oneAPI {ours}, and torch with {theirs}")
    backend = GpuBackend(module, device, has_float64(device))
    known_answer.verify(backend)
    name = getattr(torch, device.type).get_device_name(device)
    limit = "" if backend.has_float64 else "; no float64, so wider dtypes go to the CPU"
    return Choice(backend, f"{name}, known-answer run passed{limit}")
