"""Whether a forward pass leaves the model and its inputs as they were."""

from __future__ import annotations

from typing import Any

import torch

from pytest_torch._core.messages import itemize
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.inputs import INPUTS, Model, call, copy_inputs
from pytest_torch._tensors.models import model_state
from pytest_torch._tensors.trees import Entry, pair_up

_UNCHANGED = Options(rtol=0, atol=0, check_device=False)


def saved_state(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """On the CPU, where there is room. A version counter would miss writes through ``.data``."""
    return {name: t.detach().to("cpu", copy=True) for name, t in model_state(model).items()}


def state_changes(model: torch.nn.Module, before: dict[str, torch.Tensor]) -> str | None:
    after = model_state(model)
    entries = [
        Entry(name, after.get(name), old, None if name in after else "vanished")
        for name, old in before.items()
    ]
    entries += [Entry(name, None, None, "appeared") for name in after if name not in before]
    changes = _changes(entries)
    header = f"{len(changes)} parameter(s) or buffer(s) changed during inference"
    return itemize(header, changes) if changes else None


def input_changes(model: Model, inputs: Any) -> str | None:
    """Runs the model. A cache among the inputs is there to be written."""
    own = copy_inputs(inputs)
    with torch.inference_mode():
        call(model, own)
    entries = pair_up(own, inputs, INPUTS, caches=False)
    changes = _changes([e for e in entries if not e.problem and isinstance(e.expected, ARRAYS)])
    header = f"The model wrote into {len(changes)} of its input tensors"
    return itemize(header, changes) if changes else None


def _changes(entries: list[Entry]) -> list[str]:
    return [
        f"{diff.path}: {diff.problem or f'{diff.mismatched}/{diff.compared} elements changed'}"
        for diff in pipeline.compare(entries, _UNCHANGED, detailed=0)
    ]
