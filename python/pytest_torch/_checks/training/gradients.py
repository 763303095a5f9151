"""Checks on one backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from pytest_torch._checks.divergence.nonfinite import locate_nonfinite
from pytest_torch._core.arguments import matching
from pytest_torch._core.messages import itemize
from pytest_torch._core.options import Options
from pytest_torch._kernels.meter import Meter
from pytest_torch._tensors import values
from pytest_torch._tensors.finite import nonfinite_problems
from pytest_torch._tensors.gradients import LossFn, backward
from pytest_torch._tensors.inputs import (
    call,
    cast_floats,
    copy_inputs,
    input_tensors,
    map_tensors,
    to_device,
)
from pytest_torch._tensors.models import copy_model, model_device
from pytest_torch._tensors.rng import rng_kept, rng_state, set_rng_state
from pytest_torch._tensors.trees import tensors_by_path
from pytest_torch._tensors.wrappers import plain_parameters


def assert_gradients_finite(model: nn.Module, inputs: Any, loss_fn: LossFn) -> torch.Tensor:
    """Assert that ``loss_fn(output)`` and its gradients are finite, and return the loss.

    A failure names the module that makes the NaN or Inf. This overwrites ``.grad``.
    """
    __tracebackhide__ = True
    start, loss = rng_state(), _backward(model, inputs, loss_fn)
    found = [
        (f"gradient of {k}", w.grad)
        for k, w in plain_parameters(model).items()
        if w.grad is not None
    ]
    if problems := nonfinite_problems([("loss", loss), *found]):
        with rng_kept():
            set_rng_state(start)
            origin = locate_nonfinite(model, inputs, loss_fn=loss_fn)
        message = itemize(f"Non-finite loss or gradients: {len(problems)} problem(s)", problems)
        raise AssertionError(f"{message}\n{origin}" if origin else message)
    if not found:
        raise AssertionError("No parameter received a gradient, so none was checked")
    return loss


def assert_all_params_receive_grad(
    model: nn.Module,
    inputs: Any,
    loss_fn: LossFn,
    *,
    ignore: Iterable[str] = (),
    allow_zero: bool = False,
) -> None:
    """Assert that no trainable parameter has an absent or all-zero gradient, except those that the
    patterns of ``ignore`` match. This overwrites ``.grad``."""
    __tracebackhide__ = True
    _backward(model, inputs, loss_fn)
    weights = plain_parameters(model)
    ignored, meter = matching(weights, ignore), Meter()
    trained = {
        k: w.grad for k, w in weights.items() if w.requires_grad and w.numel() and k not in ignored
    }
    if not trained:
        raise ValueError("no trainable parameter is left to check")
    numbers = {k: meter.add(values.dense(grad)) for k, grad in trained.items() if grad is not None}
    problems = [
        f"{name}: {'all-zero gradient' if name in numbers else 'no gradient'}"
        for name in trained
        if name not in numbers or not (allow_zero or meter[numbers[name]].norm)
    ]
    if problems:
        header = f"{len(problems)} of {len(trained)} trainable parameter(s) receive no gradient"
        raise AssertionError(itemize(header, problems))


def assert_gradcheck(
    fn: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float | None = None,
    rtol: float | None = None,
) -> None:
    """Assert that autograd agrees with finite differences in float64, for the float inputs.

    A module is copied.
    """
    __tracebackhide__ = True
    with torch.inference_mode(False), torch.enable_grad():
        wide = copy_inputs(cast_floats(to_device(inputs, model_device(fn)), torch.float64))
        inexact = (t for _, t in input_tensors(wide) if t.is_floating_point() or t.is_complex())
        if not (leaves := {id(t): t.requires_grad_() for t in inexact}):
            raise ValueError("gradcheck needs at least one float input")
        function = copy_model(fn, torch.float64) if isinstance(fn, nn.Module) else fn

        def flat(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            given = dict(zip(leaves, tensors, strict=True))
            with rng_kept():  # So that dropout is one function throughout.
                output = call(function, map_tensors(wide, lambda t: given.get(id(t), t).clone()))
            found = tuple(
                t
                for t in tensors_by_path(output).values()
                if t.is_floating_point() or t.is_complex()
            )
            if not found:
                raise ValueError("the output holds no float tensor, so nothing would be checked")
            # Torch would pass over an output that has been detached.
            return tuple(t if t.requires_grad else t + 0 * tensors[0].sum().real for t in found)

        device = next(iter(leaves.values())).device.type
        rule = Options(rtol, atol, check="gradcheck").rule("float64", "float64", device)
        try:
            torch.autograd.gradcheck(
                flat, (*leaves.values(),), eps=eps, atol=rule.atol, rtol=rule.rtol
            )
        except RuntimeError as error:
            if type(error).__name__ != "GradcheckError":
                raise
            raise AssertionError(f"Gradcheck failed: {error}") from None


def _backward(model: nn.Module, inputs: Any, loss_fn: LossFn) -> torch.Tensor:
    model.zero_grad(set_to_none=True)
    with torch.inference_mode(False), torch.enable_grad():
        return backward(loss_fn(call(model, copy_inputs(to_device(inputs, model_device(model))))))
