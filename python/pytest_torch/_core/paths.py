"""Paths into a tree. They are linked tuples, and become text only when something is reported."""

from __future__ import annotations

import reprlib
from typing import Any

# The name of the root, or (parent, how the step is written, key).
Path = str | tuple[Any, str, Any]

ITEM = "[{}]"
FIELD = ".{}"
TENSOR_ITEM = "[<item {} keyed by a tensor>]"

brief = reprlib.Repr()
brief.maxstring = brief.maxother = brief.maxlong = 200


def format_path(path: Path, *, whole: bool = False) -> str:
    """Long keys are shortened unless ``whole``, which tells any two paths apart."""
    show = repr if whole else brief.repr
    steps = []
    while not isinstance(path, str):
        path, style, key = path
        steps.append(style.format(show(key) if style is ITEM else key))
    return path + "".join(reversed(steps))
