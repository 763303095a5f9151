"""Facts about how a tensor lies in memory."""

from __future__ import annotations

import functools

import torch

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def device_type(device: torch.device) -> str:
    """Torch formats ``device.type`` anew each time, which shows in a small comparison."""
    return device.type


def outgrows_storage(tensor: torch.Tensor) -> bool:
    """Whether the storage was freed or shrunk, as FSDP does. Torch itself would crash on it."""
    if type(tensor) not in PLAIN_TYPES or not tensor.numel() or tensor._is_zerotensor():
        return False
    try:
        available = tensor.untyped_storage().nbytes()
    except RuntimeError:  # No storage of its own to outgrow.
        return False
    return (int(tensor.storage_offset()) + span(tensor)) * tensor.element_size() > available


def span(tensor: torch.Tensor) -> int:
    """The elements of storage from its first to its last. It has at least one."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps)
