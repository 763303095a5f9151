"""Torch's global settings, each changed for a block and then restored."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from pytest_torch._core.arguments import at_least, one_of
from pytest_torch._tensors.devices import as_dtype

Scope = contextlib.AbstractContextManager[None]


@contextlib.contextmanager
def deterministic_algorithms(enabled: bool = True) -> Iterator[None]:
    """Within the block torch takes deterministic kernels, and raises where it has none."""
    before = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    with contextlib.ExitStack() as stack:
        stack.callback(torch.use_deterministic_algorithms, before, warn_only=warn_only)
        torch.use_deterministic_algorithms(enabled)
        if enabled:
            stack.enter_context(_attribute(torch.backends.cudnn, "benchmark", False))
            if (name := "CUBLAS_WORKSPACE_CONFIG") not in os.environ:  # Or cuBLAS refuses to run.
                os.environ[name] = ":4096:8"
                stack.callback(os.environ.pop, name, None)
        yield


@contextlib.contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """Anything but ``highest`` also lets cuDNN's convolutions use TF32."""
    one_of("precision", precision, ("highest", "high", "medium"))
    with (
        _setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, precision),
        _attribute(torch.backends.cudnn, "allow_tf32", precision != "highest"),
    ):
        yield


def threads(n: int) -> Scope:
    return _setting(torch.get_num_threads, torch.set_num_threads, at_least("n", n, 1))


def default_dtype(dtype: torch.dtype | str) -> Scope:
    one_of(
        "dtype", dtype := as_dtype(dtype), (torch.double, torch.float, torch.half, torch.bfloat16)
    )
    return _setting(torch.get_default_dtype, torch.set_default_dtype, dtype)


def detecting_anomalies() -> Scope:
    return _setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled, True)


def _attribute(owner: Any, name: str, value: Any) -> Scope:
    return _setting(lambda: getattr(owner, name), lambda new: setattr(owner, name, new), value)


@contextlib.contextmanager
def _setting(read: Callable[[], Any], write: Callable[[Any], Any], value: Any) -> Iterator[None]:
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)
