"""Fits the rotary embedding to a smaller head."""

from __future__ import annotations

from typing import Any

from pytest_torch._integrations.shrinking.fields import Section

_SHARES = ("partial_rotary_factor", "rotary_pct")


def fit(section: Section, head: int) -> None:
    tables = [section.new]
    for name in ("rope_parameters", "rope_scaling"):
        if isinstance(table := section.new.get(name), dict):
            tables += [table, *(value for value in table.values() if isinstance(value, dict))]
    # Where a config allows sections and has none, the model's code has some for the full head.
    if "mrope_section" in (getattr(section.config, "ignore_keys_at_rope_validation", None) or ()):
        tables[min(1, len(tables) - 1)].setdefault("mrope_section", [3, 3, 2])
    share = 1.0
    for table in tables:
        for name in _SHARES:
            if isinstance(table.get(name), float) and table[name] > 0:
                # Dims rotate in pairs. The half keeps `int(head * share)` from rounding down.
                dims = max(2, int(head * table[name]) // 2 * 2)
                share = table[name] = (
                    table[name] if dims == head * table[name] else (dims + 0.5) / head
                )
        _fit_lists(table, int(head * share) // 2)


def _fit_lists(table: dict[str, Any], pairs: int) -> None:
    """These have an entry for each pair of dims, or divide the pairs among time and space."""
    for name, value in table.items():
        if name in ("short_factor", "long_factor") and value:
            table[name] = [value[i * len(value) // pairs] for i in range(pairs)]
        elif name.endswith("rope_section") and value:
            parts = [max(1, part * pairs // sum(value)) for part in value]
            odd_one = min(range(len(value)), key=lambda i: value.count(value[i]))
            parts[odd_one] += pairs - sum(parts)
            table[name] = parts
