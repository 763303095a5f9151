"""The CPU targets, as ratios measured side by side. The memory figures need Linux."""

from __future__ import annotations

import argparse
from functools import partial

import torch

import harness
from harness import Action, extra_megabytes, failing, judged, median_seconds
from pytest_torch import _native, assert_finite, assert_outputs_close, compare_outputs
from pytest_torch._core.tolerances import DTYPE_DEFAULTS
from pytest_torch._kernels import backends
from pytest_torch._kernels.native import CpuBackend
from pytest_torch._tensors.devices import describe_backend

SIDE = 2**13
LIMITS = {"Passing": 1.3, "20 elements failing": 1.3, "Every element failing": 2, "Transposed": 3}
MEMORY_LIMIT_MB = 16
SMALL_SPEEDUP = 5


def read_once(tensors: list[torch.Tensor], dtype: torch.dtype) -> None:
    for tensor in tensors:
        tensor.view(dtype).sum()


def chunked_torch_testing(actual: torch.Tensor, expected: torch.Tensor) -> None:
    for a, e in zip(actual.view(-1).split(2**18), expected.view(-1).split(2**18), strict=True):
        torch.testing.assert_close(a, e)


@torch.compile(dynamic=False)
def compiled_reduction(
    actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float
) -> tuple[torch.Tensor, ...]:
    error, scale = (actual.float() - expected.float()).abs(), expected.float().abs()
    return (error > atol + rtol * scale).sum(), error.max(), (error / scale).max()


def our_cases(actual: torch.Tensor, expected: torch.Tensor) -> dict[str, Action]:
    few, every = harness.with_few_failures(actual), harness.with_all_failing(actual)
    return {
        "Passing": partial(assert_outputs_close, actual, expected),
        "20 elements failing": failing(assert_outputs_close, few, expected),
        "Every element failing": failing(assert_outputs_close, every, expected),
        "Transposed": partial(assert_outputs_close, actual.t().contiguous().t(), expected),
    }


def large(dtype: torch.dtype, rivals: bool) -> dict[str, str]:
    pair = harness.close_pair((SIDE, SIDE), dtype, "cpu")
    # The floor is the faster of two ways to read the bytes.
    floors = {str(view): partial(read_once, pair, view) for view in (torch.int64, torch.float64)}
    times = median_seconds({**floors, **our_cases(*pair)}, rounds=21)
    floor = min(times.pop(name) for name in floors)
    others: dict[str, Action] = {
        "`assert_finite` on both": partial(assert_finite, pair),
        "`compare_outputs`": partial(compare_outputs, *pair),
    }
    if rivals:
        tolerance = DTYPE_DEFAULTS[str(dtype).removeprefix("torch.")]
        others["`torch.testing.assert_close`"] = partial(torch.testing.assert_close, *pair)
        others["The same in chunks of 2^18"] = partial(chunked_torch_testing, *pair)
        others["`torch.compile`d reduction"] = partial(compiled_reduction, *pair, *tolerance)
    cells = {"Floor": f"{floor * 1e3:.1f} ms"}
    for name, seconds in (times | median_seconds(others, rounds=5)).items():
        ratio = seconds / floor
        cells[name] = judged(f"{ratio:.2f}x", ratio <= LIMITS.get(name, ratio))
    return cells


def memory(dtype: torch.dtype) -> dict[str, str]:
    cells = {}
    for name, rows in (("2^26 elements", SIDE), ("Ten times that", 10 * SIDE)):
        actual, expected = harness.close_pair((rows, SIDE), dtype, "cpu")
        if rows == SIDE:
            rival = extra_megabytes(partial(torch.testing.assert_close, actual, expected))
        # One buffer serves every case, since four would not fit at the larger size.
        worst = extra_megabytes(partial(assert_outputs_close, actual, expected))
        actual[::1000, 7] += 1
        worst = max(worst, extra_megabytes(failing(assert_outputs_close, actual, expected)))
        actual += 1
        for view in (actual, actual.view(SIDE, rows).t()):
            worst = max(worst, extra_megabytes(failing(assert_outputs_close, view, expected)))
        cells[name] = judged(f"{worst:.1f} MB", worst < MEMORY_LIMIT_MB)
        del actual, expected, view
    return cells | {"`torch.testing.assert_close`, 2^26": f"{rival:,.0f} MB"}


def small(dtype: torch.dtype) -> dict[str, str]:
    pairs = [harness.close_pair((8, 16), dtype, "cpu") for _ in range(1000)]
    trees = [{f"layer{i}": pair[side] for i, pair in enumerate(pairs)} for side in (0, 1)]
    cells = {}
    for name, operands, calls in (
        ("One 8x16 tensor", pairs[0], 500),
        ("A tree of 1,000", trees, 1),
    ):
        checks = {"ours": assert_outputs_close, "torch": torch.testing.assert_close}
        times = median_seconds({k: partial(f, *operands) for k, f in checks.items()}, 21, calls)
        speedup = times["torch"] / times["ours"]
        text = f"{speedup:.1f}x ({times['ours'] * 1e6:,.0f} µs)"
        cells[name] = judged(text, speedup >= SMALL_SPEEDUP)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the rivals and the memory")
    module = _native.load("cpu")
    parser.add_argument("--instruction-set", choices=module.INSTRUCTION_SETS)
    options = parser.parse_args()
    quick = options.quick
    if options.instruction_set:
        forced = CpuBackend(module, options.instruction_set)
        backends._choices[forced.device] = backends.Choice(forced, options.instruction_set)
    torch.manual_seed(0)
    print(
        f"torch {torch.__version__}, {torch.get_num_threads()} threads, {describe_backend('cpu')}\n"
    )
    names = {str(dtype).removeprefix("torch."): dtype for dtype in harness.DTYPES}

    targets = {name: f"at most {limit}x" for name, limit in LIMITS.items()}
    columns = {name: large(dtype, rivals=not quick) for name, dtype in names.items()}
    harness.print_columns("2^26 elements, over the floor", targets, columns)

    columns = {name: small(dtype) for name, dtype in names.items()}
    targets = dict.fromkeys(columns["float32"], f"{SMALL_SPEEDUP}x")
    harness.print_columns("Faster than `torch.testing.assert_close`", targets, columns)

    if not quick:
        columns = {name: memory(dtype) for name, dtype in names.items()}
        targets = dict.fromkeys(list(columns["float32"])[:2], f"under {MEMORY_LIMIT_MB} MB")
        harness.print_columns("Extra memory, worst case", targets, columns)


if __name__ == "__main__":
    main()
