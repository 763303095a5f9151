"""Measures many tensors, and copies some, without waiting for the device until the end."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch

from pytest_torch._core.exact import Rule
from pytest_torch._kernels import portable_capture
from pytest_torch._kernels.backends import has_float64, native_backend
from pytest_torch._kernels.chunks import CPU, materialize
from pytest_torch._kernels.findings import Pair

EQUAL = Rule(rtol=0.0, atol=0.0, max_ulps=0, equal_nan=True)

_PAGE_ROWS = 256


class Measures(NamedTuple):
    """The sums leave out NaN and Inf. One that the other side lacks makes the maxima infinite."""

    beyond: float = 0.0
    actual_squares: float = 0.0
    expected_squares: float = 0.0
    error_squares: float = 0.0
    max_error: float = 0.0
    max_relative: float = 0.0
    nans: float = 0.0
    infs: float = 0.0

    @property
    def norm(self) -> float:
        return math.nan if self.nans else math.inf if self.infs else self.actual_squares**0.5

    @property
    def distance(self) -> float:
        return math.inf if math.isinf(self.max_error) else self.error_squares**0.5


def joined(parts: Iterable[Measures]) -> Measures:
    columns = zip(Measures._fields, zip(Measures(), *parts, strict=True), strict=True)
    return Measures(*(max(c) if name.startswith("max") else sum(c) for name, c in columns))


class Meter:
    """`add` gives a number, under which the measures are found once they are needed."""

    def __init__(self) -> None:
        self._pages: dict[torch.device, list[tuple[torch.Tensor, list[int]]]] = {}
        self._results: list[Measures] = []

    def add(
        self,
        actual: torch.Tensor,
        expected: torch.Tensor | None = None,
        rule: Rule = EQUAL,
        copy: torch.Tensor | None = None,
    ) -> int:
        """Of strided tensors of one shape. ``copy`` is contiguous, and gets ``actual``."""
        self._results.append(Measures())
        if actual.numel():
            with torch.inference_mode():
                if expected is not None and actual.is_complex() != expected.is_complex():
                    actual, expected = (t.to(torch.complex128) for t in (actual, expected))
                other = None if expected is None else _flat(expected.to(actual.device))
                self._queue(_flat(actual), other, rule, None if copy is None else _flat(copy))
        return len(self._results) - 1

    def __getitem__(self, number: int) -> Measures:
        while self._pages:
            pages = self._pages.popitem()[1]
            rows = torch.cat([page[: len(numbers)] for page, numbers in pages]).tolist()
            for at, row in zip((n for _, numbers in pages for n in numbers), rows, strict=True):
                self._results[at] = Measures(*row)
        return self._results[number]

    def _queue(
        self, a: torch.Tensor, e: torch.Tensor | None, rule: Rule, copy: torch.Tensor | None
    ) -> None:
        device = a.device if has_float64(a.device) else CPU
        pages = self._pages.setdefault(device, [])
        if not pages or len(pages[-1][1]) == _PAGE_ROWS:
            pages.append((torch.empty(_PAGE_ROWS, 8, dtype=torch.float64, device=device), []))
        page, numbers = pages[-1]
        result = page[len(numbers)]
        numbers.append(len(self._results) - 1)
        backend = native_backend(a.device)
        if backend and backend.has_float64 and (job := backend.job(Pair(a, e, None, rule))):
            return backend.capture(job, copy, result)
        result.copy_(portable_capture.measure(a, e, rule, device))
        if copy is not None:
            copy.copy_(a)


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        tensor = materialize(tensor, (), tensor.device)
    tensor = tensor.detach()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).view(-1)
