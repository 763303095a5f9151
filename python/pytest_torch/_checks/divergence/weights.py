"""How the weights of a faulty layer differ."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from pytest_torch._core.options import Options
from pytest_torch._kernels.chunks import take
from pytest_torch._tensors import pipeline, values
from pytest_torch._tensors.gradients import roundoff
from pytest_torch._tensors.trees import Entry, pair_by_path
from pytest_torch._tensors.wrappers import plain_buffers, plain_parameters

_SAMPLE = 256

Samples = dict[str, tuple[tuple[int, ...], torch.Tensor]]


def sample(tensor: torch.Tensor, size: int = _SAMPLE) -> torch.Tensor:
    """A copy of some elements, at places that depend on their number alone."""
    if (count := tensor.numel()) <= size:
        return tensor.detach().flatten().to("cpu", copy=True)
    # The golden ratio's multiples fall evenly, and in step with no dim.
    return take(tensor, (np.arange(size) * 0.6180339887498949 % 1 * count).astype(np.int64))


def state_of(module: nn.Module) -> dict[str, torch.Tensor]:
    return {**plain_parameters(module), **plain_buffers(module)}


def samples(model: nn.Module) -> Samples:
    state = state_of(model).items()
    return {name: (tuple(t.shape), sample(values.dense(t))) for name, t in state}


def differences(candidate: nn.Module, reference: nn.Module) -> list[str]:
    return list(_described(pair_by_path(state_of(candidate), state_of(reference))))


def differences_from_samples(candidate: nn.Module, recorded: Samples, name: str) -> list[str]:
    prefix = f"{name}." if name else ""
    theirs = {k.removeprefix(prefix): v for k, v in recorded.items() if k.startswith(prefix)}
    lines: list[str] = []
    for path, tensor, stored, problem in pair_by_path(state_of(candidate), theirs):
        if problem:
            lines += _described([Entry(path, None, None, problem)])
            continue
        (shape, kept), tensor = stored, values.dense(tensor)
        found = list(_described([Entry(path, sample(tensor), kept)]))
        if tensor.shape != shape:
            found = [f"{path}: of shape {tuple(tensor.shape)}, not {shape}"]
        flipped = found and tensor.ndim == 2 and tensor.T.shape == shape
        if flipped and not any(_described([Entry(path, sample(tensor.T), kept)])):
            found = [f"{path}: transposed"]
        lines += found
    return lines


def _described(entries: list[Entry]) -> Iterator[str]:
    """Leaves out what a cast explains."""
    for entry in entries:
        if entry.problem:
            side = "reference" if "missing" in entry.problem else "candidate"
            yield f"{entry.path}: only in the {side}"
            continue
        rtol = 2 * roundoff(entry.actual.dtype, entry.expected.dtype)
        for diff in pipeline.compare([entry], Options(rtol, 1e-7, False, False)):
            named = [pattern.description for pattern in diff.patterns]
            other = f"other values in {diff.mismatched}/{diff.compared} elements"
            yield f"{diff.path}: {'; '.join(named) or diff.problem or other}"
