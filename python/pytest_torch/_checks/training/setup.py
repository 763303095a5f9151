"""What a training loop is made of: its setup, its data and its step."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from pytest_torch._core.arguments import at_least
from pytest_torch._core.paths import brief
from pytest_torch._tensors.gradients import scalar_loss
from pytest_torch._tensors.inputs import batch_size, map_tensors
from pytest_torch._tensors.rng import seed_everything, seeded

Device = torch.device | str
MakeSetup = Callable[..., Any]
Step = Callable[["TrainingSetup", Any], Any]
BatchLoss = Callable[[nn.Module, Any], torch.Tensor]


@dataclass
class TrainingSetup:
    """``optimizers`` and ``schedulers`` are one, a list or a dict, and become dicts.

    ``state`` holds whatever else must be resumed, such as a loader with a ``state_dict``. The
    runner sets ``step_index``.
    """

    model: nn.Module
    optimizers: Any
    schedulers: Any = None
    scaler: Any = None
    state: dict[str, Any] = field(default_factory=dict)
    step_index: int = 0

    def __post_init__(self) -> None:
        self.optimizers = by_name(self.optimizers, "optimizer")
        self.schedulers = by_name(self.schedulers, "scheduler")
        if not isinstance(self.model, nn.Module):
            raise TypeError(f"the model must be an nn.Module, got a {type(self.model).__name__}")
        if not self.optimizers or not all(
            hasattr(o, "param_groups") for o in self.optimizers.values()
        ):
            raise ValueError(f"expected at least one optimizer, got {brief.repr(self.optimizers)}")

    @property
    def optimizer(self) -> Any:
        return _only(self.optimizers, "optimizer")

    @property
    def scheduler(self) -> Any:
        return _only(self.schedulers, "scheduler")


def standard_step(
    loss_fn: BatchLoss, *, accumulation_steps: int = 1, max_grad_norm: float | None = None
) -> Step:
    """A step that runs backward on ``loss_fn(model, batch) / accumulation_steps``, and every that
    many steps clips, updates, clears the gradients and advances the schedulers."""
    at_least("accumulation_steps", accumulation_steps, 1)

    def step(setup: TrainingSetup, batch: Any) -> torch.Tensor:
        loss, scaler = scalar_loss(loss_fn(setup.model, batch)), setup.scaler
        share = loss / accumulation_steps
        (scaler.scale(share) if scaler else share).backward()
        if (setup.step_index + 1) % accumulation_steps == 0:
            _update(setup, max_grad_norm, loss.detach())
        return loss.detach()

    return step


def split_batch(batch: Any, parts: int) -> list[Any]:
    """Equal slices of the batched tensors. Whatever else the batch holds is repeated."""
    size = batch_size(batch)
    if not size or size % at_least("parts", parts, 1):
        raise ValueError(f"a batch of size {size} does not split into {parts} equal parts")
    return [rows_of(batch, rows) for rows in torch.arange(size).chunk(parts)]


def rows_of(batch: Any, rows: torch.Tensor) -> Any:
    size = batch_size(batch)
    return map_tensors(batch, lambda t: t[rows.to(t.device)] if t.shape[:1] == (size,) else t)


def by_name(items: Any, kind: str) -> dict[str, Any]:
    if items is None or isinstance(items, Mapping):
        return dict(items or {})
    several = list(items) if isinstance(items, list | tuple) else [items]
    return {kind if len(several) == 1 else f"{kind}[{n}]": item for n, item in enumerate(several)}


def build_setup(make_setup: MakeSetup, device: Device, seed: int) -> TrainingSetup:
    if isinstance(make_setup, TrainingSetup) or not callable(make_setup):
        raise ValueError("make_setup must be a function that builds a new setup on each call")
    seed_everything(seed)
    first = next(iter(inspect.signature(make_setup).parameters.values()), None)
    required = first and first.default is first.empty and first.kind <= first.POSITIONAL_OR_KEYWORD
    if first and first.name == "device" and first.kind is not first.POSITIONAL_ONLY:
        built = make_setup(device=device)
    else:
        built = make_setup(device) if required else make_setup()
    setup = TrainingSetup(*built) if isinstance(built, tuple) and len(built) in (2, 3) else built
    if not isinstance(setup, TrainingSetup):
        raise TypeError(
            "make_setup must return a TrainingSetup or (model, optimizer[, scheduler]), "
            f"got a {type(built).__name__}"
        )
    setup.model.to(device).train()
    return setup


def chosen_step(step: Any, loss_fn: BatchLoss | None, name: str = "step") -> Any:
    if (step is None) == (loss_fn is None):
        raise ValueError(f"pass either {name} or loss_fn")
    return standard_step(loss_fn) if loss_fn else step


def batches_of(data: Any) -> Iterator[Any]:
    """Without end. None stands for a setup that has its own data."""
    if isinstance(data, torch.Tensor | tuple | Mapping | None) or dataclasses.is_dataclass(data):
        return itertools.repeat(data)
    if callable(data):
        return map(data, itertools.count())
    if isinstance(data, str) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise ValueError(f"data must be a batch, batches or a function, got {brief.repr(data)}")
    return _epochs(itertools.cycle(data) if isinstance(data, Iterator) else data)


def fixed_batches(data: Any, count: int, seed: int) -> list[Any]:
    """Drawn beforehand, so that two runs get the same ones."""
    with seeded(seed):
        return [
            map_tensors(batch, torch.clone) for batch in itertools.islice(batches_of(data), count)
        ]


def _epochs(data: Any) -> Iterator[Any]:
    while True:
        count = 0
        for count, batch in enumerate(data, 1):  # noqa: B007
            yield batch
        if not count:
            raise ValueError("data holds no batch")


def _only(items: dict[str, Any], kind: str) -> Any:
    if len(items) != 1:
        raise AttributeError(f"the setup has {len(items)} {kind}s; use .{kind}s")
    return next(iter(items.values()))


def _update(setup: TrainingSetup, max_grad_norm: float | None, loss: torch.Tensor) -> None:
    scaler, optimizers = setup.scaler, setup.optimizers.values()
    if max_grad_norm is not None:
        for optimizer in optimizers if scaler else ():
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(setup.model.parameters(), max_grad_norm)
    for optimizer in optimizers:
        if scaler:
            scaler.step(optimizer)
        else:
            optimizer.step()
        optimizer.zero_grad()
    if scaler:
        scaler.update()
    for scheduler in setup.schedulers.values():
        on_plateau = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
        scheduler.step(*[loss] * on_plateau)
