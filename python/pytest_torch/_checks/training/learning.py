"""Checks that train a copy of a model on one batch."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from pytest_torch._checks.state import changed_since
from pytest_torch._checks.training.loop import train, training_mode
from pytest_torch._checks.training.records import TrainingRun, too_little_decrease
from pytest_torch._checks.training.setup import TrainingSetup
from pytest_torch._checks.training.telemetry import Telemetry
from pytest_torch._core.arguments import at_least, matching, several
from pytest_torch._core.messages import itemize, listed
from pytest_torch._core.tolerances import non_negative
from pytest_torch._tensors.gradients import LossFn, backward, scalar_loss
from pytest_torch._tensors.inputs import call, copy_inputs, to_device
from pytest_torch._tensors.models import copy_model, model_device
from pytest_torch._tensors.wrappers import plain_buffers, plain_parameters, unwrapped

MakeOptimizer = Callable[[Any], Any]


def assert_loss_decreases(
    model: nn.Module,
    inputs: Any,
    loss_fn: LossFn,
    *,
    steps: int = 20,
    min_relative_decrease: float = 0.1,
    lr: float = 0.001,
    optimizer: MakeOptimizer | None = None,
) -> TrainingRun:
    """Assert that ``steps`` updates of a copy lower its loss by that share. The default is Adam."""
    __tracebackhide__ = True
    run = _fit(model, inputs, loss_fn, steps, lr, optimizer, lambda losses: False).assert_finite()
    if problem := too_little_decrease(run.initial, run.final, min_relative_decrease):
        raise AssertionError(f"{problem}\n{run.summary()}")
    return run


def assert_overfits_one_batch(
    model: nn.Module,
    inputs: Any,
    loss_fn: LossFn,
    *,
    steps: int = 200,
    max_final_ratio: float = 0.05,
    target_loss: float | None = None,
    lr: float = 0.01,
    optimizer: MakeOptimizer | None = None,
) -> TrainingRun:
    """Assert that a copy reaches ``target_loss``, or else that share of its first loss."""
    __tracebackhide__ = True
    ratio = non_negative("max_final_ratio", max_final_ratio)

    def target(first: float) -> float:
        if target_loss is None and first <= 0:
            raise ValueError(
                f"the first loss is {first:g}, so a share of it is no goal; give target_loss"
            )
        return ratio * first if target_loss is None else target_loss

    run = _fit(model, inputs, loss_fn, steps, lr, optimizer, lambda x: x[-1] <= target(x[0]))
    if not run.assert_finite().final <= (goal := target(run.initial)):
        header = (
            f"The model did not overfit one batch in {steps} steps: its loss is {run.final:.4g}"
        )
        raise AssertionError(f"{header}, and the target {goal:.4g}\n{run.summary()}")
    return run


def assert_frozen(
    model: nn.Module,
    inputs: Any,
    loss_fn: LossFn,
    params: str | Iterable[str],
    *,
    optimizer: MakeOptimizer | None = None,
    steps: int = 1,
    check_buffers: bool = True,
) -> None:
    """Assert that what the patterns of ``params`` match gets no gradient and does not move.

    A copy is trained, by default with AdamW and weight decay on all its parameters.
    """
    __tracebackhide__ = True
    patterns, problems = several(params), dict[str, str]()
    with training_mode():
        copied, batch = _trainee(model, inputs)
        weights = plain_parameters(copied)

        def state() -> dict[str, torch.Tensor]:
            return {**weights, **(plain_buffers(copied) if check_buffers else {})}

        if unmatched := [p for p in patterns if not matching(state(), p)] or [()] * (not patterns):
            raise ValueError(f"{unmatched[0]!r} matches none of {listed(list(weights))}")
        before = {name: state()[name].detach().clone() for name in matching(state(), patterns)}
        make = optimizer or functools.partial(torch.optim.AdamW, lr=1e-3, weight_decay=0.01)
        stepper = make(list(weights.values()))
        for _ in range(at_least("steps", steps, 1)):
            copied.zero_grad()
            backward(loss_fn(call(copied, copy_inputs(batch))))
            gradients = ((k, weights[k].grad) for k in before if k in weights)
            problems |= {
                k: f"{k}: gets a gradient" for k, g in gradients if g is not None and g.any()
            }
            stepper.step()
    moved = changed_since({name: state()[name] for name in before}, before)
    if lines := [*problems.values(), *moved]:
        raise AssertionError(itemize(f"Not frozen: {len(lines)} problem(s)", lines))


def _trainee(model: nn.Module, inputs: Any) -> tuple[nn.Module, Any]:
    return copy_model(unwrapped(model)).train(), to_device(inputs, model_device(model))


def _fit(
    model: nn.Module,
    inputs: Any,
    loss_fn: LossFn,
    steps: int,
    lr: float,
    optimizer: MakeOptimizer | None,
    reached: Callable[[list[float]], bool],
) -> TrainingRun:
    """The last loss is of the final weights."""

    def step(setup: TrainingSetup, batch: Any) -> torch.Tensor:
        copied.zero_grad()
        loss = backward(loss_fn(call(copied, copy_inputs(batch))))
        setup.optimizer.step()
        return loss

    run = TrainingRun()
    with training_mode():
        copied, batch = _trainee(model, inputs)
        if not (trained := [weight for weight in copied.parameters() if weight.requires_grad]):
            raise ValueError("the model has no trainable parameter")
        setup = TrainingSetup(
            copied, optimizer(trained) if optimizer else torch.optim.Adam(trained, lr)
        )
        batches = itertools.repeat(batch, at_least("steps", steps, 1))
        with contextlib.closing(train(run, Telemetry(setup, True), step, batches)) as records:
            if any(not math.isfinite(run.final) or reached(run.losses) for _ in records):
                return run
        run.losses.append(float(scalar_loss(loss_fn(call(copied, copy_inputs(batch)))).detach()))
    return run
