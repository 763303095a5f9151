"""Fills a record with the elements that a kernel pointed at."""

from __future__ import annotations

import dataclasses

import numpy as np

from pytest_torch._core import exact
from pytest_torch._core.records import ElementDiff, TensorDiff
from pytest_torch._kernels.chunks import take, unravel
from pytest_torch._kernels.findings import Findings, Pair
from pytest_torch._kernels.memory import dtype_name
from pytest_torch._tensors import patterns
from pytest_torch._tensors.values import Locator


def with_elements(
    diff: TensorDiff, pair: Pair, found: Findings, locate: Locator | None
) -> TensorDiff:
    assert pair.expected is not None
    flat = found.witnesses
    actual, expected = (
        take(tensor, np.array(flat)).tolist() for tensor in (pair.actual, pair.expected)
    )
    grid = exact.coarser_grid(dtype_name(pair.actual.dtype), dtype_name(pair.expected.dtype))
    elements = {}
    for position, (index, a, e) in enumerate(zip(flat, actual, expected, strict=True)):
        finite = position < len(found.worst)
        elements[index] = ElementDiff(
            locate(index) if locate else unravel(index, pair.actual.shape),
            a,
            e,
            exact.distance(a, e) if finite else abs(a - e),
            exact.ulps_apart(a, e, grid) if finite and grid and diff.max_ulps is not None else None,
        )
    # The kernels rank by errors rounded to their working precision.
    worst = sorted((elements[index] for _, index in found.worst), key=lambda e: -e.abs_error)
    # The kernels' figure is raised by a rounding, which an error between integers does not need.
    whole = worst and not diff.rtol and isinstance(worst[0].abs_error, int)
    atol = worst[0].abs_error if whole and found.atol_needed < 2**53 else found.atol_needed
    return dataclasses.replace(
        diff,
        nan_mismatches=found.nans,
        inf_mismatches=found.infs,
        first_nan=elements.get(found.first_nan),
        first_inf=elements.get(found.first_inf),
        worst=tuple(worst),
        max_rel_error=found.max_relative,
        passing_rtol=found.rtol_needed if worst else None,
        passing_atol=atol if worst else None,
        patterns=() if diff.ok else patterns.of_failure(pair, found, reshaped=bool(locate)),
    )
