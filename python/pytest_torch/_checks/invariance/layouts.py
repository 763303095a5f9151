"""Whether the output depends on how the inputs lie in memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from pytest_torch._core.arguments import chosen
from pytest_torch._core.errors import NotApplicable
from pytest_torch._core.messages import raised
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline, values
from pytest_torch._tensors.inputs import (
    Model,
    input_tensors,
    map_tensors,
    reference_output,
    run_forward,
)


def noncontiguous(t: torch.Tensor) -> torch.Tensor:
    """An equal tensor with its last two dims stored swapped, or else with gaps."""
    if not t.ndim:
        return t
    if t.ndim > 1 and not (swapped := t.mT.contiguous().mT).is_contiguous():
        return swapped
    return torch.stack([t, torch.zeros_like(t)], -1)[..., 0]


def _channels_last(t: torch.Tensor) -> torch.Tensor:
    return t.contiguous(memory_format=torch.channels_last) if t.ndim == 4 else t


_LAYOUTS = {"noncontiguous": noncontiguous, "channels_last": _channels_last}


def assert_layout_invariant(
    model: Model,
    inputs: Any,
    *,
    layouts: Iterable[str] = ("noncontiguous", "channels_last"),
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that equal inputs in another memory layout give the output of contiguous ones.

    ``channels_last`` applies to 4-D inputs only.
    """
    __tracebackhide__ = True
    options = Options(rtol, atol, check="layout_invariance")
    ranks = {tensor.ndim for _, tensor in input_tensors(inputs) if values.is_ordinary(tensor)}
    applies = {"noncontiguous": any(ranks), "channels_last": 4 in ranks}
    if not (names := [name for name in chosen("layout", layouts, _LAYOUTS) if applies[name]]):
        raise NotApplicable(f"layouts={layouts!r} changes none of these inputs")

    def laid_out(layout: Any) -> Any:
        return map_tensors(inputs, lambda t: layout(t) if values.is_ordinary(t) else t)

    expected = reference_output(model, laid_out(torch.Tensor.contiguous))
    for name in names:
        title = f"Layout invariance violated ({name} inputs)"
        try:
            actual = run_forward(model, laid_out(_LAYOUTS[name]))
        except Exception as error:
            raise AssertionError(f"{title}: the model raises {raised(error)}") from error
        pipeline.require_close(actual, expected, options, title)
