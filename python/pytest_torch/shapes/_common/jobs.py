"""What the command asks of its worker. It travels as JSON, since their Pythons may differ."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Emit = Callable[[str, Any], None]


@dataclass(frozen=True)
class Job:
    path: str
    module: str
    root: str
    import_paths: list[str]
    timeout: float
    allow_effects: bool
    path_map: dict[str, str] = field(default_factory=dict)
    unsaved: dict[str, str] = field(default_factory=dict)  # Editor buffers, by path.

    # For tracing. The lint pass saw shapes in the annotations at these lines and columns.
    shaped: list[list[int]] = field(default_factory=list)
    only: str | None = None
    describe: bool = False
    variadic_rank: int = 2
    factories: dict[str, str] = field(default_factory=dict)

    # For running. An empty entry runs the file as a script.
    entry: str | None = None
    arguments: list[str] = field(default_factory=list)
