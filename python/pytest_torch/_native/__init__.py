"""The extension modules. Importing this package loads none of them, nor torch."""

from __future__ import annotations

import importlib
import importlib.util
import json
from pathlib import Path
from types import ModuleType

MODULES = ("cpu", "cuda", "xpu")


def absence(name: str) -> str | None:
    """Why the build left out the module for this device type; None if it is there."""
    if importlib.util.find_spec(f"{__name__}._{name}"):
        return None
    # An editable install keeps built files in a second folder.
    for folder in __path__:
        record = Path(folder, "absent.json")
        if record.exists() and (reason := json.loads(record.read_bytes())[name]):
            return str(reason)
    return f"the _{name} module is not installed"


def load(name: str) -> ModuleType:
    if reason := absence(name):
        raise ImportError(reason)
    return importlib.import_module(f"{__name__}._{name}")
