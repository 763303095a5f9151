"""The JSON stores of baselines, and the per-sample values that go with an entry."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from pytest_torch._storage import files
from pytest_torch._storage.locks import lock_named

VERSION = 1

_SAMPLES = "per_sample_file"
_REMEDY = "restore it from version control, or delete it and record again"


class PerfStore:
    """A file of baselines by key. Writers take a lock, and a damaged file is never written over."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def get(self, key: str) -> dict[str, Any] | None:
        """The entry, or None if there is none."""
        entry = self._read()["entries"].get(key)
        if not isinstance(entry, dict | None):
            raise self.damaged(key, "is not a table")
        return entry

    def set(self, key: str, entry: Mapping[str, Any]) -> None:
        """Add or replace one entry."""
        with self._lock():
            self._write(self._read(), key, entry)

    def damaged(self, key: str, how: str) -> ValueError:
        return ValueError(f"the baseline {key!r} in {self.path} {how}; record it again")

    def number(self, key: str, name: str, value: Any) -> float:
        if type(value) not in (int, float) or not math.isfinite(value):
            raise self.damaged(key, f"has {value!r} as its {name}")
        return float(value)

    def _lock(self) -> contextlib.AbstractContextManager[Any]:
        return lock_named(str(self.path.resolve()))

    def _read(self) -> dict[str, Any]:
        try:
            stored = json.loads(self.path.read_bytes())
        except FileNotFoundError:
            return {"entries": {}, "version": VERSION}
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self.path} is not valid JSON ({error}); {_REMEDY}") from None
        if isinstance(stored, dict) and (version := stored.get("version", VERSION)) != VERSION:
            raise ValueError(f"{self.path} has version {version!r}; upgrade pytest-torch-native")
        if not (
            isinstance(stored, dict)
            and "version" in stored
            and isinstance(stored.get("entries"), dict)
        ):
            raise ValueError(f"{self.path} is not a store of baselines; {_REMEDY}")
        return stored

    def _write(self, stored: dict[str, Any], key: str, entry: Mapping[str, Any]) -> None:
        try:
            stored["entries"][key] = json.loads(json.dumps(dict(entry), allow_nan=False))
        except ValueError:
            raise ValueError(f"a baseline cannot hold NaN or Inf, got {entry!r}") from None
        text = json.dumps(stored, indent=2, sort_keys=True) + "\n"
        with files.replacing(self.path) as temporary:
            temporary.write_bytes(text.encode())


def read_with_samples(
    store: PerfStore, key: str
) -> tuple[dict[str, Any] | None, dict[str, torch.Tensor]]:
    with store._lock():
        entry = store.get(key)
        if not entry or not entry.get(_SAMPLES):
            return entry, {}
        path = store.path.parent / str(entry[_SAMPLES]).replace("\\", "/")
        if not path.is_file():
            raise store.damaged(key, f"has its per-sample values in {path}, which is missing")
        samples = files.load(path, "per-sample values", "record the baseline again")
    if not (isinstance(samples, dict) and all(map(torch.is_tensor, samples.values()))):
        raise store.damaged(key, f"has its per-sample values in {path}, which holds none")
    return entry, samples


def write_with_samples(
    store: PerfStore, key: str, entry: Mapping[str, Any], samples: Mapping[str, torch.Tensor]
) -> None:
    """The entry points at a staged copy while the file under its usual name is replaced. So
    wherever this stops, the entry and its values belong together."""
    stem = hashlib.sha1(key.encode()).hexdigest()[:16]
    folder = store.path.with_suffix("") if store.path.suffix else Path(f"{store.path}.samples")
    staged, final = folder / f"{stem}.{uuid.uuid4().hex}.pt", folder / f"{stem}.pt"
    with store._lock():
        stored = store._read()
        for path in (staged, final) if samples else ():
            files.save({name: files.storable(t.float()) for name, t in samples.items()}, path)
            store._write(stored, key, {**entry, _SAMPLES: f"{folder.name}/{path.name}"})
        if not samples:
            store._write(stored, key, entry)
            final.unlink(missing_ok=True)
        for leftover in folder.glob(f"{stem}.*.pt"):
            leftover.unlink()
