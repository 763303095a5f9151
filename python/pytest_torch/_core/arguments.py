"""Checks of the arguments that many functions share."""

from __future__ import annotations

import fnmatch
import numbers
from collections.abc import Collection, Iterable
from typing import Any


def at_least(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")
    return int(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(map(str, choices))}")


def several(values: Any) -> list[Any]:
    """A lone value, a string above all, counts as a list of one."""
    lone = isinstance(values, str) or not isinstance(values, Iterable)
    return [values] if lone else list(values)


def chosen(name: str, values: Any, choices: Collection[str]) -> list[str]:
    """The choices that are among ``values``, in their own order."""
    names = several(values)
    for value in names:
        one_of(name, value, choices)
    return [choice for choice in choices if choice in names]


def matching(names: Iterable[str], patterns: Any) -> list[str]:
    wanted = several(patterns)
    return [name for name in names if any(fnmatch.fnmatchcase(name, one) for one in wanted)]
