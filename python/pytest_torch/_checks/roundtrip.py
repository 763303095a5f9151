"""Whether a model that is saved and loaded again is the same model."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from pytest_torch._checks.parity.stages import stage
from pytest_torch._core.arguments import one_of
from pytest_torch._core.messages import listed
from pytest_torch._core.options import EXACT, Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import reference_output, run_forward, to_device
from pytest_torch._tensors.models import evaluating, model_device, tied_groups
from pytest_torch._tensors.rng import seeded
from pytest_torch._tensors.trees import pair_up


def assert_checkpoint_roundtrip(
    make_model: Callable[[], nn.Module],
    inputs: Any,
    *,
    model: nn.Module | None = None,
    format: str = "torch",
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that the state of ``model``, saved as ``torch`` or ``safetensors`` and loaded into a
    differently seeded instance, gives the same output in eval mode and the same weight ties.

    ``model`` defaults to a new instance.
    """
    __tracebackhide__ = True
    one_of("format", format, ("torch", "safetensors"))
    tally = pipeline.Tally(Options(rtol, atol, check="checkpoint"))
    source = build(make_model) if model is None else model
    with seeded((torch.initial_seed() + 1) % 2**32):
        target = build(make_model)
    if target is source:
        raise ValueError("make_model must build a new model on each call")
    if device := model_device(source):
        target.to(device)
    inputs = to_device(inputs, device)

    title = f"Checkpoint round trip ({format})"
    with evaluating(source), evaluating(target):
        expected = reference_output(source, inputs)  # First, so that lazy modules have weights.
        with stage(title), tempfile.TemporaryDirectory() as folder:
            _transfer(source, target, format, Path(folder, "weights"))
        tally.add(pair_up(run_forward(target, inputs), expected))
    difference = tally.message(f"{title} changes the output")
    ties = _changed_ties(source, target, both_ways=bool(difference))
    if difference or ties:
        causes = _unsaved(source, target) if difference else []
        raise AssertionError("\n".join([difference or f"{title} fails", *causes, *ties]))


def build(make_model: Callable[[], nn.Module]) -> nn.Module:
    if isinstance(make_model, nn.Module) or not callable(make_model):
        raise ValueError("make_model must be a function or class that builds the model")
    if not isinstance(model := make_model(), nn.Module):
        raise ValueError(f"make_model must return an nn.Module, got a {type(model).__name__}")
    return model


def _transfer(source: nn.Module, target: nn.Module, format: str, path: Path) -> None:
    if format == "safetensors":
        safetensors.torch.save_model(source, str(path))
        safetensors.torch.load_model(target, path)
    else:
        torch.save(source.state_dict(), path)
        target.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))


def _changed_ties(source: nn.Module, target: nn.Module, both_ways: bool) -> list[str]:
    before, after = ([set(group) for group in tied_groups(m)] for m in (source, target))
    sides = [("saved", before, after), ("loaded", after, before)][: 1 + both_ways]
    return [
        f"broken weight tie: {listed(sorted(group))} are one tensor only in the {which} model"
        for which, groups, others in sides
        for group in groups
        if not any(group <= other for other in others)
    ]


def _unsaved(source: nn.Module, target: nn.Module) -> list[str]:
    """Names the state that differs after loading, by why it does."""
    saved, buffers = source.state_dict().keys(), dict(source.named_buffers())
    kinds: dict[str, list[str]] = {}
    for diff in pipeline.compare(pair_up(target, source, ""), EXACT, detailed=0):
        name = diff.path.removeprefix(".")
        if name in saved:
            kind = "saved, but not restored by load_state_dict"
        elif name in buffers:
            kind = "non-persistent buffers, which are not saved"
        else:
            kind = "plain tensor attributes, which are not saved (use register_buffer)"
        kinds.setdefault(kind, []).append(name)
    return [f"{kind}: {listed(names)}" for kind, names in kinds.items()]
