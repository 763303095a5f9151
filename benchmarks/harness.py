"""What the benchmarks share: operands, side-by-side timing and a Markdown table."""

from __future__ import annotations

import ctypes
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

DTYPES = (torch.float32, torch.bfloat16, torch.float16)

Action = Callable[[], object]


def close_pair(shape: Sequence[int], dtype: torch.dtype, device: str) -> list[torch.Tensor]:
    """Actual and expected: normal draws, and each one's neighbour in the dtype."""
    expected = torch.empty(shape, dtype=dtype, device=device).normal_()
    bits = expected.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize])
    return [(bits ^ 1).view(dtype), expected]


def with_few_failures(actual: torch.Tensor, count: int = 20) -> torch.Tensor:
    spoiled = actual.clone()
    spoiled.view(-1)[torch.randint(actual.numel(), (count,), device=actual.device)] += 1
    return spoiled


def with_all_failing(actual: torch.Tensor) -> torch.Tensor:
    return actual + torch.empty_like(actual).uniform_(1, 2)


def failing(check: Callable[..., object], *operands: Any) -> Action:
    """Times the message too, and stops the benchmark if the check passes."""

    def action() -> str:
        try:
            check(*operands)
        except AssertionError as error:
            return str(error)
        raise RuntimeError(f"{check.__name__} passed a planted failure")

    return action


def median_seconds(actions: Mapping[str, Action], rounds: int, calls: int = 1) -> dict[str, float]:
    """The actions take turns, so that a drifting machine slows them all alike."""
    times: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(rounds + 1):
        for name, action in actions.items():
            start = time.perf_counter()
            for _ in range(calls):
                action()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def extra_megabytes(action: Action) -> float:
    """The rise of the peak resident memory."""
    ctypes.CDLL(None).malloc_trim(0)  # Or memory freed earlier would be reused unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_megabytes("VmHWM")
    action()
    return _status_megabytes("VmHWM") - before


def sampled_megabytes(action: Action, field: str) -> float:
    """The same for a field of ``/proc/self/status`` whose peak the kernel does not keep."""
    ctypes.CDLL(None).malloc_trim(0)
    before, done = _status_megabytes(field), threading.Event()

    def sample() -> float:
        highest = before
        while not done.wait(0.005):
            highest = max(highest, _status_megabytes(field))
        return highest

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            action()
        finally:
            done.set()
        return sampling.result() - before


def _status_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def judged(text: str, met: bool) -> str:
    return text if met else f"{text} MISSED"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def print_columns(title: str, targets: Mapping[str, str], columns: Mapping[str, Any]) -> None:
    """One column of cells by row name for each dtype."""
    names = next(iter(columns.values()))
    rows = ([n, targets.get(n, ""), *(cells[n] for cells in columns.values())] for n in names)
    print_table([title, "Target", *columns], rows)
