"""Whether a GradScaler is used in the right order."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from torch.nn import utils

# The last is what the first calls, and so catches a name that was imported before the patch.
_CLIPPERS = ("clip_grad_norm_", "clip_grad_value_", "_clip_grads_with_norm_")


class ScalerWatch:
    """``attempts`` counts the steps in which the scaler was asked to update."""

    def __init__(self, scaler: Any) -> None:
        self.scaler = scaler if scaler and scaler.is_enabled() else None
        self.attempts = 0
        self._problems: list[str] = []
        self._called: set[str] = set()  # Since the last update.
        self._running: list[str] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        targets = [(self.scaler, name) for name in ("scale", "unscale_", "step", "update")]
        targets += [
            (m, name) for m in (utils, utils.clip_grad) for name in _CLIPPERS if hasattr(m, name)
        ]
        with contextlib.ExitStack() as patches:
            for owner, name in targets if self.scaler else ():
                noted = functools.partial(self._noted, name, getattr(owner, name))
                patches.enter_context(mock.patch.object(owner, name, noted))
            yield

    def start_step(self) -> list[str]:
        """The list that this step's problems go to."""
        self._problems = []
        return self._problems

    def end_step(self) -> None:
        if "step" in self._called:
            self._report("scaler.update() was not called after scaler.step()")

    def optimizer_steps(self, name: str) -> None:
        if self.scaler and "step" not in self._running:
            self._report(f"{name}.step() was called directly, bypassing scaler.step()")

    def _noted(self, name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if name in ("step", "unscale_") and "scale" not in self._called:
            self._report("the loss did not go through scaler.scale()")
        if name in _CLIPPERS and "scale" in self._called and "unscale_" not in self._called:
            self._report("gradients were clipped before scaler.unscale_()")
        self.attempts += name == "update" and "step" in self._called
        self._called = set() if name == "update" else self._called | {name}
        self._running.append(name)
        try:
            return original(*args, **kwargs)
        finally:
            self._running.pop()

    def _report(self, problem: str) -> None:
        if problem not in self._problems:
            self._problems.append(problem)
