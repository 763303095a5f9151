"""Everything that the tracer makes up for one call: sizes, and choices among arguments.

A plan holds only the departures from the first guess. A world answers from a plan as it is asked,
and remembers the questions, which are then what a search can change.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pytest_torch.shapes._worker.tracing.naming import SMALLEST_INVENTED

Origin = Literal["constructor", "field", "call", "input"]

_FIRST_PRIME = 101
_LARGEST_REAL_DEFAULT = 256
_COUNT = re.compile(
    r".*(head|layer|expert|group|blocks|depth|kernel|dilation|patch_size|top_?k|stride|rank).*"
    r"|k|n_rep",
    re.I,
)
_BATCH = re.compile(r"\*.*|b|n|bs|bsz|.*batch.*", re.I)
_SEQUENCE = re.compile(r"[stl]|.*(seq|len|pos|time|token|ctx).*", re.I)
_LAYERS = re.compile(r"(n|num)_\w*(layers?|blocks)")
_KEY_HEADS = re.compile(r".*(kv|key_value).*heads?|.*heads?_kv", re.I)
_MAXIMUM = re.compile(r"max_.*|n_ctx|block_size|context_(len|length|size)|n_positions", re.I)
_WIDTH = re.compile(r"d_.*|.*_(dim|size|width)", re.I)


@dataclass(frozen=True)
class Pin:
    """A size as a constant times other sizes."""

    constant: int
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    real: bool = False  # Tensors on the CPU, for code that reads values.
    small: tuple[Origin, ...] = ()
    factor: int = 1
    multiples: Mapping[str, int] = field(default_factory=dict)
    pins: Mapping[str, Pin] = field(default_factory=dict)
    choices: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)

    def pinned(self, name: str, pin: Pin) -> Plan:
        multiples = {other: times for other, times in self.multiples.items() if other != name}
        return replace(self, pins={**self.pins, name: pin}, multiples=multiples)

    def multiplied(self, name: str, times: int) -> Plan:
        return replace(
            self, multiples={**self.multiples, name: self.multiples.get(name, 1) * times}
        )

    def choosing(self, key: str, option: int) -> Plan:
        return replace(self, choices={**self.choices, key: option})

    def setting(self, key: str) -> list[object]:
        return [part.get(key) for part in (self.choices, self.pins, self.multiples, self.values)]

    def depends(self, name: str, on: str) -> bool:
        names = self.pins[name].names if name in self.pins else ()
        return name == on or any(self.depends(other, on) for other in names)


@dataclass(frozen=True)
class Variable:
    name: str
    origin: Origin
    default: int | None
    small: int
    large: int

    @property
    def built(self) -> bool:
        return self.origin in ("constructor", "field")

    @property
    def is_count(self) -> bool:
        name = self.name.rpartition(".")[2]
        wide = _WIDTH.fullmatch(name) and "patch" not in name and "kernel" not in name
        return self.origin != "input" and bool(_COUNT.fullmatch(name)) and not wide

    @property
    def is_batch(self) -> bool:
        return self.origin == "input" and bool(_BATCH.fullmatch(self.name))

    @property
    def is_sequence(self) -> bool:
        return bool(_SEQUENCE.fullmatch(self.name))


@dataclass(frozen=True)
class Choice:
    key: str
    name: str
    options: Sequence[str]
    origin: Origin
    guessed: bool = False  # Nothing speaks for the first option over the others.
    varies: bool = False  # Every option must work.

    @property
    def arrays(self) -> int:
        return sum('["' in option for option in self.options)


class Primes:
    """Gives each name its own primes, the same in every trial of a target."""

    def __init__(self, avoided: Collection[int], known: Iterable[Variable]) -> None:
        self.variables = {variable.name: variable for variable in known if variable.built}
        avoided = {*avoided, *(n for v in self.variables.values() for n in (v.small, v.large))}
        self._small = _primes(SMALLEST_INVENTED, avoided)
        self._large = _primes(_FIRST_PRIME, avoided)

    def variable(self, name: str, origin: Origin, default: int | None) -> Variable:
        known = self.variables.get(name)
        if known:
            primes = known.small, known.large
        elif default is not None and default <= _LARGEST_REAL_DEFAULT:
            primes = default, default
        else:
            primes = next(self._small), next(self._large)
        self.variables[name] = Variable(name, origin, default, *primes)
        return self.variables[name]


class World:
    def __init__(self, plan: Plan, primes: Primes) -> None:
        self.plan, self._primes = plan, primes
        self.variables: dict[str, Variable] = {}
        self.sizes: dict[str, int] = {}
        self.choices: dict[str, Choice] = {}
        self.suggested: dict[str, int] = {}  # For inputs, by attributes of what was built.

    def size(self, name: str, origin: Origin, default: int | None = None) -> int:
        if name not in self.sizes:
            self.variables[name] = self._primes.variable(name, origin, default)
            self.sizes[name] = self._value(name)
        return self.sizes[name]

    def choose(self, choice: Choice) -> int:
        self.choices[choice.key] = choice
        return min(self.plan.choices.get(choice.key, 0), len(choice.options) - 1)

    @property
    def invented(self) -> dict[str, int]:
        """Without the defaults that the source gave."""
        return {n: size for n, size in self.sizes.items() if size != self.variables[n].default}

    def _value(self, name: str) -> int:
        plan, variable = self.plan, self._primes.variables[name]
        if pin := plan.pins.get(name):
            value = pin.constant * math.prod(self.sizes.get(n) or self._value(n) for n in pin.names)
        elif variable.origin == "input" and name in self.suggested:
            value = self.suggested[name]
        elif variable.default and (variable.default <= _LARGEST_REAL_DEFAULT or not plan.real):
            value = variable.default
        elif variable.built and _LAYERS.fullmatch(name):
            value = 3  # Each costs time.
        elif variable.is_count:
            # Query heads come in groups of key heads.
            value = 2 if _KEY_HEADS.fullmatch(name) else variable.small * (1 + ("head" in name))
        else:
            # With a large factor, the product of a few large sizes would overflow.
            small = plan.real or variable.origin in plan.small or plan.factor > 8
            value = variable.small if small else variable.large
            value *= 1 if variable.is_batch else plan.factor
            value *= 16 if variable.built and _MAXIMUM.fullmatch(name) else 1
        return value * plan.multiples.get(name, 1)


def _primes(start: int, avoided: Collection[int]) -> Iterator[int]:
    for number in itertools.count(start):
        if number not in avoided and all(number % d for d in range(2, math.isqrt(number) + 1)):
            yield number
