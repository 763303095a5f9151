"""Latency and peak memory against this machine's baseline."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest
import torch

from pytest_torch._core.messages import itemize
from pytest_torch._core.tolerances import non_negative
from pytest_torch._measure.memory import measure_peak_memory
from pytest_torch._measure.timing import measure_latency
from pytest_torch._storage.baselines import PerfStore


@dataclass
class PerfResult:
    """Memory is None where the device keeps no count."""

    latency_ms: float
    peak_memory_mb: float | None
    baseline_latency_ms: float | None = None
    baseline_peak_memory_mb: float | None = None
    updated: bool = False


class Regression(AssertionError):
    pass


def hardware_of(device: torch.device | str) -> str:
    kind = torch.device(device).type
    if kind in ("cuda", "xpu"):
        return f"{kind}:{getattr(torch, kind).get_device_name(device)}"
    processor = platform.processor() or platform.machine()
    return f"{kind}:{platform.system()}-{platform.machine()}-{processor}-{os.cpu_count()}c"


def compare_perf(
    store: PerfStore,
    key: str,
    hardware: str,
    latency_ms: float,
    peak_memory_mb: float | None,
    *,
    update: bool = False,
    strict: bool = False,
    latency_tolerance: float = 0.25,
    latency_slack_ms: float = 0.05,
    memory_tolerance: float = 0.1,
    memory_slack_mb: float = 1.0,
) -> PerfResult:
    """Assert that neither figure is above ``baseline * (1 + tolerance) + slack``.

    With no baseline for the key on this hardware it skips, or fails if ``strict``.
    """
    __tracebackhide__ = True
    figures = {"latency_ms": latency_ms, "peak_memory_mb": peak_memory_mb}
    for name, value in figures.items():
        if (value is not None or name == "latency_ms") and math.isinf(non_negative(name, value)):
            raise ValueError(f"{name} must be finite")
    limits = {
        "latency_ms": (
            non_negative("latency_tolerance", latency_tolerance),
            non_negative("latency_slack_ms", latency_slack_ms),
        ),
        "peak_memory_mb": (
            non_negative("memory_tolerance", memory_tolerance),
            non_negative("memory_slack_mb", memory_slack_mb),
        ),
    }
    full_key = f"{key}|{hardware}"
    if update:
        memory = None if peak_memory_mb is None else round(float(peak_memory_mb), 3)
        entry = {"latency_ms": round(float(latency_ms), 4), "peak_memory_mb": memory}
        store.set(full_key, {**entry, "torch": str(torch.__version__)})
        return PerfResult(latency_ms, peak_memory_mb, updated=True)
    if not (baseline := read_baseline(store, full_key)):
        absent = f"No performance baseline for {full_key!r}; record it with --torch-update-perf"
        if strict:
            raise AssertionError(absent)
        pytest.skip(absent)
    problems = []
    for name, before in baseline.items():
        value, limit = figures[name], before * (1 + limits[name][0]) + limits[name][1]
        if value is not None and value > limit:
            what, unit = ("latency", "ms") if name == "latency_ms" else ("peak memory", "MB")
            problems.append(f"{what} {value:.3f} {unit}, baseline {before:.3f}, limit {limit:.3f}")
    if problems:
        raise Regression(itemize(f"Performance regression in {key!r} on {hardware}", problems))
    return PerfResult(
        latency_ms, peak_memory_mb, baseline["latency_ms"], baseline.get("peak_memory_mb")
    )


def check_perf(
    store: PerfStore,
    key: str,
    fn: Callable[..., Any],
    *args: Any,
    device: torch.device | str = "cpu",
    update: bool = False,
    strict: bool = False,
    latency_tolerance: float = 0.25,
    latency_slack_ms: float = 0.05,
    memory_tolerance: float = 0.1,
    memory_slack_mb: float = 1.0,
    warmup: int = 5,
    iters: int = 20,
) -> PerfResult:
    """Measure ``fn(*args)``, and `compare_perf`. A regression must show in a second measurement."""
    __tracebackhide__ = True
    work = functools.partial(fn, *args)

    def attempt() -> PerfResult:
        __tracebackhide__ = True
        return compare_perf(
            store,
            key,
            hardware_of(device),
            measure_latency(work, device=device, warmup=warmup, iters=iters).median_ms,
            measure_peak_memory(work, device=device),
            update=update,
            strict=strict,
            latency_tolerance=latency_tolerance,
            latency_slack_ms=latency_slack_ms,
            memory_tolerance=memory_tolerance,
            memory_slack_mb=memory_slack_mb,
        )

    return confirmed(attempt)


def confirmed(attempt: Callable[[], PerfResult]) -> PerfResult:
    """A busy machine slows one measurement. A regression slows both."""
    __tracebackhide__ = True
    with contextlib.suppress(Regression):
        return attempt()
    return attempt()


def read_baseline(store: PerfStore, full_key: str) -> dict[str, float]:
    if (entry := store.get(full_key)) is None:
        return {}
    names = ["latency_ms"] + ["peak_memory_mb"] * (entry.get("peak_memory_mb") is not None)
    return {name: store.number(full_key, name, entry.get(name)) for name in names}
