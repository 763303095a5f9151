"""The agreement statistics in torch ops. Scaling each row keeps float64 extremes in range."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import torch

from pytest_torch._kernels.chunks import materialize, row_chunks
from pytest_torch._kernels.findings import Agreement
from pytest_torch._kernels.portable import chunk_elements


def agreement(actual: torch.Tensor, expected: torch.Tensor, device: torch.device) -> Agreement:
    """Works on ``device``, which must have float64. The tensors have at least one dim."""
    actual, expected = actual.detach(), expected.detach()
    parts = (
        _sum_rows(actual[index], expected[index], device)
        for index, _ in row_chunks(actual, chunk_elements(device))
    )
    return functools.reduce(Agreement.joined, parts)


def _segments(
    actual: torch.Tensor, expected: torch.Tensor, device: torch.device
) -> Iterator[tuple[int, torch.Tensor]]:
    """Runs of columns, each with its start, as one tensor of (side, row, column)."""
    dtype = torch.complex128 if actual.is_complex() or expected.is_complex() else torch.float64
    step = chunk_elements(device)
    for start in range(0, actual.shape[-1], step):
        sides = [materialize(t[..., start : start + step], (), device) for t in (actual, expected)]
        yield start, torch.stack([side.to(dtype).reshape(-1, side.shape[-1]) for side in sides])


def _coordinates(sides: torch.Tensor) -> torch.Tensor:
    """As (side, row, column, part), without the infinities that both sides share."""
    parts = torch.view_as_real(sides) if sides.is_complex() else sides[..., None]
    return parts.masked_fill((parts[0] == parts[1]) & parts[0].isinf(), 0)


def _norm(values: torch.Tensor) -> float:
    largest = float(values.abs().max())
    return largest * float((values / largest).norm()) if 0 < largest < math.inf else largest


def _sum_rows(actual: torch.Tensor, expected: torch.Tensor, device: torch.device) -> Agreement:
    rows = math.prod(actual.shape[:-1])
    scale, squares = torch.zeros(2, 2, rows, dtype=torch.float64, device=device)
    peak = torch.full_like(scale, -math.inf)
    peak_column = torch.zeros_like(scale, dtype=torch.int64)
    for start, sides in _segments(actual, expected, device):
        value, column = (sides.abs() if sides.is_complex() else sides).max(-1)
        peak_column = torch.where(value > peak, column + start, peak_column)
        peak = torch.maximum(value, peak)
        scale = torch.maximum(_coordinates(sides).abs().amax((-2, -1)), scale)

    total = Agreement()
    dot = torch.zeros_like(scale[0])
    for _, sides in _segments(actual, expected, device):
        parts = _coordinates(sides)
        difference = parts[0] - parts[1]
        errors = (torch.view_as_complex(difference) if sides.is_complex() else difference).abs()
        total = total.joined(
            Agreement(float(errors.max()), float(errors.sum()), _norm(errors), _norm(parts[1]))
        )
        scaled = parts / torch.where(scale == 0, 1, scale)[..., None, None]
        squares += scaled.square().sum((-2, -1))
        dot += (scaled[0] * scaled[1]).sum((-2, -1))

    norms = (squares[0] * squares[1]).sqrt()
    cosines = torch.where(norms == 0, (squares[0] == squares[1]).double(), dot / norms)
    matches = (peak_column[0] == peak_column[1]) & ~peak.isnan().any(0)
    return total._replace(
        cosine_sum=float(cosines.clamp(-1, 1).sum()), top1_matches=int(matches.sum())
    )
