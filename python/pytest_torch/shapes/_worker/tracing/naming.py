"""Prints sizes as the names that they came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

MARKED = re.compile(r"⟦(\d+)⟧")
NUMBER = re.compile(r"(?:(?<=\dx)|(?<![\w.])(?<!e[-+]))\d+(?!\d|\.\d)")
SMALLEST_INVENTED = 5  # Lower numbers in a message are axis numbers and ranks.

_LARGEST_COEFFICIENT = 16


def mark(size: int) -> str:
    return f"⟦{size}⟧"


def shape(sizes: Sequence[int]) -> str:
    return f"({', '.join(map(mark, sizes))})"


def marked(message: str) -> str:
    """Someone else's message, in which any number may be a size."""
    return NUMBER.sub(
        lambda n: mark(int(n[0])) if int(n[0]) >= SMALLEST_INVENTED else n[0], message
    )


def sizes_in(texts: Iterable[str | None]) -> list[int]:
    return [int(size) for text in texts for size in MARKED.findall(text or "")]


def factors(size: int, values: Mapping[str, int]) -> tuple[int, list[str]]:
    """A size as a constant times as many of the values as divide it, the largest tried first."""
    names = []
    for name, value in sorted(values.items(), key=lambda item: -item[1]):
        while value > 1 and size and size % value == 0:
            size //= value
            names.append(name)
    return size, names


class Names:
    """``values`` are the invented sizes. One of a variadic is called ``*name[index]``."""

    def __init__(self, values: Mapping[str, int], constants: Collection[int]) -> None:
        self._values, self._constants = values, constants
        self._derived: dict[int, str] = {}
        self.note: str | None = None

    def explain(
        self,
        sizes: list[int],
        when_doubled: Callable[[str], list[int] | None],
        built: Collection[int],
    ) -> None:
        """Finds what the nameless sizes depend on. ``built`` are those that a constructor made."""
        nameless = {i: n for i, n in enumerate(sizes) if n > 1 and not self._plain(n)}
        others = {name: when_doubled(name) for name in self._values} if nameless else {}
        for index, size in nameless.items():
            moved = {
                name: other[index]
                for name, other in others.items()
                if other and len(other) == len(sizes) and other[index] != size
            }
            if not moved:
                continue
            formula = None if size in built else self._linear(size, moved)
            self._derived[size] = formula or f"<from {', '.join(map(label, moved))}>"
            if not formula:
                who = "the constructor" if size in built else "the code"
                self.note = f"{self._derived[size]} is a size that {who} derived from what it names"

    def __call__(self, text: str) -> str:
        groups: dict[str, list[str]] = {}
        for name, value in self._values.items():
            if name.startswith("*"):
                groups.setdefault(name.partition("[")[0], []).append(mark(value))
        for group, marks in groups.items():
            for separator in (", ", " "):
                text = text.replace(separator.join(marks), "..." if group == "*" else group)
        return MARKED.sub(lambda found: self._name(int(found[1])), text)

    def all_named(self, text: str) -> bool:
        """Whether it could be an annotation: digits are fit only for the source's constants."""
        loose = [n for n in sizes_in([text]) if n > 1 and self._name(n) == str(n)]
        unfit = re.search(r"<from|\[\d", self(text)) or set(loose) - set(self._constants)
        return not unfit

    def _name(self, size: int) -> str:
        return self._plain(size) or self._derived.get(size, str(size))

    def _plain(self, size: int) -> str | None:
        if exact := next((name for name, value in self._values.items() if value == size > 1), None):
            return label(exact)
        constant, names = factors(size, self._values)
        if constant != 1 or not names or size in self._constants:
            return None
        return "*".join(sorted(map(label, names)))

    def _linear(self, size: int, moved: Mapping[str, int]) -> str | None:
        terms, rest = [], size
        for name, doubled in moved.items():
            times, remainder = divmod(doubled - size, self._values[name])
            if remainder or not 0 < times <= _LARGEST_COEFFICIENT:
                constant, names = factors(size, {name: self._values[name] for name in moved})
                product = "*".join([str(constant), *sorted(map(label, names))])
                return product if len(set(names)) == len(moved) else None
            terms.append(label(name) if times == 1 else f"{times}*{label(name)}")
            rest -= times * self._values[name]
        return "+".join(terms) + (f"{rest:+}" if rest else "")


def label(name: str) -> str:
    if name.startswith("_"):
        return "_"
    return f"...{name[1:]}" if name.startswith("*[") else name.rpartition(".")[2].lstrip("*")
