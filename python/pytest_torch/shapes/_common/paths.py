"""Paths as findings show them."""

from __future__ import annotations

import os
from pathlib import Path


def relative(path: str | Path, root: str | Path) -> str:
    """A path outside the root stays as it is."""
    return os.path.relpath(path, root) if Path(path).is_relative_to(root) else str(path)
