"""What a comparison found. Records hold numbers only, so keeping one keeps no tensor alive."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from pytest_torch._core import messages


@dataclass(frozen=True)
class ElementDiff:
    """One element that failed. ``ulps`` is set when ``max_ulps`` was given."""

    index: tuple[int, ...]
    actual: Any
    expected: Any
    abs_error: float
    ulps: int | None = None


@dataclass(frozen=True)
class Pattern:
    """A regularity in the failures.

    ``value`` is the two dims for ``transposed``, the constant for ``scaled`` and ``shifted``, and
    an index per dim (None for all of it) for ``confined``.
    """

    kind: Literal["transposed", "scaled", "shifted", "confined"]
    value: Any
    description: str


class _Verdict:
    def __bool__(self) -> NoReturn:
        # Either reading of `assert diff` would pass for someone who meant the other.
        raise TypeError(f"a {type(self).__name__} has no truth value; use its .ok")


@dataclass(frozen=True, kw_only=True)
class TensorDiff(_Verdict):
    """The comparison of two tensors, or of the entries at one path of two trees.

    ``problem`` is set where no elements were compared, such as for a shape mismatch or a missing
    entry. ``mismatched`` includes the NaN and Inf mismatches; the errors describe the others.
    ``passing_atol`` would pass those under the same ``rtol``, and ``passing_rtol`` the reverse.
    """

    ok: bool
    path: str = ""
    problem: str | None = None
    rtol: float = 0.0
    atol: float = 0.0
    max_ulps: int | None = None
    max_mismatch_fraction: float | None = None
    compared: int = 0
    mismatched: int = 0
    nan_mismatches: int = 0
    inf_mismatches: int = 0
    first_nan: ElementDiff | None = None
    first_inf: ElementDiff | None = None
    worst: tuple[ElementDiff, ...] = ()
    max_rel_error: float = 0.0
    passing_rtol: float | None = None
    passing_atol: float | None = None
    patterns: tuple[Pattern, ...] = ()

    @property
    def max_abs_error(self) -> float:
        """The largest error of an element that failed; 0 if none did."""
        return self.worst[0].abs_error if self.worst else 0.0

    def format(self) -> str:
        return messages.describe_tensors(self)

    __str__ = format


@dataclass(frozen=True)
class OutputsDiff(_Verdict):
    """The comparison of two trees: ``diffs`` has one record per entry with any mismatch."""

    entries: int
    diffs: tuple[TensorDiff, ...] = ()

    @property
    def problems(self) -> tuple[TensorDiff, ...]:
        """The diffs that ``max_mismatch_fraction`` does not excuse."""
        return tuple(diff for diff in self.diffs if not diff.ok)

    @property
    def ok(self) -> bool:
        return not self.problems

    def format(self) -> str:
        return messages.describe_outputs(self)

    __str__ = format
