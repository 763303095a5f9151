"""Times calls, waiting for the device after each."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from pytest_torch._core.arguments import at_least
from pytest_torch._tensors.devices import synchronize


@dataclass
class LatencyStats:
    """The times of ``iters`` calls, in milliseconds."""

    median_ms: float
    min_ms: float
    max_ms: float
    iters: int
    p90_ms: float = 0.0


def measure_latency(
    fn: Callable[..., Any],
    /,
    *args: Any,
    device: torch.device | str = "cpu",
    warmup: int = 5,
    iters: int = 20,
    **kwargs: Any,
) -> LatencyStats:
    """Time ``fn(*args, **kwargs)`` after ``warmup`` calls, each until ``device`` has finished."""
    at_least("iters", iters, 1)
    device = torch.device(device)
    for _ in range(at_least("warmup", warmup, 0)):
        fn(*args, **kwargs)
    synchronize(device)
    times = []
    for _ in range(iters):
        start = time.perf_counter()
        fn(*args, **kwargs)
        synchronize(device)
        times.append((time.perf_counter() - start) * 1e3)
    times.sort()
    p90 = times[math.ceil(0.9 * iters) - 1]
    return LatencyStats(statistics.median(times), times[0], times[-1], iters, p90)
