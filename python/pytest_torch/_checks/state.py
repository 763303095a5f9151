"""Whether a forward pass leaves the model and its inputs as they were."""

from __future__ import annotations

from typing import Any

import torch

from pytest_torch._core.messages import itemize
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline, values
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.inputs import INPUTS, Model, copy_inputs, infer
from pytest_torch._tensors.models import model_state
from pytest_torch._tensors.trees import Entry, pair_up

_UNCHANGED = Options(rtol=0, atol=0, check_device=False)


def saved_state(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """On the CPU, where there is room. A version counter would miss writes through ``.data``."""
    state = model_state(model).items()
    whole = ((name, values.dense(t) if values.is_distributed(t) else t) for name, t in state)
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in whole}


def state_changes(model: torch.nn.Module, before: dict[str, torch.Tensor]) -> str | None:
    changes = changed_since(model_state(model), before)
    header = f"{len(changes)} parameter(s) or buffer(s) changed during inference"
    return itemize(header, changes) if changes else None


def changed_since(after: dict[str, torch.Tensor], before: dict[str, torch.Tensor]) -> list[str]:
    entries = [
        Entry(name, after.get(name), old, None if name in after else "vanished")
        for name, old in before.items()
    ]
    entries += [Entry(name, None, None, "appeared") for name in after if name not in before]
    return _changes(entries)


def input_changes(model: Model, inputs: Any) -> str | None:
    """Runs the model. A cache among the inputs is there to be written."""
    own = copy_inputs(inputs)
    infer(model, own)
    entries = pair_up(own, inputs, INPUTS, caches=False)
    changes = _changes([e for e in entries if not e.problem and isinstance(e.expected, ARRAYS)])
    header = f"The model wrote into {len(changes)} of its input tensors"
    return itemize(header, changes) if changes else None


def _changes(entries: list[Entry]) -> list[str]:
    return [
        f"{diff.path}: {diff.problem or f'{diff.mismatched}/{diff.compared} elements changed'}"
        for diff in pipeline.compare(entries, _UNCHANGED, detailed=0)
    ]
