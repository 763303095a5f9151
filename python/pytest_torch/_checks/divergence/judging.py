"""Measures the tensors of two calls against each other, and decides once the run is over."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from pytest_torch._checks.divergence.report import LayerDiff, shown
from pytest_torch._checks.divergence.watching import Tensors
from pytest_torch._core.messages import mismatch
from pytest_torch._core.options import Options
from pytest_torch._kernels.memory import device_type, dtype_name
from pytest_torch._kernels.meter import Measures, Meter, joined
from pytest_torch._storage.traces import Call
from pytest_torch._tensors import values
from pytest_torch._tensors.gradients import LEAST_SCALE, roundoff

# Of a relative L2 error, for a layer and then for code that spans layers. The first multiplies the
# rounding that was measured. The second stands in where none was, in roundings of the dtype.
_NOISE_FACTORS, _ROUNDINGS = (2.5, 4.0), (4.0, 16.0)
_LEAST_ERROR, _LEAST_GRADIENT_ERROR = 1e-4, 1e-3


@dataclass
class Gap:
    """Between two sets of tensors. ``numbers`` are in the meter, by path."""

    numbers: dict[str, int] = field(default_factory=dict)
    numel: int = 0
    roundoff: float = 0.0
    problem: str = ""


class Judge:
    def __init__(self, options: Options, by_rounding: bool, mask: Any) -> None:
        """``by_rounding`` judges the L2 error, where otherwise each element has a tolerance."""
        self.options, self.by_rounding, self.meter = options, by_rounding, Meter()
        self.mask = None if mask is None else torch.as_tensor(mask)
        self.mask_was_used = False
        if self.mask is not None and (self.mask.is_floating_point() or not self.mask.any()):
            raise ValueError("mask must be boolean or integer, and select at least one position")
        self._hidden: dict[torch.device, torch.Tensor] = {}

    def measure(self, gap: Gap, actual: Tensors, expected: Mapping[str, torch.Tensor]) -> Gap:
        for path in (path for path in actual if path in expected):
            a, e = values.dense(actual[path]), values.dense(expected[path])
            if a.shape != e.shape:
                gap.problem = f"{path}: {mismatch('Shape', tuple(a.shape), tuple(e.shape))}"
                continue
            rule = self.options.rule(
                dtype_name(a.dtype), dtype_name(e.dtype), device_type(a.device)
            )
            if path.startswith(("input", "output")):
                a, e = self.masked(a), self.masked(e)
            gap.numbers[path] = self.meter.add(a, e, rule)
            gap.numel += a.numel()
            gap.roundoff = max(gap.roundoff, roundoff(a.dtype, e.dtype))
        return gap

    def measure_outputs(self, call: Call, actual: Tensors, expected: Tensors) -> Gap:
        """Inside a model, one side may return more, such as the weights of an attention."""
        paired = lined_up(actual, expected)
        gap = self.measure(Gap(), paired, expected)
        alone = sorted(paired.keys() ^ expected.keys())
        if alone and not (call.parent and gap.numbers):
            side = "candidate" if alone[0] in paired else "reference"
            gap.problem = gap.problem or f"only the {side} has {alone[0]}"
        return gap

    def masked(self, tensor: torch.Tensor) -> torch.Tensor:
        """With zeros at the padding, if it starts with the mask's dims, or has heads in between."""
        if self.mask is None:
            return tensor
        if tensor.device not in self._hidden:
            self._hidden[tensor.device] = (self.mask == 0).to(tensor.device)
        hidden = self._hidden[tensor.device]
        forms = [hidden, hidden.flatten()] + [hidden[:, None]] * (
            hidden.ndim == 2 and tensor.ndim == 4
        )
        for form in forms:
            sizes = zip(form.shape, tensor.shape, strict=False)
            heads = form.ndim > hidden.ndim
            if form.ndim <= tensor.ndim and all(
                m == n or (heads and d == 1) for d, (m, n) in enumerate(sizes)
            ):
                self.mask_was_used = True
                return tensor.detach().masked_fill(
                    form[(..., *[None] * (tensor.ndim - form.ndim))], 0
                )
        return tensor

    def worst(
        self, gap: Gap, noise: Gap | None, spans_layers: bool, backward: bool
    ) -> tuple[str, float, float]:
        """The path that is farthest past its limit, its relative L2 error, and that limit."""
        measures = {path: self.meter[number] for path, number in gap.numbers.items()}
        whole = joined(measures.values()).expected_squares ** 0.5
        least = _LEAST_GRADIENT_ERROR if backward else _LEAST_ERROR
        found = [("", 0.0, least)]
        for path, measured in measures.items():
            size = max(measured.expected_squares**0.5, LEAST_SCALE * whole * backward) or 1e-30
            expected = _ROUNDINGS[spans_layers or backward] * gap.roundoff
            if noise and path in noise.numbers:
                rounding = self.meter[noise.numbers[path]].error_squares ** 0.5 / size
                expected = _NOISE_FACTORS[spans_layers or backward] * rounding + gap.roundoff / 2
            found.append((path, measured.distance / size, max(expected, least)))
        return max(found[::-1], key=lambda item: item[1] / item[2])

    def differs(self, gap: Gap, noise: Gap | None, spans_layers: bool, backward: bool) -> bool:
        """A gradient may be of any size, so only an ``atol`` that was given applies to it."""
        if not (self.by_rounding or (backward and self.options.atol is None)):
            return bool(gap.problem or self.totals(gap).beyond)
        _, error, limit = self.worst(gap, noise, spans_layers, backward)
        given = 0 if self.by_rounding else self.options.rtol or 0
        return bool(gap.problem) or error > max(limit, given)

    def totals(self, gap: Gap) -> Measures:
        return joined(self.meter[number] for number in gap.numbers.values())

    def verdict(
        self, call: Call, gap: Gap, noise: Gap | None = None, backward: bool = False
    ) -> LayerDiff:
        totals = self.totals(gap)
        path, error, limit = self.worst(gap, noise, call.calls_others, backward)
        return LayerDiff(
            shown(call.name),
            call.module_type,
            call.index,
            math.inf if gap.problem else totals.max_error,
            math.inf if gap.problem else totals.max_relative,
            int(totals.beyond),
            gap.numel,
            self.differs(gap, noise, call.calls_others, backward),
            note=gap.problem,
            backward=backward,
            path=path,
            relative_error=error,
            rounding_limit=limit if self.by_rounding else None,
        )


def lined_up(actual: Tensors, expected: Tensors) -> Tensors:
    """``actual`` under the paths of ``expected``: in order, if they are packed in other ways."""
    if actual.keys().isdisjoint(expected):
        return dict(zip([*expected, *list(actual)[len(expected) :]], actual.values(), strict=False))
    return actual


def unpaired(call: Call, side: str) -> LayerDiff:
    name, note = shown(call.name), f"runs only in the {side}"
    return LayerDiff(name, call.module_type, call.index, math.inf, math.inf, 0, 0, True, note=note)
