"""Whether a tree is free of NaN and Inf."""

from __future__ import annotations

from typing import Any

from pytest_torch._core.messages import itemize
from pytest_torch._tensors.finite import nonfinite_problems
from pytest_torch._tensors.trees import leaves


def assert_finite(obj: Any, name: str = "tensor") -> None:
    """Assert that no tensor, array or float in a tree is NaN or Inf. ``name`` roots the paths.

    A module stands for its parameters and buffers, and an iterator is used up.
    """
    __tracebackhide__ = True
    if problems := nonfinite_problems(leaves(obj, str(name))):
        raise AssertionError(itemize(f"Non-finite values: {len(problems)} problem(s)", problems))
