"""What goes into a kernel and what comes out, whichever back end runs it."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from pytest_torch._core.exact import Rule

WORST_COUNT = 8
NO_INDEX = 2**63 - 1

# Against zero, this rule fails exactly the NaNs and the infinities.
FINITE = Rule(rtol=0.0, atol=math.inf, max_ulps=0, equal_nan=False)


class Pair(NamedTuple):
    """Strided tensors of one shape, with at least one element. No ``expected`` means zero."""

    actual: torch.Tensor
    expected: torch.Tensor | None
    mask: torch.Tensor | None
    rule: Rule


class Findings(NamedTuple):
    """The elements of a pair that are not close. Indices are flat and row-major."""

    beyond: int
    nans: int
    infs: int
    first_nan: int
    first_inf: int
    lowest: int  # With `highest`, bounds the indices of those beyond tolerance, perhaps loosely.
    highest: int
    max_relative: float
    atol_needed: float
    rtol_needed: float
    worst: list[tuple[float, int]]  # Error and index, the largest error first.

    @property
    def total(self) -> int:
        return self.beyond + self.nans + self.infs

    @property
    def witnesses(self) -> list[int]:
        """The indices known to have failed: the worst, then the first NaN and the first Inf."""
        firsts = [(self.nans, self.first_nan), (self.infs, self.first_inf)]
        return [index for count, index in [*self.worst, *firsts] if count]

    def after(self, earlier: Findings | None, offset: int) -> Findings:
        """These findings of a chunk that starts at ``offset``, joined to those before it."""
        earlier = earlier or Findings(0, 0, 0, NO_INDEX, NO_INDEX, NO_INDEX, -1, 0, 0, 0, [])
        worst = earlier.worst + [(error, index + offset) for error, index in self.worst]
        return Findings(
            earlier.beyond + self.beyond,
            earlier.nans + self.nans,
            earlier.infs + self.infs,
            min(earlier.first_nan, self.first_nan + offset),
            min(earlier.first_inf, self.first_inf + offset),
            min(earlier.lowest, self.lowest + offset),
            self.highest + offset if self.beyond else earlier.highest,
            max(earlier.max_relative, self.max_relative),
            max(earlier.atol_needed, self.atol_needed),
            max(earlier.rtol_needed, self.rtol_needed),
            sorted(worst, key=lambda item: (-item[0], item[1]))[:WORST_COUNT],
        )


class Agreement(NamedTuple):
    """Totals over the rows along the last dim. Any NaN in the data makes ``error_sum`` NaN."""

    max_error: float = 0.0
    error_sum: float = 0.0
    error_norm: float = 0.0
    expected_norm: float = 0.0
    cosine_sum: float = 0.0
    top1_matches: int = 0

    def joined(self, other: Agreement) -> Agreement:
        return Agreement(
            max(self.max_error, other.max_error),
            self.error_sum + other.error_sum,
            math.hypot(self.error_norm, other.error_norm),
            math.hypot(self.expected_norm, other.expected_norm),
            self.cosine_sum + other.cosine_sum,
            self.top1_matches + other.top1_matches,
        )
