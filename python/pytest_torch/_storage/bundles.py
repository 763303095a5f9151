"""The reproduction bundle: what one failing test drew and recorded, and where it ran."""

from __future__ import annotations

import os
import platform
from pathlib import Path
from typing import Any

import torch

from pytest_torch._storage import files
from pytest_torch._storage.locks import lock_named

FORMAT = 1

_ENVIRONMENT_VARIABLES = ("CUBLAS_WORKSPACE_CONFIG", "CUDA_VISIBLE_DEVICES")
_FIELDS: dict[str, Any] = {
    "nodeid": str,
    "params": dict,
    "seed": int | None,
    "device": str | None,
    "inputs": list,
    "recorded": dict,
    "state_dicts": dict,
}
_REMEDY = "make one by running the failing test with --torch-repro-dir"


def load_repro(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The contents of a reproduction bundle. Any other file is a ValueError."""
    bundle = files.load(Path(path), "a reproduction bundle", _REMEDY)
    if not isinstance(bundle, dict) or "format" not in bundle or "nodeid" not in bundle:
        raise ValueError(f"{path} is not a reproduction bundle; {_REMEDY}")
    if bundle["format"] != FORMAT:
        raise ValueError(
            f"{path} has bundle format {bundle['format']!r}; upgrade pytest-torch-native"
        )
    for name, kind in _FIELDS.items():
        if name not in bundle or not isinstance(bundle[name], kind):
            raise ValueError(f"the bundle {path} has no valid {name!r}; {_REMEDY}")
    return bundle


def write(bundle: dict[str, Any], folder: Path) -> Path:
    """Of two tests whose ids give one name, the second to fail gets a hash in it."""
    nodeid = bundle["nodeid"]
    path = folder / f"{files.slug(nodeid)}.pt"
    with lock_named(str(folder.resolve())):
        if path.exists() and not _is_of(path, nodeid):
            path = path.with_suffix(f".{files.short_hash(nodeid)}.pt")
        files.save({"format": FORMAT, **bundle}, path)
    return path


def environment(device: str | None, version: str) -> dict[str, Any]:
    kind = torch.device(device or "cpu").type
    on_gpu = kind in ("cuda", "xpu")
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "platform": platform.platform(),
        "machine": platform.machine(),
        "deterministic_algorithms": torch.are_deterministic_algorithms_enabled(),
        "env": {name: os.environ[name] for name in _ENVIRONMENT_VARIABLES if name in os.environ},
        "pytest_torch": version,
        "device_name": getattr(torch, kind).get_device_name(device) if on_gpu else None,
        **({"cuda": torch.version.cuda} if kind == "cuda" else {}),
    }


def _is_of(path: Path, nodeid: str) -> bool:
    try:
        return bool(load_repro(path)["nodeid"] == nodeid)
    except ValueError:
        return False
