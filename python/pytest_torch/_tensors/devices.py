"""Which devices and dtypes this machine can run."""

from __future__ import annotations

import functools

import torch

from pytest_torch._core.tolerances import DEVICE_TYPES
from pytest_torch._kernels.backends import choice_for


def available_devices() -> list[str]:
    """``cpu``, then whichever of ``cuda``, ``xpu`` and ``mps`` is usable."""
    return [name for name in DEVICE_TYPES if device_count(name)]


def device_count(device_type: str) -> int:
    if device_type == "cpu":
        return 1
    if device_type == "mps":
        return int(torch.backends.mps.is_available())
    runtime = getattr(torch, device_type, None)
    return runtime.device_count() if runtime and runtime.is_available() else 0


def is_available(name: str) -> bool:
    device = torch.device(name)
    return (device.index or 0) < device_count(device.type)


def synchronize(device: torch.device | str) -> None:
    device = torch.device(device)
    if device.type in ("cuda", "xpu"):
        getattr(torch, device.type).synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def as_dtype(dtype: torch.dtype | str) -> torch.dtype:
    found = getattr(torch, dtype.removeprefix("torch."), None) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype):
        raise ValueError(f"unknown dtype {dtype!r}; use one such as torch.float16 or 'bfloat16'")
    return found


@functools.cache
def can_run(device: str, dtype: torch.dtype) -> bool:
    try:
        square = torch.ones(2, 2, dtype=dtype, device=device)
        (square @ square).cpu()
    except (RuntimeError, TypeError) as error:
        # A device that is out of memory or has crashed must fail the test, not skip it.
        if not any(words in str(error).lower() for words in ("support", "implemented")):
            raise
        return False
    return True


def describe_backend(name: str) -> str:
    """Which back end serves a device, and why. This loads the device's module and tries it."""
    if not is_available(name):
        return f"{name}: not available"
    # A tensor's device has the index that a bare name leaves out.
    return f"{name}: {choice_for(torch.empty(0, device=name).device)}"
