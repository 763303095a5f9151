"""What the parity checks share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from pytest_torch._core.messages import raised
from pytest_torch._tensors.inputs import Model, call, copy_inputs, input_tensors, map_tensors
from pytest_torch._tensors.trees import tensors_by_path


@contextlib.contextmanager
def stage(what: str) -> Iterator[None]:
    """A tool that fails on a model which runs eagerly has failed the check."""
    __tracebackhide__ = True
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{what} raises {raised(error)}") from error


def on_set(number: int, input_sets: Sequence[Any]) -> str:
    return f" on input set {number + 1} of {len(input_sets)}" if len(input_sets) > 1 else ""


def flat_inputs(inputs: Any) -> list[torch.Tensor]:
    """A copy of each tensor, once however often the inputs hold it."""
    return list({id(t): t for _, t in input_tensors(copy_inputs(inputs))}.values())


def unaliased(inputs: Any) -> Any:
    """Arguments that are one tensor in the example need not be so in a later call."""
    if isinstance(inputs, dict):
        return {key: copy_inputs([value])[0] for key, value in inputs.items()}
    return tuple(copy_inputs([value])[0] for value in inputs)


class FlatModel(torch.nn.Module):
    """Takes the `flat_inputs` and returns a tuple of tensors, which is all that tracers handle.

    Whatever else the example inputs hold is fixed. ``paths`` are those of the latest outputs.
    """

    def __init__(self, model: Model, inputs: Any) -> None:
        super().__init__()
        self.model = model
        self.training = getattr(model, "training", False)
        self.paths: list[str] = []
        self._inputs = inputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        given = iter(tensors)
        outputs = tensors_by_path(
            call(self.model, map_tensors(self._inputs, lambda _: next(given)))
        )
        self.paths[:] = outputs
        return tuple(outputs.values())
