"""NumPy arrays as tensors, on the same memory wherever torch can describe it."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import torch


def is_numeric(array: np.ndarray[Any, Any]) -> bool:
    """Whether torch has its dtype. That includes bfloat16 and the float8 kinds of ml_dtypes."""
    return isinstance(getattr(torch, array.dtype.name, None), torch.dtype)


def to_tensor(array: np.ndarray[Any, Any]) -> torch.Tensor:
    array, size = np.asarray(array), array.itemsize
    dtype = getattr(torch, array.dtype.name)
    if not array.dtype.isnative or any(stride < 0 or stride % size for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.dtype.kind != "c":
        array = array.view(f"i{size}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array).view(dtype)
