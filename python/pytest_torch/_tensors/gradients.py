"""Backward passes, and comparisons at the scale of what is compared."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from pytest_torch._core import messages
from pytest_torch._core.options import Options
from pytest_torch._core.records import TensorDiff
from pytest_torch._core.tolerances import CHECK_DEFAULTS
from pytest_torch._kernels.memory import dtype_name
from pytest_torch._kernels.meter import Meter
from pytest_torch._tensors import pipeline, values
from pytest_torch._tensors.trees import pair_by_path
from pytest_torch._tensors.wrappers import plain_parameters

LossFn = Callable[[Any], torch.Tensor]

# A gradient that is zero in truth, such as that of a key's bias, is the rounding of larger ones.
LEAST_SCALE = 0.01


def scalar_loss(loss: Any) -> torch.Tensor:
    if not torch.is_tensor(loss) or loss.numel() != 1:
        got = f"shape {tuple(loss.shape)}" if torch.is_tensor(loss) else f"a {type(loss).__name__}"
        raise TypeError(f"loss_fn must return a scalar tensor, got {got}")
    return loss


def backward(loss: Any) -> torch.Tensor:
    """A loss that depends on no weight leaves every gradient absent."""
    if scalar_loss(loss).requires_grad:
        loss.backward()
    return scalar_loss(loss).detach()


def gradients_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Of the trainable parameters, with zeros for those that have none."""
    return {
        name: torch.zeros_like(weight) if weight.grad is None else weight.grad
        for name, weight in plain_parameters(model).items()
        if weight.requires_grad
    }


def roundoff(*dtypes: torch.dtype) -> float:
    """The relative error of one rounding in the coarsest of them."""
    inexact = (dtype for dtype in dtypes if dtype.is_floating_point or dtype.is_complex)
    return max((torch.finfo(dtype).eps / 2 for dtype in inexact), default=0.0)


def compare_at_scale(
    actual: Mapping[str, torch.Tensor],
    expected: Mapping[str, torch.Tensor],
    options: Options,
    rounding: float = 0.0,
) -> list[TensorDiff]:
    """For gradients, whose size is arbitrary and whose elements are sums that cancel.

    Unless ``atol`` is given, it is ``rtol`` times the tensor's largest element. Unless ``rtol`` is
    given, it is at least eight roundings of the dtype, or of the size ``rounding``.
    """
    meter, dense = Meter(), {name: values.dense(t) for name, t in expected.items()}
    numbers = {name: meter.add(t, t.new_zeros(()).expand_as(t)) for name, t in dense.items()}
    peaks = {name: meter[number].max_error for name, number in numbers.items()}
    peaks = {name: peak if math.isfinite(peak) else 0.0 for name, peak in peaks.items()}
    least = LEAST_SCALE * max(peaks.values(), default=0.0)
    diffs: list[TensorDiff] = []
    for entry in pair_by_path(actual, dense):
        own = options
        if not entry.problem:
            ours, theirs = entry.actual.dtype, entry.expected.dtype
            rule = options.rule(dtype_name(ours), dtype_name(theirs), entry.actual.device.type)
            floor = 8 * max(rounding, roundoff(ours, theirs))
            rtol = max(rule.rtol, floor) if options.rtol is None else rule.rtol
            scaled = rtol * max(peaks[str(entry.path)], least)
            given = options.atol is not None or rule.atol != CHECK_DEFAULTS[str(options.check)].atol
            own = dataclasses.replace(options, rtol=rtol, atol=rule.atol if given else scaled)
        diffs += pipeline.compare([entry], own, detailed=messages.MAX_ITEMS - len(diffs))
    return diffs
