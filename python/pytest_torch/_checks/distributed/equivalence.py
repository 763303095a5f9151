"""Whether training on several ranks gives the updates of one process on the whole batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import nn

from pytest_torch._checks.distributed import launch
from pytest_torch._checks.distributed.sync import gathered
from pytest_torch._checks.training import updates
from pytest_torch._checks.training.loop import training_mode
from pytest_torch._checks.training.setup import (
    BatchLoss,
    MakeSetup,
    Step,
    TrainingSetup,
    build_setup,
    chosen_step,
    fixed_batches,
    split_batch,
)
from pytest_torch._core.arguments import at_least
from pytest_torch._core.messages import indented
from pytest_torch._core.options import Options
from pytest_torch._tensors import values
from pytest_torch._tensors.fingerprints import fingerprint
from pytest_torch._tensors.inputs import to_device
from pytest_torch._tensors.wrappers import plain_parameters

Wrap = Callable[[nn.Module], nn.Module | None]


def assert_distributed_equivalent(
    make_setup: MakeSetup,
    data: Any,
    step: Step | None = None,
    *,
    wrap: Wrap,
    world_size: int = 2,
    loss_fn: BatchLoss | None = None,
    steps: int = 3,
    split: Callable[[Any, int], Iterable[Any]] | None = None,
    disable_dropout: bool = True,
    backend: str | None = None,
    timeout: float = 120,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that each step of ``wrap(model)`` on several ranks gives the gradients and weights of
    the plain model on the whole batch.

    The optimizers are moved to the wrapped parameters. Each rank gets its part of
    ``split(batch, world_size)``: by default an equal slice, or all of it under tensor parallelism.
    """
    __tracebackhide__ = True
    backend = backend or launch.default_backend(at_least("world_size", world_size, 2))
    job = _Job(
        make_setup,
        chosen_step(step, loss_fn),
        fixed_batches(data, at_least("steps", steps, 1), seed),
        wrap,
        split,
        "cuda" if backend == "nccl" else "cpu",
        seed,
        disable_dropout,
        Options(rtol, atol, check_device=False, equal_nan=False, check="grad_accumulation"),
    )
    with training_mode():
        alone = updates.Updater(build_setup(make_setup, job.device, seed), disable_dropout)
        expected = []
        for batch in job.batches:
            alone.setup.model.zero_grad()
            expected.append(to_device(alone.update(job.step, [batch]), "cpu"))
    message, *_ = launch.run_distributed(
        job.failure, expected, world_size=world_size, backend=backend, timeout=timeout
    )
    if message:
        raise AssertionError(message)


@dataclass
class _Job:
    make_setup: MakeSetup
    step: Step
    batches: list[Any]
    wrap: Wrap
    split: Callable[[Any, int], Iterable[Any]] | None
    device: str
    seed: int
    disable_dropout: bool
    options: Options

    def failure(self, references: list[updates.Update]) -> str | None:
        """Runs on each rank, and gives the same on all."""
        rank, size = dist.get_rank(), dist.get_world_size()
        with training_mode():
            setup = _wrapped(build_setup(self.make_setup, self.device, self.seed), self.wrap)
            updater, shares_batch = (
                updates.Updater(setup, self.disable_dropout),
                _is_tensor_parallel(setup.model),
            )
            for number, (batch, expected) in enumerate(zip(self.batches, references, strict=True)):
                if batch is not None and (self.split or not shares_batch):
                    batch = list((self.split or split_batch)(batch, size))[rank]
                if number:
                    updater.start_as(expected)
                actual = to_device(updater.update(self.step, [batch]), "cpu")
                found = gathered(updates.difference(actual, expected, self.options))
                if any(found):
                    first, cause = (
                        next(n for n, text in enumerate(found) if text),
                        _cause(actual, expected),
                    )
                    where = f"at step {number}, on rank {first}"
                    header = f"Training on {size} ranks differs from one process {where}"
                    return (
                        f"{header}\n{indented(found[first])}"
                        + f"\nLikely cause: {cause}" * bool(cause)
                    )
        return None


def _wrapped(setup: TrainingSetup, wrap: Wrap) -> TrainingSetup:
    """Sharding replaces the parameters that the optimizers were built on."""
    old = plain_parameters(setup.model)
    wrapped = wrap(setup.model)
    model = setup.model if wrapped is None else wrapped
    new = plain_parameters(model)
    if lost := old.keys() - new.keys():
        raise ValueError(f"after wrap, the model has no parameter {min(lost)!r}")
    successors = {id(weight): new[name] for name, weight in old.items()}
    for optimizer in setup.optimizers.values():
        for group in optimizer.param_groups:
            group["params"] = [successors.get(id(weight), weight) for weight in group["params"]]
    return dataclasses.replace(setup, model=model)


def _is_tensor_parallel(model: nn.Module) -> bool:
    data_parallel = any(
        type(part).__name__.startswith(("FSDP", "DistributedData")) for part in model.modules()
    )
    return not data_parallel and any(map(values.is_distributed, model.parameters()))


def _cause(actual: updates.Update, expected: updates.Update) -> str | None:
    size, prints = (
        dist.get_world_size(),
        gathered({k: fingerprint(t) for k, t in actual.gradients.items()}),
    )
    inputs = gathered(actual.inputs)
    if apart := [name for name in prints[0] if len({held[name] for held in prints}) > 1]:
        return f"no sync: the ranks have different gradients, first for {apart[0]}"
    direction, other_rates = updates.common_causes(actual, expected, size)
    if direction:
        how = (
            "too big: a sum over the ranks for a mean"
            if direction > 0
            else "too small: divided by the ranks twice"
        )
        return f"gradients are {size}x {how}"
    if len(set(inputs)) == 1 and actual.inputs != expected.inputs:
        return "every rank is on the same data, which is not the whole batch"
    return other_rates
