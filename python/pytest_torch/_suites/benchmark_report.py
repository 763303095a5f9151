"""The results of benchmark suites, as a table, as Markdown and as a plot."""

from __future__ import annotations

import collections
import dataclasses
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_torch._core import extras, messages

MEASURED, UPDATED, REGRESSED = "measured", "baseline updated", "regressed"

_COLUMNS = (
    "suite",
    "device",
    "dtype",
    "mode",
    "batch",
    "median ms",
    "p90 ms",
    "samples/s",
    "peak MB",
    "compile s",
    "vs baseline",
)


@dataclass
class BenchmarkResult:
    """One case of a `BenchmarkSuite`. ``throughput`` is in samples per second, at the median."""

    suite: str
    device: str
    hardware: str
    dtype: str
    mode: str
    batch_size: int
    median_ms: float
    p90_ms: float
    min_ms: float
    throughput: float
    peak_memory_mb: float | None
    compile_s: float | None
    baseline_ms: float | None = None
    status: str = MEASURED
    noisy: bool = False

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def as_table(results: Sequence[BenchmarkResult]) -> str:
    return messages.table(_COLUMNS, map(_cells, results), 4)


def as_markdown(results: Sequence[BenchmarkResult]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$@#]", r"\\\g<0>", " ".join(cell.split()))

    rows = [_COLUMNS, ["---"] * 4 + ["--:"] * 7, *([*map(text, _cells(one))] for one in results)]
    return "### pytest-torch benchmarks\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_plot(results: Sequence[BenchmarkResult]) -> bytes:
    """A PNG of latency and throughput against the batch size."""
    figure = extras.require("matplotlib.figure", "a plot").Figure((11, 4.5), layout="constrained")
    lines = collections.defaultdict(list)
    for one in sorted(results, key=lambda one: one.batch_size):
        lines[f"{one.suite} {one.device} {one.dtype} {one.mode}".replace("$", r"\$")].append(one)
    quantities = {"median_ms": "median ms", "throughput": "samples/s"}
    for axes, (name, label) in zip(figure.subplots(1, 2), quantities.items(), strict=True):
        for title, line in lines.items():
            axes.plot(
                [one.batch_size for one in line],
                [getattr(one, name) for one in line],
                "o-",
                label=title,
            )
        axes.set_xscale("log", base=2)
        axes.set(xlabel="batch size", ylabel=label, ylim=(0, None))
    axes.legend(fontsize="small")
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()


def _cells(one: BenchmarkResult) -> list[str]:
    versus = "recorded" if one.status == UPDATED else "-"
    if one.baseline_ms and one.status != UPDATED:
        change = one.median_ms / one.baseline_ms - 1
        versus = f"{change:+.0%} REGRESSED" if one.status == REGRESSED else f"{change:+.1%}"
    return [
        *(one.suite, one.device, one.dtype, one.mode, str(one.batch_size)),
        *(f"{one.median_ms:.3f}", f"{one.p90_ms:.3f}", f"{one.throughput:,.0f}"),
        "-" if one.peak_memory_mb is None else f"{one.peak_memory_mb:.1f}",
        "-" if one.compile_s is None else f"{one.compile_s:.2f}",
        versus + " (noisy)" * one.noisy,
    ]
