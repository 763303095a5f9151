"""A LightningModule as a setup and a step, with no Trainer."""

from __future__ import annotations

import inspect
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch

from pytest_torch._checks.training.setup import Device, Step, TrainingSetup
from pytest_torch._core.arguments import at_least, several
from pytest_torch._tensors.gradients import scalar_loss


def from_lightning(
    make_module: Callable[[], Any], *, epoch_length: int | None = None
) -> tuple[Callable[..., TrainingSetup], Step]:
    """``(make_setup, step)`` that imitate Lightning's automatic optimization.

    Logging is ignored, and ``global_step`` stays 0. A scheduler steps by its interval and
    frequency; one that goes by epochs needs ``epoch_length``.
    """
    if epoch_length is not None:
        at_least("epoch_length", epoch_length, 1)
    schedules: weakref.WeakKeyDictionary[Any, list[dict[str, Any]]] = weakref.WeakKeyDictionary()

    def make_setup(device: Device = "cpu") -> TrainingSetup:
        module = make_module().to(device)
        if not module.automatic_optimization:
            raise TypeError("from_lightning needs automatic optimization; write a step of your own")
        module.log = module.log_dict = lambda *args, **kwargs: None
        optimizer, schedules[module] = _configured(module.configure_optimizers())
        if not epoch_length and any(s["interval"] == "epoch" for s in schedules[module]):
            warnings.warn(
                "without epoch_length, a scheduler that goes by epochs never steps", stacklevel=2
            )
        return TrainingSetup(
            module, optimizer, [schedule["scheduler"] for schedule in schedules[module]]
        )

    def step(setup: TrainingSetup, batch: Any) -> torch.Tensor:
        module: Any = setup.model
        done, losses = setup.step_index + 1, []

        def closure() -> torch.Tensor:
            index = setup.step_index % (epoch_length or done)
            takes_index = len(inspect.signature(module.training_step).parameters) > 1
            result = module.training_step(batch, *[index] * takes_index)
            losses.append(scalar_loss(result["loss"] if isinstance(result, Mapping) else result))
            setup.optimizer.zero_grad()
            losses[-1].backward()
            module.on_after_backward()
            module.on_before_optimizer_step(setup.optimizer)
            return losses[-1]

        setup.optimizer.step(closure)
        for schedule in schedules[module]:
            period = schedule["frequency"] * (
                1 if schedule["interval"] == "step" else epoch_length or 0
            )
            if period and done % period == 0:
                on_plateau = isinstance(
                    schedule["scheduler"], torch.optim.lr_scheduler.ReduceLROnPlateau
                )
                module.lr_scheduler_step(
                    schedule["scheduler"], losses[0].item() if on_plateau else None
                )
        return losses[0].detach()

    return make_setup, step


def _configured(result: Any) -> tuple[Any, list[dict[str, Any]]]:
    """From any of the forms that ``configure_optimizers`` may return."""
    if isinstance(result, list | tuple) and len(result) == 2 and isinstance(result[0], list):
        optimizers, schedulers = result
    else:
        entries = [result] if isinstance(result, Mapping) else several(result or ())
        optimizers = [e["optimizer"] if isinstance(e, Mapping) else e for e in entries]
        schedulers = [
            e["lr_scheduler"] for e in entries if isinstance(e, Mapping) and e.get("lr_scheduler")
        ]
    if len(optimizers) != 1:
        raise TypeError(f"from_lightning needs exactly one optimizer, got {len(optimizers)}")
    given = (s if isinstance(s, Mapping) else {"scheduler": s} for s in schedulers)
    return optimizers[0], [{"interval": "epoch", "frequency": 1, **schedule} for schedule in given]
