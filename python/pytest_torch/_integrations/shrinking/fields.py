"""A config as plain fields, past its aliases and its validation of half-changed states."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any


class Section:
    """One config or sub-config. ``old`` has the fields as they were, and ``new`` is live."""

    def __init__(self, config: Any, prefix: str) -> None:
        self.config, self.prefix = config, prefix
        self.new: dict[str, Any] = vars(config)
        self.old = {k: copy.deepcopy(v) for k, v in self.new.items() if not _is_config(v)}

    def named(self, *names: str) -> str | None:
        """The field behind the first of these names or aliases that holds a positive integer."""
        aliases = getattr(self.config, "attribute_map", {})
        fields = (aliases.get(name, name) for name in names)
        return next((field for field in fields if is_size(self.old.get(field))), None)

    def value(self, *names: str) -> int:
        """The old value of `named`, or 0."""
        field = self.named(*names)
        return self.old[field] if field else 0

    def sizes(self, pattern: str) -> Iterator[tuple[str, int]]:
        return ((k, v) for k, v in self.old.items() if is_size(v) and re.search(pattern, k))

    def lists(self, pattern: str = "") -> Iterator[tuple[str, Any]]:
        found = self.old.items()
        return (
            (k, v) for k, v in found if v and isinstance(v, list | tuple) and re.search(pattern, k)
        )

    def cap(self, pattern: str, most: int) -> None:
        for name in self.old:
            if re.search(pattern, name):
                self.new[name] = each(self.new[name], lambda size: min(size, most))

    @property
    def layer_overrides(self) -> dict[int, dict[str, Any]]:
        """The fields that transformers' ``per_layer_config`` sets for single layers."""
        return getattr(self.new.get("_heterogeneity_spec"), "per_layer_overrides", {})


def sections(config: Any, prefix: str = "") -> list[Section]:
    found = [Section(config, prefix)]
    for name, value in vars(config).items():
        children = value if isinstance(value, list) else [value]
        for child in filter(_is_config, children):
            found += sections(child, f"{prefix}{name}.")
    return list({id(section.config): section for section in found}.values())


def is_size(value: Any) -> bool:
    return type(value) is int and value > 0


def sizes_in(value: Any) -> list[int]:
    return list(filter(is_size, value if isinstance(value, list | tuple) else [value]))


def each(value: Any, change: Callable[[int], int]) -> Any:
    """Changes a size, or those in a list."""
    if isinstance(value, list | tuple):
        return type(value)(each(item, change) for item in value)
    return change(value) if is_size(value) else value


def _is_config(value: Any) -> bool:
    return hasattr(value, "to_dict") and hasattr(value, "model_type")
