"""Compares the leaves that are not arrays: floats within a tolerance, the rest by ``==``."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from pytest_torch._core import exact
from pytest_torch._core.messages import mismatch
from pytest_torch._core.options import Options
from pytest_torch._core.paths import Path, brief, format_path
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.nodes import SCALAR_TYPES

FLOATS = (float, complex, np.inexact)
NUMBERS = (int, np.integer, np.bool_, *FLOATS)


def leaf_problem(path: Path, actual: Any, expected: Any, options: Options) -> str | None:
    if type(actual) in SCALAR_TYPES and type(expected) in SCALAR_TYPES and actual == expected:
        return None
    if isinstance(actual, ARRAYS) or isinstance(expected, ARRAYS):
        return mismatch("Type", type(actual).__name__, type(expected).__name__)
    sides = actual, expected
    numeric = all(isinstance(x, NUMBERS) and not isinstance(x, np.timedelta64) for x in sides)
    if numeric and any(isinstance(x, FLOATS) for x in sides):
        return _number_problem(actual, expected, options)
    # Caches and the like note the dtype and the device of their tensors.
    unchecked = (torch.dtype,) * (not options.check_dtype) + (torch.device,) * (
        not options.check_device
    )
    if actual is expected or all(isinstance(x, unchecked) for x in sides):
        return None
    try:
        if actual == expected:
            return None
    except Exception as error:
        raise ValueError(
            f"cannot compare the {type(actual).__name__} at {format_path(path)}: "
            f"its == raised {error!r}"
        ) from error
    what = "Value" if type(actual) is type(expected) else "Type"
    return mismatch(what, *(_describe(x, with_type=what == "Type") for x in sides))


def _number_problem(actual: Any, expected: Any, options: Options) -> str | None:
    """Python's floats often come from float32 tensors, so they take that dtype's tolerance."""
    names = [
        x.dtype.name if isinstance(x, np.generic) else "float64" if isinstance(x, FLOATS) else "int"
        for x in (actual, expected)
    ]
    a_key, e_key = ("float32" if name in ("float64", "complex128") else name for name in names)
    rule = options.rule(a_key, e_key, "cpu")
    a, e = (x.item() if isinstance(x, np.generic) else x for x in (actual, expected))
    if exact.is_close(a, e, rule, exact.coarser_grid(*names)):
        return None
    shown = mismatch("Value", brief.repr(a), brief.repr(e))
    if exact.is_nan(a) and exact.is_nan(e):
        return f"{shown} (equal_nan=False)"
    return f"{shown} (rtol={rule.rtol:g}, atol={rule.atol:g})"


def _describe(value: Any, with_type: bool) -> str:
    return f"{type(value).__name__} {brief.repr(value)}" if with_type else brief.repr(value)
