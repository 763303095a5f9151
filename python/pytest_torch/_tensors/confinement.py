"""Whether all failures lie in one row, channel or position."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch

from pytest_torch._core.records import Pattern
from pytest_torch._kernels import dispatch
from pytest_torch._kernels.chunks import unravel
from pytest_torch._kernels.findings import Findings, Pair

_CACHE_LINE = 64
_FREE_BYTES = 2**20  # Read again whatever the tensor's size.


class Confinement(NamedTuple):
    pattern: Pattern
    pair: Pair  # The slice that holds the failures.
    witnesses: list[int]  # As indices in that slice.


def confinement(pair: Pair, found: Findings) -> Confinement | None:
    """Tries each dim on which the known failures agree, and counts the failures in that slice."""
    shape = pair.actual.shape
    known = [unravel(index, shape) for index in found.witnesses]
    first, last = (unravel(index, shape) for index in (found.lowest, found.highest))
    # Reading again may cost a share of the first pass, and more where many elements failed.
    budget = max(_bytes_touched(pair.actual) // 8, found.total * 8 * _CACHE_LINE, _FREE_BYTES)
    fixed: dict[int, int] = {}
    for dim in sorted(range(len(shape)), key=lambda dim: -shape[dim]):
        position = known[0][dim]
        by_chance = shape[dim] ** min(found.total - 1, 8) < 8
        if by_chance or any(index[dim] != position for index in known):
            continue
        part = _narrowed(pair, {**fixed, dim: position})
        spanned = found.total == found.beyond and first[: dim + 1] == last[: dim + 1]
        if len(known) < found.total and not spanned:
            cost = _bytes_touched(part.actual)
            if part.actual.numel() < found.total or cost > budget:
                continue
            budget -= cost
            inside = dispatch.compare([part])[0]
            if not inside or inside.total < found.total:
                continue
        fixed[dim] = position
    if not fixed:
        return None
    part = _narrowed(pair, fixed)
    within = [[0 if dim in fixed else i for dim, i in enumerate(index)] for index in known]
    witnesses = np.ravel_multi_index(tuple(np.transpose(within)), part.actual.shape).tolist()
    return Confinement(_describe(fixed, len(shape)), part, witnesses)


def _narrowed(pair: Pair, fixed: dict[int, int]) -> Pair:
    index = tuple(
        slice(fixed[dim], fixed[dim] + 1) if dim in fixed else slice(None)
        for dim in range(pair.actual.ndim)
    )
    actual, expected, mask = (t if t is None else t.detach()[index] for t in pair[:3])
    assert actual is not None
    return Pair(actual, expected, mask, pair.rule)


def _bytes_touched(tensor: torch.Tensor) -> int:
    steps = [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    spacing = min(steps, default=1) * tensor.element_size()
    return math.prod(tensor.shape) * min(max(spacing, 1), _CACHE_LINE)


def _describe(fixed: dict[int, int], rank: int) -> Pattern:
    index = tuple(fixed.get(dim) for dim in range(rank))
    places = [
        f"{('row', 'column')[dim]} {i}" if rank == 2 else f"position {i} of dim {dim}"
        for dim, i in sorted(fixed.items())
    ]
    subscript = ", ".join(":" if i is None else str(i) for i in index)
    text = f"confined to {' and '.join(places)}: every failure is in [{subscript}]"
    return Pattern("confined", index, text)
