"""The kinds of space. Each gives rows, with one value for each name."""

from __future__ import annotations

import itertools
import math
import numbers
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pytest_torch._core.arguments import at_least

MOST_CASES = 100_000

Names = str | Sequence[str]
Row = tuple[Any, ...]


def list_parameter_space(names: Names, values: Iterable[Any]) -> list[Row]:
    """One case for each row, in order. With one name, a row may be a bare value."""
    count, rows = len(parse_names(names)), _listed(values)
    if count == 1:
        rows = [row if isinstance(row, list | tuple) and len(row) == 1 else (row,) for row in rows]
    for row in rows:
        if not isinstance(row, list | tuple) or len(row) != count:
            raise ValueError(f"each row needs {count} values, for {names!r}; got {row!r}")
    return list(map(tuple, rows))


def centered_parameter_space(names: Names, values: Iterable[Any]) -> list[Row]:
    """From one ``(centre, step, n)`` for each name: the centre, and then ``n`` steps to either side
    along each name in turn."""
    axes = _per_name(names, values, "(centre, step, n)")
    require_few(1 + 2 * sum(at_least("n", n, 0) for *_, n in axes))
    centre = tuple(axis[0] for axis in axes)
    return [centre] + [
        (*centre[:at], middle + k * step, *centre[at + 1 :])
        for at, (middle, step, n) in enumerate(axes)
        for k in range(-n, n + 1)
        if k
    ]


def random_parameter_space(
    names: Names, values: Iterable[Any], samples: int = 10, random_seed: int = 1234
) -> list[Row]:
    """From one ``(low, high)`` for each name: ``samples`` uniform draws."""
    require_few(at_least("samples", samples, 1))
    if not isinstance(random_seed, numbers.Integral):  # Each worker must draw the same cases.
        raise ValueError(f"random_seed must be an integer, got {random_seed!r}")
    generator, bounds = random.Random(random_seed), _per_name(names, values, "(low, high)")
    columns = [[generator.uniform(low, high) for _ in range(samples)] for low, high in bounds]
    return list(zip(*columns, strict=True))


def parse_names(names: Any) -> list[str]:
    found = (
        [name.strip() for name in names.split(",") if name.strip()]
        if isinstance(names, str)
        else names
    )
    valid = isinstance(found, list | tuple) and all(
        isinstance(n, str) and n.isidentifier() for n in found
    )
    if not (valid and found and len(set(found)) == len(found)):
        raise ValueError(f"names must be distinct identifiers, as in 'a,b'; got {names!r}")
    return list(found)


def require_few(cases: int) -> None:
    if cases > MOST_CASES:
        raise ValueError(f"the space has more than {MOST_CASES:,} cases")


def _listed(values: Any) -> list[Any]:
    # A set has another order in each worker.
    if isinstance(values, str | set | frozenset | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f"values must be a sequence, got {values!r}")
    if not (rows := list(itertools.islice(values, MOST_CASES + 1))):
        raise ValueError("values is empty, so nothing would be tested")
    require_few(len(rows))
    return rows


def _per_name(names: Names, values: Any, form: str) -> list[Row]:
    count, rows = len(parse_names(names)), _listed(values)
    if count == 1 and isinstance(rows[0], numbers.Real):
        rows = [rows]
    sized = all(isinstance(row, list | tuple) and len(row) == form.count(",") + 1 for row in rows)
    if not (
        sized
        and len(rows) == count
        and all(isinstance(v, numbers.Real) and math.isfinite(v) for row in rows for v in row)
    ):
        raise ValueError(f"expected one {form} of numbers for each of {names!r}, got {rows!r}")
    return list(map(tuple, rows))
