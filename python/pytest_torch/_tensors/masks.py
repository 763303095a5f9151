"""The ``mask=`` option: which tensors it applies to, and how many elements it selects there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pytest_torch._core.paths import brief
from pytest_torch._kernels.chunks import chunk_indices
from pytest_torch._tensors import values
from pytest_torch._tensors.arrays import is_numeric


class Mask:
    def __init__(self, mask: Any) -> None:
        if not isinstance(mask, torch.Tensor):
            if not is_numeric(array := np.asarray(mask)):
                raise ValueError(f"mask must be a tensor or an array, got {brief.repr(mask)}")
            mask = values.as_tensor(array)
        mask = values.dense_rows(values.readable(mask, "mask"))
        if mask.is_floating_point() or mask.is_complex():
            # An additive attention mask has 0 where a selecting one has 1.
            raise ValueError(f"mask must be boolean or integer, got {mask.dtype}; try mask != 0")
        self._source = mask.bool()
        self._on_device: dict[torch.device, torch.Tensor] = {mask.device: self._source}
        self._used = False
        if not self._source.any():
            raise ValueError("mask selects no element, so nothing would be compared")

    def over(self, shape: Sequence[Any], device: torch.device) -> torch.Tensor | None:
        """The mask expanded to ``shape``, or None if it does not broadcast to it."""
        own = self._source.shape
        trailing = zip(reversed(own), reversed(shape), strict=False)
        if len(own) > len(shape) or None in shape or any(m not in (1, n) for m, n in trailing):
            return None
        self._used = True
        if device not in self._on_device:
            self._on_device[device] = self._source.to(device)
        return self._on_device[device].expand(tuple(shape))

    def selected_among(self, elements: int) -> int:
        """In a tensor of that many elements that the mask applies to."""
        pieces = chunk_indices(self._source.shape, 2**20)
        selected = sum(int(self._source[index].count_nonzero()) for index, _ in pieces)
        return selected * (elements // math.prod(self._source.shape))

    def require_used(self) -> None:
        if not self._used:
            raise ValueError(
                f"mask of shape {tuple(self._source.shape)} broadcasts to no compared tensor. "
                "Dims line up from the right: for (batch, length, width) use mask[..., None]"
            )
