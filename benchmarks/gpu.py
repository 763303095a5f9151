"""The GPU target: the share of the device's copy bandwidth, on operands of 1 GiB each.

Times are taken around the public call, so they include Python, the launches and the read-back.
"""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

import torch

import harness
from harness import Action, failing, judged, median_seconds
from pytest_torch import assert_finite, assert_outputs_close, compare_outputs
from pytest_torch._kernels.meter import Meter
from pytest_torch._tensors.devices import describe_backend

OPERAND_BYTES = 2**30
WIDTH = 2**14
TARGET = 0.85


def extra_megabytes(runtime: Any, action: Action) -> float:
    runtime.reset_peak_memory_stats()
    before = runtime.memory_allocated()
    action()
    return (runtime.max_memory_allocated() - before) / 1e6


def copy_seconds(runtime: Any, source: torch.Tensor) -> float:
    """A copy moves as many bytes as a comparison reads. A run of them hides the launch cost."""
    target, count = torch.empty_like(source), 20

    def copies() -> None:
        for _ in range(count):
            target.copy_(source)
        runtime.synchronize()

    return median_seconds({"copy": copies}, rounds=7)["copy"] / count


def captured(actual: torch.Tensor, expected: Any, copy: Any) -> object:
    meter = Meter()
    return meter[meter.add(actual, expected, copy=copy)]


def large(device: str, dtype: torch.dtype) -> dict[str, str]:
    runtime = getattr(torch, device)
    pair = harness.close_pair((OPERAND_BYTES // dtype.itemsize // WIDTH, WIDTH), dtype, device)
    actual, expected = pair
    few, every = harness.with_few_failures(actual), harness.with_all_failing(actual)
    ours: dict[str, Action] = {
        "Passing": partial(assert_outputs_close, actual, expected),
        "20 elements failing": failing(assert_outputs_close, few, expected),
        "Every element failing": failing(assert_outputs_close, every, expected),
        "Transposed": partial(assert_outputs_close, actual.t().contiguous().t(), expected),
        "`assert_finite` on both": partial(assert_finite, pair),
        "`compare_outputs`": partial(compare_outputs, *pair),
        "Capture of one, with its copy": partial(captured, actual, None, torch.empty_like(actual)),
        "Capture of both": partial(captured, actual, expected, None),
    }
    rival = partial(torch.testing.assert_close, *pair)
    copy = copy_seconds(runtime, expected)
    cells = {"Copy": f"{2 * OPERAND_BYTES / copy / 1e9:,.0f} GB/s"}
    for name, action in {**ours, "`torch.testing.assert_close`": rival}.items():
        seconds = median_seconds({name: action}, rounds=31)[name]
        text = f"{copy / seconds:.0%} ({seconds * 1e3:.2f} ms)"
        cells[name] = judged(text, name != "Passing" or copy / seconds >= TARGET)
    cells["Peak extra memory"] = f"{max(extra_megabytes(runtime, a) for a in ours.values()):.2f} MB"
    cells["The same for `torch.testing`"] = f"{extra_megabytes(runtime, rival):,.0f} MB"
    return cells | tree(device, dtype)


def tree(device: str, dtype: torch.dtype) -> dict[str, str]:
    pairs = [harness.close_pair((8, 16), dtype, device) for _ in range(1000)]
    trees = list(zip(*pairs, strict=True))
    checks = {"ours": assert_outputs_close, "torch": torch.testing.assert_close}
    times = median_seconds({name: partial(check, *trees) for name, check in checks.items()}, 5)
    text = f"{times['torch'] / times['ours']:.0f}x ({times['ours'] * 1e3:.1f} ms)"
    return {"1,000 tensors of 8x16, faster than `torch.testing`": text}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cuda", "xpu"))
    device = parser.parse_args().device
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {describe_backend(device)}\n")
    columns = {str(dtype).removeprefix("torch."): large(device, dtype) for dtype in harness.DTYPES}
    harness.print_columns("Share of copy bandwidth", {"Passing": f"{TARGET:.0%}"}, columns)


if __name__ == "__main__":
    main()
