"""The one layout of a failure: a header, then indented ``path: problem`` items."""

from __future__ import annotations

import decimal
import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_torch._core.records import ElementDiff, OutputsDiff, TensorDiff

MAX_ITEMS = 10
_MAX_ELEMENTS = 4
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def itemize(header: str, items: Sequence[str], total: int | None = None) -> str:
    """``total`` counts items that were not even formatted."""
    shown = items[:MAX_ITEMS]
    hidden = (len(items) if total is None else total) - len(shown)
    lines = [header, *("  " + item.replace("\n", "\n    ") for item in shown)]
    return "\n".join([*lines, f"  ... and {hidden} more"] if hidden else lines)


def mismatch(what: str, actual: object, expected: object) -> str:
    return f"{what} mismatch: {actual} != {expected}"


def indented(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")


def raised(error: BaseException) -> str:
    return f"{type(error).__name__}: {_COLOURS.sub('', str(error)).strip()}"


def listed(names: Sequence[str], most: int = 5) -> str:
    hidden = len(names) - most
    return ", ".join(names[:most]) + (f" and {hidden} more" if hidden > 0 else "")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The first columns are aligned left, and the others right."""
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = "<" * text_columns + ">" * len(header)
    lines = ([f"{c:{s}{w}}" for c, s, w in zip(row, sides, widths, strict=False)] for row in cells)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def number(value: Any) -> str:
    return str(value) if isinstance(value, int) else f"{value:.6g}"


def describe_tensors(diff: TensorDiff) -> str:
    if diff.ok and not diff.mismatched:
        return f"Tensors agree in {diff.compared} elements {_tolerance(diff)}"
    first, *rest = _findings(diff)
    return "\n  ".join([f"Tensors {'agree' if diff.ok else 'differ'}: {first}", *rest])


def describe_outputs(diff: OutputsDiff, title: str = "Outputs differ") -> str:
    problems = diff.problems
    if not problems:
        return f"Outputs agree across {diff.entries} entries"
    items = [f"{item.path}: " + "\n".join(_findings(item)) for item in problems[:MAX_ITEMS]]
    header = f"{title}: {len(problems)} problem(s) across {diff.entries} entries"
    return itemize(header, items, len(problems))


def _findings(diff: TensorDiff) -> list[str]:
    lines = [diff.problem] if diff.problem else []
    if diff.worst:
        lines += _beyond_tolerance(diff)
    if nan := diff.first_nan:
        both = nan.actual != nan.actual and nan.expected != nan.expected
        title = "NaN is not allowed (equal_nan=False)" if both else "NaN positions differ"
        lines.append(f"{title}: {diff.nan_mismatches}/{diff.compared} elements, first {_at(nan)}")
    if diff.first_inf:
        lines.append(
            f"Inf positions or signs differ: {diff.inf_mismatches}/{diff.compared} elements, "
            f"first {_at(diff.first_inf)}"
        )
    return lines + [f"pattern: {pattern.description}" for pattern in diff.patterns]


def _beyond_tolerance(diff: TensorDiff) -> list[str]:
    worst, *others = diff.worst[:_MAX_ELEMENTS]
    count = diff.mismatched - diff.nan_mismatches - diff.inf_mismatches
    exact = isinstance(worst.abs_error, int) and not (diff.rtol or diff.atol)
    how = "(exact comparison)" if exact else f"beyond tolerance {_tolerance(diff)}"
    lines = [f"{count}/{diff.compared} elements differ {how}"]
    if diff.max_mismatch_fraction is not None:
        lines.append(
            f"mismatch fraction: {count / diff.compared:.3g} "
            f"(max_mismatch_fraction={diff.max_mismatch_fraction:g})"
        )
    lines.append(f"max abs error: {_error(worst)} {_at(worst)}")
    lines += [f"         next: {_error(other)} {_at(other)}" for other in others]
    lines.append(f"max rel error: {diff.max_rel_error:.3e}")
    needed = {"atol": diff.passing_atol, "rtol": diff.passing_rtol}
    ways = [f"{name}={_round_up(v)}" for name, v in needed.items() if v and math.isfinite(v)]
    if ways and not diff.ok:
        subject = "the finite values would" if count < diff.mismatched else "would"
        lines.append(f"{subject} pass with {' or with '.join(ways)}")
    return lines


def _tolerance(diff: TensorDiff) -> str:
    ulps = "" if diff.max_ulps is None else f" and max_ulps={diff.max_ulps}"
    return f"(rtol={diff.rtol:g}, atol={diff.atol:g}){ulps}"


def _error(element: ElementDiff) -> str:
    error = element.abs_error
    return str(error) if isinstance(error, int) else f"{error:.3e}"


def _at(element: ElementDiff) -> str:
    values = f"actual={number(element.actual)}, expected={number(element.expected)}"
    ulps = "" if element.ulps is None else f", {element.ulps} ULPs apart"
    return f"at index {element.index} ({values}){ulps}"


def _round_up(value: float) -> str:
    """To three digits, so that the printed tolerance really passes."""
    context = decimal.Context(prec=3, rounding=decimal.ROUND_CEILING)
    return f"{float(context.create_decimal(value)):.3g}"
