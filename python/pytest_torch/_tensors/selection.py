"""The ``select=`` option: picks part of an output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pytest_torch._core.paths import Path, format_path
from pytest_torch._tensors.trees import ROOT, walk

Selector = Callable[[Any], Any] | str | None

_PATHS_SHOWN = 12


def select_from(output: Any, select: Selector) -> Any:
    """A string is a path as messages print it. ``output`` may be left off, and so may the
    brackets or dot around a single name."""
    if select is None:
        return output
    if callable(select):
        return select(output)
    if not isinstance(select, str):
        raise ValueError(f"select must be a callable or a path string, got {select!r}")
    parts: dict[str, Any] = {}

    def note(path: Path, obj: Any) -> bool:
        parts[format_path(path)] = obj
        return True

    leaves = walk(output, ROOT, note)
    quoted = select.replace('"', "'")
    for spelling in (select, quoted, ROOT + quoted, f"{ROOT}[{select!r}]", f"{ROOT}.{select}"):
        if spelling in parts:
            return parts[spelling]
    listed = ", ".join(format_path(path) for path, _ in leaves[:_PATHS_SHOWN])
    more = ", ..." if len(leaves) > _PATHS_SHOWN else ""
    raise ValueError(f"select={select!r} is not a path in the output, which has {listed}{more}")
