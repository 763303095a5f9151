"""The one place that decides whether a tensor's values can be read through its pointer."""

from __future__ import annotations

import functools

import torch

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def address(tensor: torch.Tensor) -> int:
    """Where a tensor's first element lies, or 0 unless its memory holds all its values.

    Conjugate and negative views share unmodified memory. Meta, functional and zero tensors have a
    storage without any, and a shrunk storage keeps its tensor's shape. Every call into torch here
    counts towards the time of a small comparison.
    """
    if type(tensor) not in PLAIN_TYPES or tensor.is_neg() or tensor.is_conj():
        return 0
    try:
        start, storage = tensor.data_ptr(), tensor.untyped_storage()
        base = start and storage.data_ptr()
        elements = tensor.numel() if tensor.is_contiguous() else span(tensor)
        end = start + elements * tensor.element_size()
        return start if base and end <= base + storage.nbytes() else 0
    except RuntimeError:  # It is sparse or opaque, or inside a torch.func transform.
        return 0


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
