"""Whether accumulating over micro-batches gives the update of the whole batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from pytest_torch._checks.training import updates
from pytest_torch._checks.training.loop import training_mode
from pytest_torch._checks.training.setup import (
    BatchLoss,
    Device,
    MakeSetup,
    Step,
    build_setup,
    chosen_step,
    fixed_batches,
    rows_of,
    split_batch,
    standard_step,
)
from pytest_torch._core.arguments import at_least
from pytest_torch._core.messages import indented
from pytest_torch._core.options import Options
from pytest_torch._tensors.inputs import batch_size

Split = Callable[[Any, int], Iterable[Any]]


def assert_accumulation_equivalent(
    make_setup: MakeSetup,
    data: Any,
    make_step: Callable[[int], Step] | None = None,
    *,
    loss_fn: BatchLoss | None = None,
    accumulation_steps: int = 4,
    cycles: int = 2,
    split: Split | None = None,
    disable_dropout: bool = True,
    device: Device = "cpu",
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that ``make_step(N)`` on the N parts of a batch gives the gradients and weights of
    ``make_step(1)`` on all of it, in each of ``cycles`` updates.

    Unless ``atol`` is given, that of a gradient is ``rtol`` times its largest element.
    """
    __tracebackhide__ = True
    chosen_step(make_step, loss_fn, "make_step")
    trial = _Trial(
        functools.partial(build_setup, make_setup, device, seed),
        make_step or (lambda count: standard_step(loss_fn, accumulation_steps=count)),  # type: ignore[arg-type]
        fixed_batches(data, at_least("cycles", cycles, 1), seed),
        at_least("accumulation_steps", accumulation_steps, 2),
        split or split_batch,
        disable_dropout,
        Options(rtol, atol, equal_nan=False, check="grad_accumulation"),
    )
    with training_mode():
        if failure := trial.failure():
            message, cause = failure
            cause = cause or trial.cause_by_experiment()
            raise AssertionError(message + f"\nLikely cause: {cause}" * bool(cause))


@dataclass
class _Trial:
    build: Callable[[], Any]
    make_step: Callable[[int], Step]
    batches: list[Any]
    parts: int
    split: Split
    disable_dropout: bool
    options: Options
    fixed_norms: bool = False

    def failure(self) -> tuple[str, str | None] | None:
        whole, pieces = (self._updater() for _ in range(2))
        whole_step, piece_step = self.make_step(1), self.make_step(self.parts)
        for cycle, batch in enumerate(self.batches, 1):
            if len(micro := list(self.split(batch, self.parts))) != self.parts:
                raise ValueError(f"split gave {len(micro)} micro-batches, not {self.parts}")
            # Or a step that never clears them would be wrong on both sides alike.
            whole.setup.model.zero_grad()
            expected = whole.update(whole_step, [batch])
            if not expected.stepped and whole.setup.scaler:  # Its first scale may overflow.
                pieces.setup.scaler.load_state_dict(whole.setup.scaler.state_dict())
                if cycle < len(self.batches):
                    continue
            pieces.start_as(expected)
            stale = {
                k: w.grad.clone()
                for k, w in pieces.setup.model.named_parameters()
                if w.grad is not None
            }
            actual = pieces.update(piece_step, micro)
            found = updates.difference(actual, expected, self.options)
            if found or actual.stepped != [self.parts]:
                header = f"{self.parts} micro-batches differ from the whole batch in cycle {cycle}"
                return f"{header}\n{indented(found or '')}".rstrip(), self._cause(
                    actual, expected, stale
                )
        return None

    def cause_by_experiment(self) -> str | None:
        has_norms = any(isinstance(part, _BatchNorm) for part in self.build().model.modules())
        if has_norms and not replace(self, fixed_norms=True).failure():
            return "BatchNorm uses each micro-batch's statistics; it passes with that in eval mode"
        if has_norms or self.split is not split_batch:
            return None

        def repeated(batch: Any) -> Any:
            return rows_of(
                batch, torch.arange((batch_size(batch) or 0) // self.parts).repeat(self.parts)
            )

        if replace(self, batches=list(map(repeated, self.batches))).failure():
            return None
        return (
            "the loss is no equal mean over the micro-batches, as when each is averaged over its "
            "own tokens; it passes when they are all alike"
        )

    def _updater(self) -> updates.Updater:
        setup = self.build()
        for part in setup.model.modules():
            if self.fixed_norms and isinstance(part, _BatchNorm):
                part.eval()
        return updates.Updater(setup, self.disable_dropout)

    def _cause(
        self, actual: updates.Update, expected: updates.Update, stale: dict[str, torch.Tensor]
    ) -> str | None:
        if actual.stepped != [self.parts]:
            when = ", ".join(map(str, actual.stepped)) or "none"
            return f"the optimizer steps at the wrong micro-batch: {when}, instead of {self.parts}"
        direction, other_rates = updates.common_causes(actual, expected, self.parts)
        if direction:
            size, how = ("big", "is not") if direction > 0 else ("small", "is twice")
            return f"gradients are {self.parts}x too {size}, as when the loss {how} divided"
        if stale.keys() <= actual.gradients.keys() and any(t.any() for t in stale.values()):
            fresh = {k: t - stale.get(k, 0) for k, t in actual.gradients.items()}
            if not updates.difference(replace(expected, gradients=fresh), expected, self.options):
                return "gradients are never cleared: they hold those of the cycle before"
        return other_rates
