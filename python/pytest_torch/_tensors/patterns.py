"""Names the regularity in a failure, reading little beyond what the comparison already has.

Confinement is proved by counting. The other patterns are judged on the worst elements and a fixed
sample, and say so.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from pytest_torch._core.exact import Rule, coarser_grid
from pytest_torch._core.records import Pattern
from pytest_torch._kernels.chunks import take
from pytest_torch._kernels.findings import Findings, Pair
from pytest_torch._kernels.memory import dtype_name
from pytest_torch._tensors.confinement import confinement

_SAMPLE_SIZE = 256
_MAX_RANK = 6
_RARE = 10_000
# The golden ratio's multiples fall evenly, and in step with no dim.
_SPREAD = np.arange(_SAMPLE_SIZE) * ((math.sqrt(5) - 1) / 2) % 1

Indices = npt.NDArray[np.int64]
Values = npt.NDArray[Any]


def of_failure(pair: Pair, found: Findings, reshaped: bool) -> tuple[Pattern, ...]:
    """``reshaped`` says that the pair's dims are not the user's."""
    if found.total < 2 or (not reshaped and pair.actual.ndim > _MAX_RANK):
        return ()
    witnesses = found.witnesses
    confined = None if reshaped else confinement(pair, found)
    if confined:
        pair, witnesses = confined.pair, confined.witnesses
    named = [confined.pattern] if confined else []
    # A rule that holds for every element fails more than a handful of a large tensor.
    widespread = found.total * _RARE >= pair.actual.numel()
    if widespread and found.beyond == found.total:
        with np.errstate(all="ignore"):
            sample = _Sample(pair, witnesses)
            explanations = list(sample.constants())
            if not (explanations or confined or reshaped):
                explanations = list(sample.transpositions())[:1]
        named += explanations
    return tuple(named)


def of_other_shape(actual: torch.Tensor, expected: torch.Tensor, rule: Rule) -> tuple[Pattern, ...]:
    if sorted(actual.shape) != sorted(expected.shape) or not actual.numel():
        return ()
    moved = [dim for dim in range(actual.ndim) if actual.shape[dim] != expected.shape[dim]]
    if len(moved) != 2 or actual.ndim > _MAX_RANK:
        return ()
    with np.errstate(all="ignore"):
        sample = _Sample(Pair(actual, expected.transpose(*moved), None, rule), [])
        if not sample.fits(sample.expected):
            return ()
    first, second = moved
    text = f"transposed: actual is expected.transpose({first}, {second}){sample.caveat}"
    return (Pattern("transposed", (first, second), text),)


class _Sample:
    def __init__(self, pair: Pair, witnesses: Sequence[int]) -> None:
        assert pair.expected is not None
        self._source, self._rule = pair.expected, pair.rule
        size = pair.actual.numel()
        whole = size <= _SAMPLE_SIZE
        spread = np.arange(size) if whole else (_SPREAD * size).astype(np.int64)
        self._witnesses = len(witnesses)
        self._indices: Indices = np.concatenate([np.array(witnesses, np.int64), spread])
        if pair.mask is not None:
            self._indices = self._indices[take(pair.mask, self._indices).numpy()]
        self.actual = _read(pair.actual, self._indices)
        self.expected = _read(pair.expected, self._indices)
        self.caveat = "" if whole else f" (in {len(self._indices)} sampled elements)"
        grid = coarser_grid(dtype_name(pair.actual.dtype), dtype_name(pair.expected.dtype))
        self._rounding = 2.0**-grid.fraction_bits if grid else 0.0

    def fits(self, predicted: Values, noise: Values | float = 0.0) -> bool:
        """Whether ``actual`` is as predicted, given the tolerance and one more rounding."""
        actual = self.actual[: predicted.shape[-1]]
        allowed = self._rule.atol + (self._rule.rtol + self._rounding) * abs(predicted) + noise
        both_nan = np.isnan(actual) & np.isnan(predicted)
        near = np.isfinite(predicted) & (abs(actual - predicted) <= allowed)
        return bool((near | (actual == predicted) | both_nan).all())

    def constants(self) -> Iterator[Pattern]:
        usable = np.isfinite(self.actual) & np.isfinite(self.expected)
        a, e = self.actual[usable], self.expected[usable]
        errors = abs(a - e)
        wrong = errors > 0
        if len(set(self._indices[usable][wrong].tolist())) < 3:
            return
        factor, shift = np.vdot(e, a) / np.vdot(e, e), (a - e).mean()
        # A real bug comes on top of some noise, which a tight tolerance need not cover.
        noise = 0.01 * np.sort(errors)[len(errors) // 2]
        for kind, operator, value, predicted in (
            ("scaled", "*", factor, self.expected * factor),
            ("shifted", "+", shift, self.expected + shift),
        ):
            # Under a loose tolerance a constant near 1 or 0 would fit, and explain nothing.
            explained = abs(a - predicted[usable])[wrong] <= errors[wrong] / 2
            if explained.mean() > 0.5 and self.fits(predicted, noise):
                yield self._constant(kind, operator, value)

    def transpositions(self) -> Iterator[Pattern]:
        """Two dims swapped. If their sizes differ, a reshape stood in for the transpose."""
        shape = list(self._source.shape)
        guesses = []
        for i, j in itertools.combinations([d for d, size in enumerate(shape) if size > 1], 2):
            swapped, call = _swapped(shape, i, j), f"transpose({i}, {j})"
            if swapped == shape:
                guesses.append((i, j, shape, call))
            else:
                guesses.append((i, j, shape, f"{call}.reshape{tuple(shape)}"))
                guesses.append((i, j, swapped, f"reshape{tuple(swapped)}.{call}"))
        if not guesses:
            return
        worst = self._indices[: self._witnesses]
        first_look = np.concatenate([_before_swap(worst, *guess[:3]) for guess in guesses])
        glimpses = _read(self._source, first_look).reshape(len(guesses), -1)
        for (i, j, stored, calls), glimpse in zip(guesses, glimpses, strict=True):
            if self.fits(glimpse) and self.fits(
                _read(self._source, _before_swap(self._indices, i, j, stored))
            ):
                text = f"transposed: actual is expected.{calls}{self.caveat}"
                yield Pattern("transposed", (i, j), text)

    def _constant(self, kind: Any, operator: str, value: Any) -> Pattern:
        text = f"{kind} by a constant: actual is expected {operator} {value.item():.5g}"
        return Pattern(kind, value.item(), text.replace("+ -", "- ") + self.caveat)


def _read(tensor: torch.Tensor, indices: Indices) -> Values:
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return take(tensor, indices).to(wide).numpy()


def _swapped(items: Sequence[Any], i: int, j: int) -> list[Any]:
    result = list(items)
    result[i], result[j] = result[j], result[i]
    return result


def _before_swap(flat: Indices, i: int, j: int, shape: list[int]) -> Indices:
    """Where elements of ``x.transpose(i, j)`` lie in an ``x`` of this shape."""
    coordinates = np.unravel_index(flat, _swapped(shape, i, j))
    return np.asarray(np.ravel_multi_index(_swapped(coordinates, i, j), shape), np.int64)
