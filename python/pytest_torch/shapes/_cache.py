"""Keeps each file's result for as long as nothing that it was made from changes."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

FOLDER = ".torchtyc_cache"

_LARGEST_HASHED = 2**20


class Cache:
    """For one check: it looks at each path once."""

    def __init__(self, root: Path, settings: object) -> None:
        self._folder, self._started = root / FOLDER, time.time_ns()
        self._digests: dict[str, str | None] = {}
        own = sorted(Path(__file__).parent.rglob("*.py"))
        made_by = repr((settings, [self._digest(str(path)) for path in own]))
        self._salt = hashlib.sha256(os.fsencode(made_by)).hexdigest()

    def get(self, path: Path) -> Any:
        try:
            salt, inputs, result = json.loads(self._entry(path).read_text())
            unchanged = all(self._digest(name) == digest for name, digest in inputs.items())
        except (OSError, ValueError, TypeError, AttributeError):
            return None
        return result if unchanged and salt == self._salt else None

    def put(self, path: Path, result: Any, inputs: Iterable[str]) -> None:
        digests = {name: self._digest(name) for name in inputs}
        with contextlib.suppress(OSError):  # A read-only checkout is checked afresh.
            files = (name for name in digests if os.path.isfile(name))
            if all(os.stat(name).st_ctime_ns < self._started for name in files):
                self._folder.mkdir(exist_ok=True)
                (self._folder / ".gitignore").write_text("*\n")
                self._entry(path).write_text(json.dumps([self._salt, digests, result]))

    def _entry(self, path: Path) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}.json"

    def _digest(self, name: str) -> str | None:
        if name not in self._digests:
            try:
                self._digests[name] = hashlib.sha256(_content(Path(name))).hexdigest()
            except OSError:
                self._digests[name] = None
        return self._digests[name]


def _content(path: Path) -> bytes:
    """A folder's listing shows a new module, and in site-packages every version."""
    if path.is_dir():
        listed = (name for name in os.listdir(path) if not name.startswith((".", "__pycache__")))
        return repr(sorted(listed)).encode(errors="replace")
    status = path.stat()
    if status.st_size > _LARGEST_HASHED or not path.is_file():
        return repr((status.st_size, status.st_mtime_ns)).encode()
    return path.read_bytes()
