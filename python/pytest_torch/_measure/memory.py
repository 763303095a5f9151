"""The peak of a GPU's allocations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def start_peak_memory(device: torch.device | str) -> Callable[[], float | None]:
    """Gives a function for the peak since now, in MiB over what is allocated now.

    That is None off CUDA and XPU, where torch keeps no count.
    """
    device = torch.device(device)
    if device.type not in ("cuda", "xpu"):
        return lambda: None
    runtime = getattr(torch, device.type)
    runtime.synchronize(device)
    runtime.reset_peak_memory_stats(device)
    before: int = runtime.memory_allocated(device)
    return lambda: float(runtime.max_memory_allocated(device) - before) / 2**20


def measure_peak_memory(
    fn: Callable[..., Any], /, *args: Any, device: torch.device | str = "cpu", **kwargs: Any
) -> float | None:
    """The extra peak of one call in MiB, on CUDA or XPU. Elsewhere it is None."""
    peak_so_far = start_peak_memory(device)
    fn(*args, **kwargs)
    return peak_so_far()
