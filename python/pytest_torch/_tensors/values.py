"""Turns every kind of tensor into strided values that the kernels can take."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses import FakeTensor

from pytest_torch._core.exact import coarser_grid
from pytest_torch._core.messages import mismatch
from pytest_torch._core.paths import Path, format_path
from pytest_torch._kernels.chunks import take, unravel
from pytest_torch._kernels.memory import PLAIN_TYPES, dtype_name, outgrows_storage
from pytest_torch._tensors import arrays

# From a flat index of the values to the index in the tensor that the user holds.
Locator = Callable[[int], tuple[int, ...]]

_INTEGERS = {"bool"} | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


class Aligned(NamedTuple):
    """Strided values of one shape. Without ``locate``, it is the shape that the user sees."""

    actual: torch.Tensor
    expected: torch.Tensor
    mask: torch.Tensor | None
    locate: Locator | None = None


@functools.cache
def is_packed(dtype: torch.dtype) -> bool:
    """Whether an element is raw bits or several numbers, as in ``float4_e2m1fn_x2``."""
    name = dtype_name(dtype)
    return name not in _INTEGERS and not name.startswith("q") and not coarser_grid(name)


def is_ordinary(tensor: Any) -> bool:
    """Whether it needs none of the conversions here."""
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        and not is_packed(tensor.dtype)
        and not _why_unreadable(tensor)
    )


def is_distributed(tensor: Any) -> bool:
    """Whether it is a DTensor. To read one whole, every rank must be making the same check."""
    return isinstance(tensor, torch.Tensor) and hasattr(type(tensor), "full_tensor")


def laid_out_like(whole: torch.Tensor, other: Any) -> Any:
    if not is_distributed(other):
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, other.device_mesh, other.placements)


def as_tensor(array: Any) -> torch.Tensor:
    return arrays.to_tensor(array) if isinstance(array, np.ndarray) else array


def components(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Its slices along dim 0. A jagged tensor gives them only in the mode that it was made in."""
    with torch.inference_mode(tensor.is_inference()):
        return tuple(part.detach() for part in tensor.unbind())


def shape_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """A nested tensor has None for each dim whose size varies."""
    if not tensor.is_nested:
        return tuple(tensor.shape)
    sizes = [set(dim) for dim in zip(*(row.shape for row in components(tensor)), strict=True)]
    return (tensor.size(0), *(dim.pop() if len(dim) == 1 else None for dim in sizes))


def readable(tensor: torch.Tensor, path: Path) -> torch.Tensor:
    """A strided, sparse or nested tensor of the numbers that this one stands for."""
    if reason := _why_unreadable(tensor):
        raise ValueError(f"{format_path(path) or 'a tensor'} has no values to check: {reason}")
    if tensor.is_nested:
        return tensor
    cls = type(tensor)
    if is_distributed(tensor):
        return readable(tensor.full_tensor(), path)  # type: ignore[attr-defined]
    if cls not in PLAIN_TYPES:
        if cls.dequantize is not torch.Tensor.dequantize:
            tensor = tensor.dequantize()
        if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
            return readable(tensor.as_subclass(torch.Tensor), path)
    tensor = tensor.detach()
    if tensor.is_quantized:
        return _dequantize(tensor)
    if tensor.is_mkldnn:
        return tensor.to_dense()
    if is_packed(tensor.dtype):
        return tensor.view(torch.uint8 if tensor.element_size() == 1 else torch.int16)
    return tensor


def stored_values(tensor: torch.Tensor) -> tuple[torch.Tensor, Locator]:
    """Of a readable tensor. A sparse one's implicit zeros are left out."""
    if tensor.is_nested:
        return _concatenated(components(tensor))
    if tensor.layout is torch.strided:
        return tensor, functools.partial(unravel, shape=tensor.shape)
    positions, values = _sparse_entries(tensor)
    return values, _sparse_locator(positions, tensor.shape)


def dense_rows(tensor: torch.Tensor) -> torch.Tensor:
    """A readable tensor as a strided one with the same vectors along its last dim."""
    if not tensor.is_nested:
        return tensor if tensor.layout is torch.strided else tensor.to_dense()
    if shape_of(tensor)[-1] is None:
        raise ValueError("the last dim of a nested tensor must have one size here")
    return torch.cat([row.reshape(-1, row.shape[-1]) for row in components(tensor)])


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """Any tensor as a strided one of its values. Those of a nested tensor come flat."""
    if is_ordinary(tensor):
        return tensor
    tensor = readable(tensor, "")
    return stored_values(tensor)[0] if tensor.is_nested else dense_rows(tensor)


def shape_problem(actual: torch.Tensor, expected: torch.Tensor) -> str | None:
    if (ours := shape_of(actual)) != (theirs := shape_of(expected)):
        return mismatch("Shape", ours, theirs)
    if actual.is_nested and expected.is_nested:
        for number, (a, e) in enumerate(zip(components(actual), components(expected), strict=True)):
            if a.shape != e.shape:
                return f"{mismatch('Shape', tuple(a.shape), tuple(e.shape))} in component {number}"
    return None


def align(actual: torch.Tensor, expected: torch.Tensor, mask: torch.Tensor | None) -> Aligned:
    """Lines up two readable tensors of one shape, and a mask that is expanded to it."""
    if actual.is_nested or expected.is_nested:
        (a, locate), (e, _) = _concatenated(components(actual)), _concatenated(components(expected))
        return Aligned(a, e, None if mask is None else mask.reshape(-1), locate)
    if actual.layout is torch.strided or expected.layout is torch.strided:
        return Aligned(dense_rows(actual), dense_rows(expected), mask)

    sides = [_sparse_entries(actual), _sparse_entries(expected.to(actual.device))]
    union = torch.cat([positions for positions, _ in sides]).unique()
    a, e = (
        values.new_zeros(len(union)).index_put_((torch.searchsorted(union, positions),), values)
        for positions, values in sides
    )
    selected = None if mask is None else take(mask, union.cpu().numpy()).to(a.device)
    return Aligned(a, e, selected, _sparse_locator(union, actual.shape))


def _why_unreadable(tensor: torch.Tensor) -> str | None:
    if isinstance(tensor, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)):
        return "its lazy module has not run yet"
    if tensor.is_meta or isinstance(tensor, FakeTensor):
        return "it is a meta or fake tensor"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return "it is inside a torch.func transform; check the transform's result"
    strided = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return "its storage was freed or shrunk" if strided and outgrows_storage(tensor) else None


def _dequantize(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype is not torch.qint32:
        return tensor.dequantize()
    # Float32 would merge neighbouring codes.
    codes = tensor.int_repr().double()
    if tensor.qscheme() is torch.per_tensor_affine:
        return (codes - tensor.q_zero_point()) * tensor.q_scale()
    axis = tensor.q_per_channel_axis()
    centred = codes.movedim(axis, -1) - tensor.q_per_channel_zero_points()
    return (centred * tensor.q_per_channel_scales()).movedim(-1, axis)


def _concatenated(parts: Sequence[torch.Tensor]) -> tuple[torch.Tensor, Locator]:
    shapes = [part.shape for part in parts]
    starts = [0, *itertools.accumulate(map(math.prod, shapes))]

    def locate(flat: int) -> tuple[int, ...]:
        number = bisect.bisect_right(starts, flat) - 1
        return (number, *unravel(flat - starts[number], shapes[number]))

    return torch.cat([part.reshape(-1) for part in parts] or [torch.empty(0)]), locate


def _sparse_entries(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The row-major positions of the stored elements, rising, and their values."""
    entries = (tensor if tensor.is_sparse else tensor.to_sparse()).coalesce()
    indices, values = entries.indices(), entries.values()
    steps = [math.prod(tensor.shape[dim + 1 :]) for dim in range(len(indices))]
    starts = (indices * indices.new_tensor(steps)[:, None]).sum(0)
    within = torch.arange(math.prod(values.shape[1:]), device=starts.device)
    return (starts[:, None] + within).reshape(-1), values.reshape(-1)


def _sparse_locator(positions: torch.Tensor, shape: Sequence[int]) -> Locator:
    return lambda flat: unravel(int(positions[flat]), shape)
