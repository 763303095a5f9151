"""Whether two tensors or two trees agree, as an assertion or as data."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from pytest_torch._core.options import Options
from pytest_torch._core.records import OutputsDiff, TensorDiff
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.scalars import NUMBERS
from pytest_torch._tensors.trees import pair_up

_TENSOR_LIKE = (torch.Tensor, np.ndarray, *NUMBERS)


def assert_tensors_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: bool = True,
    check_device: bool = True,
    equal_nan: bool = True,
    max_mismatch_fraction: float | None = None,
    max_ulps: int | None = None,
    mask: Any = None,
) -> None:
    """Assert that ``|actual - expected| <= atol + rtol * |expected|`` everywhere, exactly.

    Shape (never broadcast), dtype and device are checked before the values.

    Args:
        actual: A tensor of any kind, or a NumPy array.
        expected: The same kind of object.
        rtol: Defaults to that of the dtype; of two dtypes, the looser. Integers default to 0.
        atol: Likewise, and separately.
        check_dtype: Whether the dtypes must be equal.
        check_device: Whether the devices must be equal.
        equal_nan: Whether a NaN passes where both sides have one.
        max_mismatch_fraction: The share of elements that may be beyond tolerance. It never excuses
            a NaN or an Inf.
        max_ulps: Also pass floats at most this many representable values apart, in the coarser
            dtype. With it, ``rtol`` and ``atol`` default to 0.
        mask: Compare only where this boolean or integer tensor, broadcast, is true.

    Raises:
        AssertionError: They differ.
        ValueError: An option is invalid, or a tensor has no values, as on the meta device.
    """
    __tracebackhide__ = True
    options = Options(
        rtol, atol, check_dtype, check_device, equal_nan, max_mismatch_fraction, max_ulps, mask
    )
    for diff in _compare_tensors(actual, expected, options, with_passing=False):
        if not diff.ok:
            raise AssertionError(diff.format())


def assert_outputs_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: bool = True,
    check_device: bool = True,
    equal_nan: bool = True,
    max_mismatch_fraction: float | None = None,
    max_ulps: int | None = None,
    mask: Any = None,
) -> None:
    """`assert_tensors_close` over two trees, reporting every path that differs.

    A tree is whatever holds tensors: mappings, sequences, dataclasses, transformers caches,
    registered pytree nodes, modules and plain objects. Python floats get a tolerance, and other
    leaves ``==``. ``max_mismatch_fraction`` holds for each tensor. ``mask`` applies to the tensors
    that it broadcasts to; the others are compared in full.
    """
    __tracebackhide__ = True
    options = Options(
        rtol, atol, check_dtype, check_device, equal_nan, max_mismatch_fraction, max_ulps, mask
    )
    pipeline.require_close(actual, expected, options, "Outputs differ")


def diff_tensors(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: bool = True,
    check_device: bool = True,
    equal_nan: bool = True,
    max_mismatch_fraction: float | None = None,
    max_ulps: int | None = None,
    mask: Any = None,
) -> TensorDiff:
    """What `assert_tensors_close` finds, returned and not raised."""
    options = Options(
        rtol, atol, check_dtype, check_device, equal_nan, max_mismatch_fraction, max_ulps, mask
    )
    diffs = _compare_tensors(actual, expected, options, with_passing=True)
    return diffs[0] if diffs else TensorDiff(ok=True, compared=int(np.size(actual)))


def diff_outputs(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: bool = True,
    check_device: bool = True,
    equal_nan: bool = True,
    max_mismatch_fraction: float | None = None,
    max_ulps: int | None = None,
    mask: Any = None,
) -> OutputsDiff:
    """What `assert_outputs_close` finds, returned and not raised."""
    options = Options(
        rtol, atol, check_dtype, check_device, equal_nan, max_mismatch_fraction, max_ulps, mask
    )
    entries = pair_up(actual, expected)
    return OutputsDiff(len(entries), tuple(pipeline.compare(entries, options)))


def _compare_tensors(
    actual: Any, expected: Any, options: Options, with_passing: bool
) -> list[TensorDiff]:
    if not (isinstance(actual, _TENSOR_LIKE) or isinstance(expected, _TENSOR_LIKE)):
        raise TypeError(
            f"expected two tensors or arrays, got {type(actual).__name__} and "
            f"{type(expected).__name__}; assert_outputs_close and diff_outputs take containers"
        )
    # An array of strings or objects opens into several entries.
    entries = pair_up(actual, expected, root="")
    diffs = pipeline.compare(entries, options, with_passing=with_passing)
    return sorted(diffs, key=lambda diff: diff.ok) if len(diffs) > 1 else diffs
