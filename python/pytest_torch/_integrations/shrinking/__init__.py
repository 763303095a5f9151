"""Makes a transformers config small, by rules about what its fields are called.

A rule goes by the name of a field and by how its value relates to others, never by the
architecture. `benchmarks/architectures.py` tries the rules on every architecture.
"""

from __future__ import annotations

from typing import Any, TypeVar

from pytest_torch._core.arguments import at_least
from pytest_torch._integrations.shrinking import depth, timm_towers, vocabulary, widths
from pytest_torch._integrations.shrinking.fields import sections

Config = TypeVar("Config")


def shrink_config(
    config: Config,
    *,
    layers: int = 2,
    hidden_size: int = 64,
    heads: int = 4,
    vocab_size: int | None = None,
    **overrides: Any,
) -> Config:
    """Make a transformers config and its sub-configs small, in place, and return it.

    More than ``layers`` are kept where it takes more to hold each kind of layer. The vocabulary
    changes only if ``vocab_size`` is given. ``overrides`` come last, and reach a sub-config by a
    dotted name.
    """
    for name, value in (("layers", layers), ("hidden_size", hidden_size), ("heads", heads)):
        at_least(name, value, 1)
    if hidden_size % heads:
        raise ValueError(f"hidden_size={hidden_size} must be a multiple of heads={heads}")
    if vocab_size is not None:
        at_least("vocab_size", vocab_size, 2)
    if not hasattr(config, "__dict__"):
        raise ValueError(f"expected a transformers config, got a {type(config).__name__}")
    parts = []
    for part in sections(config):
        if timm_towers.is_tower(part):
            timm_towers.shrink(part)
        else:
            depth.shrink(part, layers)
            parts.append(part)
    widths.shrink(parts, hidden_size, heads)
    if vocab_size is not None:
        vocabulary.shrink(parts, vocab_size)
    for name, value in overrides.items():
        override(config, name, value)
    return config


def override(config: Any, dotted: str, value: Any) -> None:
    *owners, name = dotted.split(".")
    for owner in owners:
        if (config := getattr(config, owner, None)) is None:
            raise ValueError(f"cannot override {dotted!r}: there is no sub-config {owner!r}")
    setattr(config, name, value)
