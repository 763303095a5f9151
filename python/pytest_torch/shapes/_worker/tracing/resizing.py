"""Proposes other sizes after a failure, but none that could hide a bug.

Sizes that are equal or 1 make wrong code run. So unless the code itself asked for it, the names of
a signature stay distinct, a constructor's size is never set to a single other one, and a batch
axis is never set at all.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from pytest_torch.shapes._worker.tracing import naming
from pytest_torch.shapes._worker.tracing.trial import Trial
from pytest_torch.shapes._worker.tracing.world import Origin, Pin, Plan, Variable

EVERY_ORIGIN: tuple[Origin, ...] = ("constructor", "field", "call", "input")

_LARGEST_FACTOR = 1024
_LARGEST_DIVISOR = 256
_MOST_NUMBERS = 16
_SIDE = re.compile(r"h|w|height|width", re.I)
_IMAGE_SIZE = re.compile(r".*((image|img|input)_size|resolution)")
_USUAL_SIDES = (32, 28, 224, 64, 84, 96, 128, 256)
# Integers that are no sizes.
_POSITION = re.compile(
    r"(?!n_|num_).*(stride|pad|offset|start|index|idx|_id|layer|shift|step|scale|pos)(ding|_.*)?"
    r"|groups|i|j"
)


class Resizing:
    """``numbers`` had to agree and did not. ``literals`` are in the code that was running."""

    def __init__(
        self,
        trial: Trial,
        dims: set[str],
        numbers: list[int],
        literals: Collection[int],
        added: Collection[str],
    ) -> None:
        self._added = added  # The sizes that only this variant's argument has.
        self._trial, self._plan, self._world = trial, trial.plan, trial.world
        self._dims, self._literals = dims, literals
        self._numbers = [n for n in dict.fromkeys(numbers) if n > 0][:_MOST_NUMBERS]
        self._asked = bool(trial.failure and trial.failure.kind == "rejection")
        sizes = self._world.sizes
        self._suspects = [
            variable
            for name, variable in self._world.variables.items()
            if sizes[name] > 0 and any(number % sizes[name] == 0 for number in self._numbers)
        ]

    def divisible(self) -> Iterator[Plan]:
        """Primes cannot be split into heads or halved."""
        sizes, plan = self._world.sizes, self._plan
        counts = {
            sizes[name] for name, variable in self._world.variables.items() if variable.is_count
        }
        given = {v.default for v in self._world.variables.values() if v.default}
        near = {n for n in (*counts, *self._literals) if 2 <= n <= _LARGEST_DIVISOR}
        wider = near | {n for n in given if n <= _LARGEST_DIVISOR}
        by_counts = math.lcm(*(n for n in counts if n > 0))
        wanted = (math.lcm(*near), 2 * by_counts, math.lcm(*wider), math.prod(near), 32 * by_counts)
        factors = dict.fromkeys(math.lcm(plan.factor, n) for n in (*wanted, 2 * plan.factor, 32))
        factors = dict.fromkeys(n for n in factors if plan.factor < n <= _LARGEST_FACTOR)
        if plan.real:  # Every size multiplied would be too much memory.
            yield from self._multiples(list(factors)[:3])
        yield from (replace(plan, factor=factor) for factor in factors)

    def solved(self) -> Iterator[Plan]:
        """One size set so that two of the numbers agree."""
        yield from self._images()
        inputs_first = sorted(self._suspects, key=lambda variable: variable.origin != "input")
        for variable in inputs_first:
            size = self._world.sizes[variable.name]
            rests = [number // size for number in self._numbers if number % size == 0]
            values = (n // rest for rest in rests for n in self._numbers if n % rest == 0)
            for value in dict.fromkeys(value for value in values if value != size):
                if pin := self._pin(variable, value):
                    yield self._plan.pinned(variable.name, pin)

    def bounded(self) -> Iterator[Plan]:
        """For ``k <= n`` and a maximum length."""
        for origins in (("input",), ("call",), ("constructor", "field")):
            yield replace(self._plan, small=tuple({*self._plan.small, *origins}))
        for variable in self._suspects:
            if variable.default is None and not variable.is_batch:
                yield self._plan.multiplied(variable.name, 32)
                if variable.name not in self._dims or self._asked:
                    yield self._plan.pinned(variable.name, Pin(3))

    def positions(self) -> Iterator[Plan]:
        plan = self._plan
        for name, variable in self._world.variables.items():
            if name not in self._dims and variable.default is None and _POSITION.fullmatch(name):
                yield from (plan.pinned(name, Pin(value)) for value in (1, 0, 2))

    def rest(self) -> Iterator[Plan]:
        plan = self._plan
        yield from self.positions()
        if self._trial.failure:
            divisors = sorted(n for n in self._literals if n in self._numbers and n > 1)
            yield from self._multiples([2, *divisors[:2]])
            for variable in self._suspects:
                if variable.origin == "input" and not variable.is_batch:  # A square grid.
                    yield plan.pinned(variable.name, Pin(variable.small**2))
                    yield plan.pinned(variable.name, Pin(variable.small**2 + 1))

    def _images(self) -> Iterator[Plan]:
        """A layer of a fixed width, after a flattened image, is for one size of image."""
        world = self._world
        sides = [name for name in world.sizes if _SIDE.fullmatch(name)]
        fixed = set(self._numbers) & self._trial.built_sizes - set(world.sizes.values())
        if sides and self._trial.failure and max(fixed, default=0) > 8:
            given = [Pin(1, (name,)) for name in world.sizes if _IMAGE_SIZE.fullmatch(name)]
            for pin in given or map(Pin, _USUAL_SIDES):
                yield replace(self._plan, pins={**self._plan.pins, **dict.fromkeys(sides, pin)})

    def _multiples(self, factors: list[int]) -> Iterator[Plan]:
        invented = [v for v in self._suspects if v.name in self._world.invented and not v.is_count]
        for factor in factors:
            yield from (self._plan.multiplied(v.name, factor) for v in invented[::-1])

    def _pin(self, variable: Variable, value: int) -> Pin | None:
        world, name = self._world, variable.name
        usable = {
            other: size
            for other, size in world.sizes.items()
            if not self._plan.depends(other, name)
            and (world.variables[other].built or not variable.built)
        }
        exact = [other for other, size in usable.items() if size == value]
        constant, names = (1, exact[:1]) if exact else naming.factors(value, usable)
        if constant != 1:  # Greed may have split a product of defaults wrongly.
            pairs = (
                [a, b] for a in usable for b in usable if a < b and usable[a] * usable[b] == value
            )
            constant, names = (1, pair) if (pair := next(pairs, None)) else (constant, names)
        pin, parts = Pin(constant, tuple(names)), [world.variables[other] for other in names]
        return pin if self._asked or self._is_safe(variable, value, constant, parts) else None

    def _is_safe(
        self, variable: Variable, value: int, constant: int, parts: list[Variable]
    ) -> bool:
        lone = parts[0] if constant == 1 and len(parts) == 1 else None
        if lone and variable.name in self._added and variable.is_sequence:
            return lone.is_sequence  # Such as the key length of a mask, in self-attention.
        named = (n for n in self._world.sizes if n in self._dims or n.startswith("*"))
        taken = {self._world.sizes[name] for name in named if name != variable.name}
        if value == 1 or value in taken or variable.is_batch or len(set(parts)) < len(parts):
            return False
        if variable.built:
            return constant == 1 and not lone and any(part.is_count for part in parts)
        if lone and lone.is_count and variable.is_sequence:
            return False
        if not self._trial.failure:
            return constant == 1 and all(part.built for part in parts)
        built = self._trial.built_sizes
        return value in built or value in self._literals or bool(parts and constant in (1, *built))
