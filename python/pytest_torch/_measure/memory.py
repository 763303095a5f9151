"""The peak of a GPU's allocations."""

from __future__ import annotations

from collections.abc import Callable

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
