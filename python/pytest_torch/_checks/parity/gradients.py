"""The gradients of a compiled or rewritten model against those of its reference."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from pytest_torch._core import messages
from pytest_torch._core.options import Options
from pytest_torch._core.paths import format_path
from pytest_torch._core.records import OutputsDiff
from pytest_torch._tensors.gradients import LossFn, backward, compare_at_scale, gradients_of
from pytest_torch._tensors.inputs import (
    call,
    cast_to_model,
    copy_inputs,
    input_tensors,
    map_tensors,
)
from pytest_torch._tensors.models import buffers_kept, gradients_kept
from pytest_torch._tensors.rng import rng_kept


def assert_gradient_parity(
    model: nn.Module,
    reference: nn.Module,
    inputs: Any,
    loss_fn: LossFn,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that the loss, and its gradients for the parameters and the float inputs, agree.

    Unless ``atol`` is given, it is ``rtol`` times each gradient's largest element. The two models
    may share their parameters, and keep their gradients and buffers.
    """
    __tracebackhide__ = True
    options = Options(
        rtol, atol, check_dtype=False, check_device=False, equal_nan=False, check="gradient_parity"
    )
    (their_loss, expected), (loss, actual) = (_run(m, inputs, loss_fn) for m in (reference, model))
    if not any(gradient.any() for gradient in expected.values()):
        raise ValueError("every gradient of the reference is zero, so nothing would be compared")
    diffs = compare_at_scale({"loss": loss}, {"loss": their_loss}, options)
    if diffs := diffs + compare_at_scale(actual, expected, options):
        found = OutputsDiff(1 + len(actual | expected), tuple(diffs))
        raise AssertionError(messages.describe_outputs(found, "Gradients differ"))


def _run(model: Any, inputs: Any, loss_fn: LossFn) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    module = model if isinstance(model, nn.Module) else nn.Module()
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        rng_kept(),
        buffers_kept(module),
        gradients_kept(module),
    ):
        leaves = copy_inputs(cast_to_model(inputs, module))
        floats = {
            format_path(p): t.requires_grad_()
            for p, t in input_tensors(leaves)
            if t.is_floating_point()
        }
        # A model may write into its input, which a leaf does not allow.
        loss = backward(loss_fn(call(model, map_tensors(leaves, torch.clone))))
        of_inputs = {
            at: torch.zeros_like(t) if t.grad is None else t.grad for at, t in floats.items()
        }
        return loss, gradients_of(module) | of_inputs
