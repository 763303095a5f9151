"""The statistics of the capture kernel, in torch ops."""

from __future__ import annotations

import math

import torch

from pytest_torch._core.exact import Rule
from pytest_torch._kernels.portable import chunk_elements


def measure(
    actual: torch.Tensor, expected: torch.Tensor | None, rule: Rule, device: torch.device
) -> torch.Tensor:
    """Of flat tensors, on a device with float64. The row is laid out as in ``core/capture.h``."""
    step = chunk_elements(device)
    rows = []
    for start in range(0, len(actual), step):
        a = actual[start : start + step].to(device).double()
        e = None if expected is None else expected[start : start + step].to(device).double()
        rows.append(_row(a, e, rule))
    table = torch.stack(rows)
    total = table.sum(0)
    total[4:6] = table[:, 4:6].amax(0)
    return total


def _row(a: torch.Tensor, e: torch.Tensor | None, rule: Rule) -> torch.Tensor:
    row = a.new_zeros(8)
    row[6], row[7] = a.isnan().sum(), a.isinf().sum()
    if e is None:
        row[1] = a.nan_to_num(0, 0, 0).square().sum()
        return row
    finite = a.isfinite() & e.isfinite()
    clashes = ~(finite | (a == e) | (a.isnan() & e.isnan()))
    a, e = a.where(finite, 0), e.where(finite, 0)
    error = (a - e).abs()
    row[0] = (clashes | (error > rule.atol + rule.rtol * e.abs())).sum()
    row[1:4] = torch.stack([a, e, error]).square().sum(1)
    error = error.masked_fill(clashes, math.inf)
    row[4], row[5] = error.max(), (error / e.abs()).nan_to_num(0, math.inf).max()
    return row
