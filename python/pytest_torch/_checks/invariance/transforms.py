"""Invariance and equivariance under the user's own transforms, and under permutations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from pytest_torch._checks.invariance.positions import Sequence
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import Model, copy_inputs, reference_output, run_forward
from pytest_torch._tensors.trees import pair_up

Transform = Callable[[Any], Any]


def assert_invariant(
    model: Model,
    inputs: Any,
    transform: Transform,
    *,
    name: str = "the transform",
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that ``model(transform(inputs))`` is close to ``model(inputs)``."""
    __tracebackhide__ = True
    options, expected = Options(rtol, atol), reference_output(model, inputs)
    actual = run_forward(model, transform(copy_inputs(inputs)))
    pipeline.require_close(actual, expected, options, f"Output not invariant under {name}")


def assert_equivariant(
    model: Model,
    inputs: Any,
    input_transform: Transform,
    output_transform: Transform,
    *,
    name: str = "the transform",
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that transforming the inputs has the effect of transforming the output."""
    __tracebackhide__ = True
    options, output = Options(rtol, atol), reference_output(model, inputs)
    with torch.inference_mode():
        expected = output_transform(output)
    actual = run_forward(model, input_transform(copy_inputs(inputs)))
    pipeline.require_close(actual, expected, options, f"Output not equivariant under {name}")


def assert_permutation_invariant(
    model: Model,
    inputs: Any,
    *,
    dim: int = 1,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that one shuffle of all inputs as long on ``dim`` as the first changes nothing."""
    __tracebackhide__ = True
    tally, sequence = pipeline.Tally(Options(rtol, atol)), Sequence(inputs, None, dim)
    _, shuffled = _shuffle(sequence, seed)
    expected = reference_output(model, inputs)
    tally.add(pair_up(run_forward(model, shuffled), expected, caches=False))
    tally.require(f"Output not invariant under a permutation of dim {dim}")


def assert_permutation_equivariant(
    model: Model,
    inputs: Any,
    *,
    dim: int = 1,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that outputs per position follow a shuffle of ``dim``, and the others stay put."""
    __tracebackhide__ = True
    tally, sequence = pipeline.Tally(Options(rtol, atol)), Sequence(inputs, None, dim)
    order, shuffled = _shuffle(sequence, seed)
    expected = reference_output(model, inputs)
    output_axes = sequence.output_axes(model, expected)
    for entry, axes in sequence.pair(run_forward(model, shuffled), expected, output_axes):
        moved = entry.expected
        for along in axes.dims:
            if (prefix := moved.size(along) - sequence.length) >= 0:
                index = torch.cat([torch.arange(prefix), order + prefix])
                moved = moved.index_select(along, index.to(moved.device))
        tally.add([entry._replace(expected=moved)])
    tally.require(f"Output not equivariant under a permutation of dim {dim}")


def _shuffle(sequence: Sequence, seed: int) -> tuple[torch.Tensor, Any]:
    """One random cycle, so that every position moves."""
    sequence.require_length(2)
    cycle = torch.randperm(sequence.length, generator=torch.Generator().manual_seed(seed))
    order = torch.empty_like(cycle).index_copy_(0, cycle, cycle.roll(1))
    return order, sequence.changed(lambda _, t: t.index_select(sequence.dim, order.to(t.device)))
