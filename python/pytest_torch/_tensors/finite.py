"""The finite scan over the leaves of a tree."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pytest_torch._core import exact
from pytest_torch._core.paths import Path, format_path
from pytest_torch._kernels import dispatch
from pytest_torch._kernels.findings import FINITE, Pair
from pytest_torch._tensors import values
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.scalars import FLOATS


def nonfinite_problems(leaves: Iterable[tuple[Path, Any]]) -> list[str]:
    """A line for each leaf that holds a NaN or an Inf, in order."""
    problems: dict[int, str] = {}
    scans: list[tuple[int, Path, values.Locator, Pair]] = []
    for number, (path, leaf) in enumerate(leaves):
        if isinstance(leaf, FLOATS):
            if exact.is_nan(leaf) or exact.is_infinite(leaf):
                nans = int(exact.is_nan(leaf))
                problems[number] = _describe(path, nans, 1 - nans, ())
        elif isinstance(leaf, ARRAYS):
            tensor = values.as_tensor(leaf)
            if tensor.is_floating_point() or tensor.is_complex():
                stored, locate = values.stored_values(values.readable(tensor, path))
                if stored.numel():
                    scans.append((number, path, locate, Pair(stored, None, None, FINITE)))
    results = dispatch.compare([pair for *_, pair in scans])
    for (number, path, locate, _), found in zip(scans, results, strict=True):
        if found:
            first = locate(min(found.witnesses))
            problems[number] = _describe(path, found.nans, found.infs, first)
    return [problems[number] for number in sorted(problems)]


def _describe(path: Path, nans: int, infs: int, first: tuple[int, ...]) -> str:
    return f"{format_path(path)} has {nans} NaN and {infs} Inf values (first at index {first})"
