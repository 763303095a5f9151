"""Hints at the cause of a failure. Each is given only after an experiment has borne it out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pytest_torch._core.messages import listed
from pytest_torch._tensors.models import evaluating, training_modules


def training_hint(model: Any, check: Callable[[], object]) -> str:
    """For a check that has failed: a hint if it passes in eval mode, and otherwise nothing."""
    if not (training := training_modules(model)):
        return ""
    try:
        with evaluating(model):
            check()
    except Exception:
        return ""
    return f"this passes after model.eval(); in training mode: {listed(training)}"


def explained(model: Any, check: Callable[[], object]) -> None:
    """Runs the check, and adds `training_hint` to its failure."""
    __tracebackhide__ = True
    try:
        check()
    except AssertionError as error:
        if hint := training_hint(model, check):
            error.args = (f"{error}\nhint: {hint}",)
        raise
