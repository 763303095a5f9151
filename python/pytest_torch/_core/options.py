"""The options of one comparison, checked once and turned into a rule per pair of dtypes."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from pytest_torch._core.exact import Rule, coarser_grid
from pytest_torch._core.tolerances import DTYPE_DEFAULTS, default_tolerance, non_negative

_MOST_ULPS = 2**64 - 1  # No two floats are farther apart.


@dataclass(slots=True)
class Options:
    rtol: float | None = None
    atol: float | None = None
    check_dtype: bool = True
    check_device: bool = True
    equal_nan: bool = True
    max_mismatch_fraction: float | None = None
    max_ulps: int | None = None
    mask: Any = None
    check: str | None = None  # The check whose default tolerance replaces that of float dtypes.

    def __post_init__(self) -> None:
        if self.rtol is not None:
            self.rtol = non_negative("rtol", self.rtol)
        if self.atol is not None:
            self.atol = non_negative("atol", self.atol)
        if self.max_mismatch_fraction is not None:
            fraction = non_negative("max_mismatch_fraction", self.max_mismatch_fraction)
            if fraction >= 1:
                raise ValueError(f"max_mismatch_fraction must be under 1, got {fraction:g}")
            self.max_mismatch_fraction = fraction
        if self.max_ulps is not None:
            if not hasattr(self.max_ulps, "__index__") or self.max_ulps < 0:
                raise ValueError(f"max_ulps must be a non-negative integer, got {self.max_ulps!r}")
            self.max_ulps = min(operator.index(self.max_ulps), _MOST_ULPS)

    def rule(self, actual_dtype: str, expected_dtype: str, device_type: str) -> Rule:
        """Of two float dtypes the looser default holds. ``max_ulps`` replaces the defaults."""
        rtol = atol = 0.0
        if self.max_ulps is None:
            rtol, atol = self._default(actual_dtype, device_type)
            if expected_dtype != actual_dtype:
                other = self._default(expected_dtype, device_type)
                rtol, atol = max(rtol, other[0]), max(atol, other[1])
        return Rule(
            rtol if self.rtol is None else self.rtol,
            atol if self.atol is None else self.atol,
            self.max_ulps if self.max_ulps and coarser_grid(actual_dtype, expected_dtype) else 0,
            bool(self.equal_nan),
        )

    def _default(self, dtype: str, device_type: str) -> tuple[float, float]:
        inexact = dtype in DTYPE_DEFAULTS or dtype.startswith(("float", "complex"))
        return default_tolerance(self.check or dtype, device_type) if inexact else (0.0, 0.0)


EXACT = Options(rtol=0, atol=0)
