"""Runs a user's training step, and judges the run."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import torch
from torch import nn

from pytest_torch._checks.training.records import StepRecord, TrainingRun
from pytest_torch._checks.training.setup import (
    BatchLoss,
    Device,
    MakeSetup,
    Step,
    batches_of,
    build_setup,
    by_name,
    chosen_step,
)
from pytest_torch._checks.training.telemetry import Telemetry
from pytest_torch._core.arguments import at_least, matching
from pytest_torch._core.messages import itemize, listed
from pytest_torch._core.tolerances import non_negative
from pytest_torch._tensors.inputs import to_device
from pytest_torch._tensors.rng import rng_kept
from pytest_torch._tensors.wrappers import plain_parameters


def run_training(
    make_setup: MakeSetup,
    data: Any,
    step: Step | None = None,
    *,
    loss_fn: BatchLoss | None = None,
    steps: int = 20,
    device: Device = "cpu",
    seed: int = 0,
    track_updates: bool = True,
) -> TrainingRun:
    """Build a setup from ``seed``, and record ``steps`` calls of ``step(setup, batch)``.

    ``loss_fn(model, batch)`` stands for `standard_step`. ``data`` is one batch, batches to cycle
    through, or a function of the step. ``track_updates`` costs a copy of the weights in each step.
    """
    step, run = chosen_step(step, loss_fn), TrainingRun()
    with training_mode():
        telemetry = Telemetry(build_setup(make_setup, device, seed), track_updates)
        collections.deque(train(run, telemetry, step, _placed(data, device, steps)), 0)
    return run


def assert_mixed_precision_training(
    make_setup: MakeSetup,
    data: Any,
    step: Step | None = None,
    *,
    loss_fn: BatchLoss | None = None,
    steps: int = 20,
    max_skipped_fraction: float = 0.25,
    device: Device = "cpu",
    seed: int = 0,
) -> TrainingRun:
    """Assert that a run stays finite, skips few updates, and uses its GradScaler rightly."""
    __tracebackhide__ = True
    non_negative("max_skipped_fraction", max_skipped_fraction)
    step, run = chosen_step(step, loss_fn), TrainingRun()
    with training_mode():
        telemetry = Telemetry(build_setup(make_setup, device, seed), track_updates=False)
        try:
            with contextlib.closing(
                train(run, telemetry, step, _placed(data, device, steps))
            ) as records:
                any(record.amp_problems for record in records)
        except (AssertionError, RuntimeError):  # The scaler's own complaint is less clear.
            if not telemetry.record.amp_problems:
                raise
    if problems := telemetry.record.amp_problems:
        raise AssertionError(
            itemize(f"GradScaler misuse at step {telemetry.record.step}", problems)
        )
    run.assert_finite()
    updates = [record.step for record in run.records if not record.skipped]
    # Accumulation is no skipping: the shortest gap between updates says how often one is due.
    gap = min((b - a for a, b in itertools.pairwise([-1, *updates])), default=1)
    due = telemetry.scaler.attempts or steps // gap
    if not updates or due - len(updates) > max_skipped_fraction * due:
        header = f"{due - len(updates)} of {due} updates were skipped"
        raise AssertionError(
            f"{header} (max_skipped_fraction={max_skipped_fraction:g})\n{run.table()}"
        )
    return run


def assert_optimizer_coverage(
    model: nn.Module, optimizers: Any, *, ignore: Iterable[str] = (), allow_frozen: bool = True
) -> None:
    """Assert that each trainable parameter is in exactly one group, and nothing else is in any."""
    __tracebackhide__ = True
    if problems := coverage_problems(model, by_name(optimizers, "optimizer"), ignore, allow_frozen):
        raise AssertionError(itemize("Optimizer coverage problems", problems))


def coverage_problems(
    model: nn.Module,
    optimizers: dict[str, Any],
    ignore: Iterable[str] = (),
    allow_frozen: bool = True,
) -> list[str]:
    weights, holders = plain_parameters(model), collections.defaultdict(list)
    for name, optimizer in optimizers.items():
        for number, group in enumerate(optimizer.param_groups):
            for weight in group["params"]:
                holders[id(weight)].append(f"{name} group {number}")
    ignored = matching(weights, ignore)
    judged = {
        k: (w.requires_grad, holders.get(id(w), [])) for k, w in weights.items() if k not in ignored
    }
    known = set(map(id, weights.values()))
    found = {
        "trainable parameter(s) are in no optimizer": [
            k for k, (trains, at) in judged.items() if trains and not at
        ],
        "parameter(s) are held more than once": [
            f"{k} ({', '.join(at)})" for k, (_, at) in judged.items() if len(at) > 1
        ],
        "tensor(s) in an optimizer are not parameters of the model": [
            at[0] for key, at in holders.items() if key not in known
        ],
        "frozen parameter(s) are in an optimizer": [
            k for k, (trains, at) in judged.items() if at and not (trains or allow_frozen)
        ],
    }
    return [f"{len(names)} {what}: {listed(names, 10)}" for what, names in found.items() if names]


@contextlib.contextmanager
def training_mode() -> Iterator[None]:
    """With gradients whatever the caller's mode, and with its random state put back."""
    with torch.inference_mode(False), torch.enable_grad(), rng_kept():
        yield


def train(
    run: TrainingRun, telemetry: Telemetry, step: Any, batches: Iterable[Any]
) -> Generator[StepRecord, None, None]:
    """Adds a record to the run for each batch, and pauses after it. Close it if you stop early."""
    setup = run.setup = telemetry.setup
    run.coverage_problems = coverage_problems(setup.model, setup.optimizers)
    with telemetry.watching():
        for index, batch in enumerate(batches, setup.step_index):
            run.records.append(record := telemetry.run(step, batch, index))
            assert record.loss is not None
            run.losses.append(record.loss)
            yield record
    run.stuck = telemetry.stuck()


def _placed(data: Any, device: Device, steps: int) -> Iterator[Any]:
    batches = itertools.islice(batches_of(data), at_least("steps", steps, 1))
    return (to_device(batch, device) for batch in batches)
