"""What the plugin tells the checks, which are plain functions with no access to pytest's config."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Setting(Generic[T]):
    """Global rather than per thread, so that a test's threads see it."""

    def __init__(self, value: T) -> None:
        self.value = value

    @contextlib.contextmanager
    def set_to(self, value: T) -> Iterator[None]:
        before, self.value = self.value, value
        try:
            yield
        finally:
            self.value = before


requested_devices = Setting[tuple[str, ...]](())
# Keeps the latest only while a test's artifacts are wanted.
divergence_reports = Setting[collections.deque[Any]](collections.deque(maxlen=0))
# Where progress is shown, past pytest's capture. None is the standard error.
terminal = Setting[Any](None)
