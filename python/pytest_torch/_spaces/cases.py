"""From declarations to cases, each with its id."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_torch._core.arguments import at_least
from pytest_torch._spaces import conditions, generators
from pytest_torch._spaces.generators import Row

RESOURCES = {"cpus": ("cpus", "np"), "gpus": ("gpus", "ndevice")}

_KINDS = (
    generators.list_parameter_space,
    generators.centered_parameter_space,
    generators.random_parameter_space,
)


class Parameters(Mapping[str, Any]):
    """By attribute or by key. In the analyze case each is a column, and several keys give rows."""

    def __init__(self, values: Mapping[str, Any], columns: bool = False) -> None:
        self._values, self._columns = dict(values), columns

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return self._values[key]
        several = tuple(self._values[name] for name in key)
        return tuple(zip(*several, strict=True)) if self._columns else several

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_values", ()):
            raise AttributeError(f"there is no parameter {name!r}")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


@dataclass
class Case:
    """What the ``torch_case`` fixture gives. ``devices`` names the GPUs of ``gpu_ids`` to torch."""

    name: str
    parameters: Parameters
    working_directory: Path
    analyze: bool = False
    dependencies: list[Case] = field(default_factory=list)
    outcome: str | None = None
    cpu_ids: list[int] = field(default_factory=list)
    gpu_ids: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)

    def get_dependency(self, **parameters: Any) -> Case:
        """The one case that has these values."""
        found = [c for c in self.dependencies if parameters.items() <= c.parameters.items()]
        if len(found) != 1:
            raise ValueError(f"{len(found)} cases have {parameters}, and not one")
        return found[0]


class Point(NamedTuple):
    """A case as it is collected. That of the analyze step has no id."""

    id: str | None
    parameters: Parameters


class Declaration(NamedTuple):
    names: list[str]
    rows: list[Row]
    when: Any


def declare(
    names: Any,
    values: Any,
    *,
    type: Any = generators.list_parameter_space,
    samples: int = 10,
    random_seed: int = 1234,
    when: Any = None,
) -> Declaration:
    if type not in _KINDS:
        raise ValueError(f"type must be one of {', '.join(kind.__name__ for kind in _KINDS)}")
    drawing = (samples, random_seed) if type is generators.random_parameter_space else ()
    rows = {tuple(map(_identity, row)): row for row in type(names, values, *drawing)}
    return Declaration(generators.parse_names(names), list(rows.values()), when)


def expand(
    declarations: Sequence[Declaration], facts: Mapping[str, Collection[str]]
) -> list[Point]:
    """The first declaration varies slowest. A condition sees the parameters of those before it."""
    cases: list[dict[str, Any]] = [{}]
    for names, rows, when in declarations:
        applies = [conditions.holds(when, facts, case) for case in cases]
        generators.require_few(sum(len(rows) if holds else 1 for holds in applies))
        grown = []
        for case, holds in zip(cases, applies, strict=True):
            if holds and (twice := case.keys() & set(names)):
                raise ValueError(f"{min(twice)!r} is declared twice")
            grown += (
                [case | dict(zip(names, row, strict=True)) for row in rows] if holds else [case]
            )
        cases = grown
    for case in cases:
        needs(case)
    return list(map(Point, _ids(cases), map(Parameters, cases)))


def columns(points: Sequence[Point]) -> Parameters:
    names = dict.fromkeys(name for point in points for name in point.parameters)
    return Parameters({n: tuple(p.parameters.get(n) for p in points) for n in names}, columns=True)


def needs(parameters: Mapping[str, Any]) -> dict[str, int]:
    """The resources that the parameters name."""
    found = {}
    for resource, spellings in RESOURCES.items():
        for name in parameters.keys() & set(spellings):
            if resource in found:
                raise ValueError(f"{' and '.join(spellings)} are one resource; give one of them")
            found[resource] = at_least(name, parameters[name], int(resource == "cpus"))
    return found


def _identity(value: Any) -> Any:
    """1 and True are two values, and two tensors that print alike may be."""
    if isinstance(value, list | tuple):
        return tuple(map(_identity, value))
    return repr(value) if isinstance(value, int | float | str | dict | None) else id(value)


def _ids(cases: list[dict[str, Any]]) -> list[str]:
    """Digits are added to the floats of ids that collide, and failing that a number."""
    ids = [_id(case, 6) for case in cases]
    for digits in (*range(7, 18), None):
        counts = collections.Counter(ids)
        for at in (at for at, text in enumerate(ids) if counts[text] > 1):
            ids[at] = _id(cases[at], digits) if digits else f"{ids[at]}.{at}"
    return ids


def _id(case: Mapping[str, Any], digits: int) -> str:
    def text(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{digits}g}"
        # An address would differ between workers.
        return (
            getattr(value, "__name__", type(value).__name__)
            if " at 0x" in str(value)
            else str(value)
        )

    return ".".join(f"{name}={text(case[name])}" for name in sorted(case))
