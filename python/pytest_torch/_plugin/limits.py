"""The ``latency`` fixture, and the limits on a test's time, memory and host syncs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator
from typing import Any

import pytest

from pytest_torch._core.tolerances import non_negative
from pytest_torch._plugin import markers


def pytest_configure(config: pytest.Config) -> None:
    markers.register(
        config,
        "torch_max_latency(ms): the limit of what the latency fixture measures",
        "torch_max_memory(mb): the limit of the test's peak allocation on a CUDA or XPU device",
        "torch_no_host_sync: fail if the test makes the host wait for a CUDA device",
    )


def pytest_runtest_setup(item: pytest.Item) -> None:
    if marker := item.get_closest_marker("torch_max_memory"):
        markers.applied(marker, _megabytes)
    if marker := item.get_closest_marker("torch_max_latency"):
        markers.applied(marker, _milliseconds)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """Around the test's body alone: its fixtures may well move data."""
    memory, no_sync = map(item.get_closest_marker, ("torch_max_memory", "torch_no_host_sync"))
    if not (memory or no_sync) or not (gpu := markers.gpu_of(item)):
        yield
        return
    from pytest_torch._checks.sync import forbid_host_sync
    from pytest_torch._measure.memory import start_peak_memory

    peak_so_far = start_peak_memory(gpu)
    with forbid_host_sync() if no_sync and gpu.startswith("cuda") else contextlib.nullcontext():
        outcome = yield
    if memory and not outcome.excinfo:
        peak, limit = peak_so_far() or 0, markers.applied(memory, _megabytes)
        if peak > limit:
            message = f"Peak memory {peak:.1f} MB on {gpu} exceeds the limit of {limit:g} MB"
            outcome.force_exception(pytest.fail.Exception(message, pytrace=False))


@pytest.fixture
def latency(request: pytest.FixtureRequest, torch_device: str) -> Callable[..., float]:
    """``latency(fn, *args, warmup=5, iters=20, **kwargs)``: the median time in milliseconds."""
    from pytest_torch._measure.timing import measure_latency

    marker = request.node.get_closest_marker("torch_max_latency")

    def measure(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> float:
        __tracebackhide__ = True
        counts = {name: kwargs.pop(name) for name in ("warmup", "iters") if name in kwargs}
        stats = measure_latency(lambda: fn(*args, **kwargs), device=torch_device, **counts)
        if marker and stats.median_ms > (limit := markers.applied(marker, _milliseconds)):
            raise AssertionError(
                f"Median latency {stats.median_ms:.3f} ms exceeds the limit of {limit:g} ms"
            )
        return stats.median_ms

    return measure


def _megabytes(mb: float) -> float:
    return non_negative("mb", mb)


def _milliseconds(ms: float) -> float:
    return non_negative("ms", ms)
