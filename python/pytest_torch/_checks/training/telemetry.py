"""Watches the optimizers through their hooks. The device is read once a step."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch

from pytest_torch._checks.training.amp import ScalerWatch
from pytest_torch._checks.training.records import StepRecord
from pytest_torch._checks.training.setup import Step, TrainingSetup
from pytest_torch._core.paths import brief
from pytest_torch._kernels.meter import Meter, joined
from pytest_torch._tensors import values
from pytest_torch._tensors.wrappers import plain_parameters

# Of the typical gradient. Less may be rounding, as it is for the bias of an attention's keys.
_REAL_GRADIENT = 1e-3


class Telemetry:
    """Within `watching`, `run` makes one step and gives its record."""

    def __init__(self, setup: TrainingSetup, track_updates: bool) -> None:
        self.setup, self.track_updates = setup, track_updates
        self.scaler = ScalerWatch(setup.scaler)
        self.record = StepRecord(0)
        self._meter = Meter()
        self._gradients: dict[str, tuple[dict[str, int], float]] = {}
        self._updates: dict[str, list[int]] = {}
        self._before: dict[str, list[tuple[torch.Tensor, torch.Tensor]]] = {}
        self._depth: collections.Counter[str] = collections.Counter()
        self._pulls: collections.Counter[str] = collections.Counter()
        self._sizes_at_start: dict[str, float] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._sizes_at_start = self._weight_sizes()
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(self.scaler.watching())
            for name, optimizer in self.setup.optimizers.items():
                before, after = (
                    functools.partial(f, name) for f in (self._before_step, self._after_step)
                )
                hooks.callback(optimizer.register_step_pre_hook(before).remove)
                hooks.callback(optimizer.register_step_post_hook(after).remove)
                if torch.__version__ < "2.2":
                    hooks.enter_context(_calling_its_hooks(optimizer))
            yield

    def run(self, step: Step, batch: Any, index: int) -> StepRecord:
        self.setup.step_index = index
        self.record = record = StepRecord(index, amp_problems=self.scaler.start_step())
        self._meter, self._gradients, self._updates = Meter(), {}, {}
        record.loss_scale = self.setup.scaler and self.setup.scaler.get_scale()
        record.losses = _losses(step(self.setup, batch))
        self.setup.step_index = index + 1
        self.scaler.end_step()
        for name, (numbers, scale) in self._gradients.items():
            norms = {key: self._meter[number].norm / scale for key, number in numbers.items()}
            record.grad_norm[name] = math.hypot(*norms.values())
            record.nonfinite_grads += [
                key for key, norm in norms.items() if not math.isfinite(norm)
            ]
            if any(record.lrs[name]):
                self._pulls.update({key: norm**2 for key, norm in norms.items()})
        for name, updates in self._updates.items():
            record.update_norm[name] = joined(self._meter[number] for number in updates).distance
        return record

    def stuck(self) -> list[str]:
        """A weight whose sum of squares in float64 is as it was has not moved."""
        weights, sizes = plain_parameters(self.setup.model), self._weight_sizes()
        resting = {
            id(w)
            for o in self.setup.optimizers.values()
            for g in o.param_groups
            if not g.get("lr", 1)
            for w in g["params"]
        }
        pulled = {
            k: weights[k] for k in self._pulls if k in weights and id(weights[k]) not in resting
        }
        typical = sum(self._pulls[k] for k in pulled) / max(
            sum(w.numel() for w in pulled.values()), 1
        )
        return [
            f"{name} ({weight.dtype})"
            for name, weight in pulled.items()
            if self._pulls[name] > _REAL_GRADIENT**2 * typical * weight.numel()
            and sizes.get(name) == self._sizes_at_start.get(name)
        ]

    def applying(self, gradients: dict[str, torch.Tensor], scale: float) -> None:
        """For a subclass: the gradients of an update, which are ``scale`` times too large."""

    def _weight_sizes(self) -> dict[str, float]:
        meter, weights = Meter(), plain_parameters(self.setup.model).items()
        trained = (
            (k, w) for k, w in weights if w.requires_grad and not torch.nn.parameter.is_lazy(w)
        )
        numbers = {name: meter.add(values.dense(weight)) for name, weight in trained}
        return {name: meter[number].actual_squares for name, number in numbers.items()}

    def _before_step(self, name: str, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._depth[name] += 1  # A subclass's step may call that of its base.
        if self._depth[name] > 1:
            return
        self.scaler.optimizer_steps(name)
        if getattr(optimizer, "found_inf", False):  # A fused optimizer does its own skipping.
            return
        self.record.optimizer_steps[name] = self.record.optimizer_steps.get(name, 0) + 1
        self.record.lrs[name] = [float(group.get("lr") or 0) for group in optimizer.param_groups]
        if not _has_closure(args, kwargs):
            self._measure_gradients(name, optimizer)
        weights = _weights_of(optimizer) if self.track_updates else []
        self._before[name] = [
            (w, values.dense(w).detach().clone()) for w in weights if w.requires_grad
        ]

    def _after_step(self, name: str, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._depth[name] -= 1
        if self._depth[name] or (before := self._before.pop(name, None)) is None:
            return
        if _has_closure(args, kwargs):
            self._measure_gradients(name, optimizer)
        if self.track_updates:
            self._updates[name] = [self._meter.add(values.dense(w), old) for w, old in before]

    def _measure_gradients(self, name: str, optimizer: Any) -> None:
        names = {id(weight): key for key, weight in plain_parameters(self.setup.model).items()}
        held = enumerate(_weights_of(optimizer))
        found = {
            names.get(id(w), f"{name} tensor {n}"): w.grad for n, w in held if w.grad is not None
        }
        scale = getattr(optimizer, "grad_scale", None)
        scale = 1.0 if scale is None else float(scale)
        stored = {
            k: values.stored_values(g)[0] if g.is_sparse else values.dense(g)
            for k, g in found.items()
        }
        self._gradients[name] = {key: self._meter.add(g) for key, g in stored.items()}, scale
        self.applying(found, scale)


def _calling_its_hooks(optimizer: Any) -> Any:
    """The dynamo of early versions takes the hooks off every optimizer class, for good."""
    step = optimizer.step
    hooked = torch.optim.Optimizer.profile_hook_step(lambda _, *args, **kw: step(*args, **kw))
    return mock.patch.object(
        optimizer, "step", functools.wraps(step)(functools.partial(hooked, optimizer))
    )


def _weights_of(optimizer: Any) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _has_closure(args: Any, kwargs: Any) -> bool:
    return any(map(callable, [*args[1:], kwargs.get("closure")]))


def _losses(result: Any) -> dict[str, float]:
    named = result if isinstance(result, Mapping) else {"loss": result}
    numbers = {k: v.detach() if torch.is_tensor(v) else v for k, v in named.items()}
    scalars = (
        k
        for k, v in numbers.items()
        if hasattr(v, "__float__") and getattr(v, "numel", lambda: 1)() == 1
    )
    if not (losses := {str(key): float(numbers[key]) for key in scalars}):
        raise TypeError(f"step must return a loss or a dict of them, got {brief.repr(result)}")
    return losses
