"""The configs of a suite: reading their files, and overriding their keys."""

from __future__ import annotations

import json
import os
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import yaml

_PARSERS = {".json": json.loads, ".yaml": yaml.safe_load, ".yml": yaml.safe_load}


def is_config_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _PARSERS


def read_config(path: Path) -> Any:
    try:
        return _PARSERS[path.suffix.lower()](path.read_bytes())  # type: ignore[operator]
    except OSError as error:
        raise ValueError(f"cannot open the config {path}: {error.strerror}") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        kind = "JSON" if path.suffix.lower() == ".json" else "YAML"
        raise ValueError(f"the config {path} is not valid {kind} in UTF-8: {error}") from None


def set_dotted(config: Any, dotted: str, value: Any) -> None:
    """Through mappings, lists and attributes. A mapping gains the keys that it lacks."""
    *parents, last = dotted.split(".")
    try:
        for step in parents:
            if isinstance(config, MutableMapping):
                config = config.setdefault(step, {})
            else:
                config = config[int(step)] if isinstance(config, list) else getattr(config, step)
        if isinstance(config, MutableMapping):
            config[last] = value
        elif isinstance(config, list):
            config[int(last)] = value
        else:
            setattr(config, last, value)
    except (AttributeError, IndexError, ValueError) as error:
        raise ValueError(f"config_overrides cannot set {dotted!r}: {error}") from None
