"""The value checks of a spec, in bounded chunks. The tensors are readable ones."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch

from pytest_torch._core.exact import coarser_grid
from pytest_torch._core.messages import number
from pytest_torch._kernels.backends import has_float64
from pytest_torch._kernels.chunks import CPU, chunk_indices, materialize, row_chunks, unravel
from pytest_torch._kernels.memory import dtype_name
from pytest_torch._tensors import values

_CHUNK_ELEMENTS = 2**18


def bound_problems(tensor: torch.Tensor, low: float | None, high: float | None) -> Iterator[str]:
    if tensor.is_complex():
        yield f"{tensor.dtype} values have no order to hold to a bound"
        return
    (least, least_at), (most, most_at) = _extremes(tensor)
    if low is not None and least < _rounded(low, tensor.dtype):
        yield f"value {number(least)}{least_at} is below min={low}"
    if high is not None and most > _rounded(high, tensor.dtype):
        yield f"value {number(most)}{most_at} is above max={high}"


def probability_problems(tensor: torch.Tensor, dim: int, atol: float, log: bool) -> Iterator[str]:
    if tensor.is_complex() or not -tensor.dim() <= dim < tensor.dim():
        yield f"a {tensor.dim()}-D {tensor.dtype} tensor holds no probabilities over dim {dim}"
        return
    (least, least_at), (most, most_at) = _extremes(tensor)
    if log and most > atol:
        yield f"log-probabilities must be <= 0, got {number(most)}{most_at}"
    if not log and (least < -atol or most > 1 + atol):
        value, at = (least, least_at) if least < -atol else (most, most_at)
        yield f"probabilities must lie in [0, 1], got {number(value)}{at}"

    parts = values.components(tensor) if tensor.is_nested else [values.dense_rows(tensor)]
    for position, part in enumerate(parts):
        rows = part.movedim(dim - tensor.dim() if dim >= 0 else dim, -1)
        total, row = _worst_total(rows, log)
        if not abs(total - (not log)) <= atol + _rounding_allowance(rows, log):
            index = (position,) * tensor.is_nested + unravel(row, rows.shape[:-1])
            claim = (
                "log-probabilities must have logsumexp 0" if log else "probabilities must sum to 1"
            )
            yield f"{claim} over dim {dim} (atol={atol:g}), got {total:.6g} at {index}"
            return


def _extremes(tensor: torch.Tensor) -> tuple[tuple[Any, str], tuple[Any, str]]:
    """The least and the greatest value that is not NaN, each with words for its place."""
    stored, locate = values.stored_values(tensor)
    least: tuple[Any, str] = math.inf, ""
    most: tuple[Any, str] = -math.inf, ""
    if not tensor.is_nested and stored.numel() < tensor.numel():
        least = most = 0, " (not stored)"
    for index, offset in chunk_indices(stored.shape, _CHUNK_ELEMENTS) if stored.numel() else ():
        chunk = _orderable(materialize(stored, index, stored.device)).reshape(-1)
        low, high = (extreme.item() for extreme in chunk.aminmax())
        if math.isnan(low):
            numbers = chunk[~chunk.isnan()]
            if not len(numbers):
                continue
            low, high = (extreme.item() for extreme in numbers.aminmax())
        if low < least[0]:
            least = low, f" at index {locate(offset + int((chunk == low).nonzero()[0]))}"
        if high > most[0]:
            most = high, f" at index {locate(offset + int((chunk == high).nonzero()[0]))}"
    return least, most


def _orderable(chunk: torch.Tensor) -> torch.Tensor:
    """Torch has no minimum of float8 or of the wider unsigned types."""
    if chunk.is_floating_point():
        return chunk if chunk.element_size() >= 4 else chunk.float()
    return chunk.double() if dtype_name(chunk.dtype) == "uint64" else chunk.long()


def _rounded(bound: float, dtype: torch.dtype) -> float:
    """So that ``clamp(max=0.1)`` meets ``max=0.1``. A bound beyond the dtype's range stays."""
    if not dtype.is_floating_point or not abs(bound) <= torch.finfo(dtype).max:
        return bound
    return float(torch.tensor(bound, dtype=torch.float64, device=CPU).to(dtype))


def _worst_total(rows: torch.Tensor, log: bool) -> tuple[float, int]:
    """The sum or logsumexp along the last dim that is farthest from its target, and its row."""
    target = float(not log)
    if not rows.numel():
        return (target if not math.prod(rows.shape[:-1]) else -math.inf if log else 0.0), 0
    device = rows.device if has_float64(rows.device) else CPU
    worst = target, 0
    for index, first_row in row_chunks(rows, _CHUNK_ELEMENTS):
        chunk = materialize(rows, index, device).double()
        totals = (chunk.logsumexp(-1) if log else chunk.sum(-1)).reshape(-1)
        row = int((totals - target).abs().argmax())
        if math.isnan(total := float(totals[row])):
            return total, first_row + row
        if abs(total - target) > abs(worst[0] - target):
            worst = total, first_row + row
    return worst


def _rounding_allowance(rows: torch.Tensor, log: bool) -> float:
    """How far a true distribution's total moves when each value is rounded to the dtype."""
    grid = coarser_grid(dtype_name(rows.dtype))
    if grid is None:
        return 0.0
    width, rounding = max(rows.shape[-1], 1), 2.0 ** -(grid.fraction_bits + 1)
    if log:  # The mean size of a log-probability is the entropy, at most log(width).
        return rounding * (1 + 2 * math.log(width))
    return 2 * rounding + width * 2.0 ** (grid.min_exponent - 1)
