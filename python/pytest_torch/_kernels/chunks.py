"""Reads any strided tensor in bounded pieces, through torch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt
import torch

from pytest_torch._kernels.findings import Pair

CPU = torch.device("cpu")

Index = tuple[int | slice, ...]

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_INDEXABLE = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool)


def chunk_indices(shape: Sequence[int], limit: int) -> Iterator[tuple[Index, int]]:
    """Cuts a shape into row-major runs of at most ``limit`` elements: (index, flat offset)."""
    whole, inner = len(shape), 1
    while whole and inner * shape[whole - 1] <= limit:
        whole -= 1
        inner *= shape[whole]
    if not whole:
        yield (), 0
        return
    size, step = shape[whole - 1], limit // inner
    for number, outer in enumerate(itertools.product(*map(range, shape[: whole - 1]))):
        for start in range(0, size, step):
            yield (*outer, slice(start, start + step)), (number * size + start) * inner


def row_chunks(tensor: torch.Tensor, limit: int) -> Iterator[tuple[Index, int]]:
    """Whole rows of the last dim, at least one at a time: (index, number of the first row)."""
    return chunk_indices(tensor.shape[:-1], max(limit // tensor.shape[-1], 1))


def materialize(tensor: torch.Tensor, index: Index, device: torch.device) -> torch.Tensor:
    """``tensor[index]`` copied into a plain, contiguous tensor on ``device``."""
    piece = tensor.detach()[index] if index else tensor.detach()
    if torch._is_functional_tensor(piece):
        torch._sync(piece)  # type: ignore[attr-defined, no-untyped-call]
        return materialize(torch._from_functional_tensor(piece), (), device)
    plain = torch.empty(piece.shape, dtype=piece.dtype, device=device)
    plain.copy_(piece)
    return plain


def pair_chunks(pair: Pair, limit: int, device: torch.device) -> Iterator[tuple[Pair, int]]:
    """Flat, plain pieces of a pair on ``device``, each with its offset."""
    for index, offset in chunk_indices(pair.actual.shape, limit):
        actual, expected, mask = (
            None if tensor is None else materialize(tensor, index, device).reshape(-1)
            for tensor in pair[:3]
        )
        assert actual is not None
        yield Pair(actual, expected, mask, pair.rule), offset


def take(tensor: torch.Tensor, flat: npt.NDArray[np.int64]) -> torch.Tensor:
    """The elements at these row-major indices, as a plain tensor on the CPU."""
    source = tensor.detach()
    # Indexing a lazily conjugated or negated view would first copy all of it.
    if source.is_conj():
        return take(source.conj(), flat).conj_physical()
    if source.is_neg():
        return -take(torch._neg_view(source), flat)
    # Torch cannot index float8 and the wider unsigned types everywhere.
    if source.dtype not in _INDEXABLE and not source.is_complex():
        source = source.view(_SIGNED[source.element_size()])
    if source.is_contiguous():
        picked = source.view(-1).index_select(0, torch.from_numpy(flat).to(source.device))
    else:
        source = source.squeeze()
        coordinates = torch.from_numpy(np.stack(np.unravel_index(flat, source.shape)))
        picked = source[coordinates.to(source.device).unbind()]
    return materialize(picked, (), CPU).view(tensor.dtype)


def unravel(flat: int, shape: Sequence[int]) -> tuple[int, ...]:
    index = []
    for size in reversed(shape):
        flat, position = divmod(flat, size)
        index.append(position)
    return tuple(reversed(index))
