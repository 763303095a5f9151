"""A lock between processes."""

from __future__ import annotations

import hashlib
import os
import tempfile
from pathlib import Path

import filelock


class FileLock:
    """A lock between processes, on a file that it creates. The system frees a dead holder's."""

    def __init__(
        self, path: str | os.PathLike[str], timeout: float = 1800.0, poll: float = 0.05
    ) -> None:
        self.path, self.timeout, self.poll = Path(path), timeout, poll
        self._lock = filelock.FileLock(self.path, thread_local=False)

    def acquire(self) -> None:
        """Raises TimeoutError after ``timeout`` seconds."""
        try:
            self._lock.acquire(self.timeout, self.poll)
        except filelock.Timeout:
            raise TimeoutError(f"{self.path} is still locked after {self.timeout:g} s") from None

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> FileLock:
        self.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def lock_named(name: str, timeout: float = 1800.0) -> FileLock:
    """One for this user's processes. Its file is kept out of their repository."""
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
    return FileLock(
        Path(tempfile.gettempdir(), f"pytest-torch-{os.getuid()}-{digest}.lock"), timeout
    )
