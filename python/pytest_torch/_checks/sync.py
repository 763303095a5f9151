"""Whether code makes the host wait for a CUDA device."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pytest
import torch

from pytest_torch._core.arguments import one_of

T = TypeVar("T")


@contextlib.contextmanager
def forbid_host_sync(mode: str = "error") -> Iterator[None]:
    """Within the block, a CUDA operation that synchronizes raises, or with ``"warn"`` warns."""
    one_of("mode", mode, ("error", "warn"))
    if not torch.cuda.is_available():
        pytest.skip("host syncs can be detected only on CUDA")
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def assert_no_host_sync(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call ``fn`` under `forbid_host_sync`, and return its result."""
    __tracebackhide__ = True
    try:
        with forbid_host_sync():
            return fn(*args, **kwargs)
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        raise AssertionError(f"Host sync: the code {error}") from error
