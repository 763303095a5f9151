"""The one place that decides whether a tensor's values can be read through its pointer."""

from __future__ import annotations

import functools

import torch

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def address(tensor: torch.Tensor) -> int:
    """Where a strided tensor's first element lies, or 0 if its memory does not hold its values.

    Conjugate and negative views share unmodified memory. Wrapper, functional and zero tensors
    have none, though they name a real device.
    """
    if (
        type(tensor) not in PLAIN_TYPES
        or tensor.is_conj()
        or tensor.is_neg()
        or torch._is_functional_tensor(tensor)
        or tensor._is_zerotensor()
    ):
        return 0
    try:
        return tensor.data_ptr()
    except RuntimeError:  # Inside a torch.func transform.
        return 0


def outgrows_storage(tensor: torch.Tensor) -> bool:
    """Whether the storage was freed or shrunk, as FSDP does. The shape stays, and torch crashes."""
    if type(tensor) not in PLAIN_TYPES or not (extent := tensor.numel()):
        return False
    if not tensor.is_contiguous():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        extent = 1 + sum((size - 1) * stride for size, stride in steps)
    try:
        available = tensor.untyped_storage().nbytes()
    except (RuntimeError, NotImplementedError):  # No storage of its own to outgrow.
        return False
    needed = (int(tensor.storage_offset()) + extent) * tensor.element_size()
    return needed > available and not tensor._is_zerotensor()
