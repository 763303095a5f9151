"""Hypothesis strategies for shapes, tensors and padded batches.

The values come from one drawn seed, so a large tensor costs Hypothesis no more than a small one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from pytest_torch._checks.invariance import layouts
from pytest_torch._core import extras
from pytest_torch._core.arguments import at_least, one_of
from pytest_torch._tensors.batches import padding_mask

if TYPE_CHECKING:
    from hypothesis import strategies as st
else:
    st = extras.require("hypothesis.strategies", "pytest_torch.strategies")

__all__ = ["padded_batches", "shapes", "tensors"]

_SEEDS = st.integers(0, 2**32 - 1)
_EDGE_FILLS = ("zero", "constant", "bounds", "tiny")


def shapes(
    *, min_dims: int = 1, max_dims: int = 3, min_side: int = 1, max_side: int = 8
) -> st.SearchStrategy[tuple[int, ...]]:
    """Tuples of sizes."""
    at_least("max_dims", max_dims, at_least("min_dims", min_dims, 0))
    at_least("max_side", max_side, at_least("min_side", min_side, 0))
    sides = st.integers(min_side, max_side)
    return st.lists(sides, min_size=min_dims, max_size=max_dims).map(tuple)


def tensors(
    shape: int | Sequence[int] | st.SearchStrategy[Sequence[int]] | None = None,
    *,
    dtype: torch.dtype = torch.float32,
    low: float = -10.0,
    high: float = 10.0,
    device: torch.device | str = "cpu",
    edge_cases: bool = True,
    allow_nan: bool = False,
    allow_inf: bool = False,
    noncontiguous: bool = False,
) -> st.SearchStrategy[torch.Tensor]:
    """Tensors with values from ``low`` to ``high``, both included.

    Edge cases are fills of zero, a constant, the bounds or tiny values. ``allow_nan`` and
    ``allow_inf`` may plant one such value, and ``noncontiguous`` may change the layout.
    """
    inexact = dtype.is_floating_point or dtype.is_complex
    low, high = _representable(low, high, dtype)
    sizes = shapes() if shape is None else shape
    fills = ["random"] * 4 + list(_EDGE_FILLS if edge_cases else ())
    planted = [math.nan] * allow_nan + [math.inf, -math.inf] * allow_inf if inexact else []

    @st.composite
    def build(draw: st.DrawFn) -> torch.Tensor:
        size = draw(sizes) if isinstance(sizes, st.SearchStrategy) else sizes
        size = (size,) if isinstance(size, int) else tuple(size)
        generator = torch.Generator().manual_seed(draw(_SEEDS))
        fill = draw(st.sampled_from(fills))
        tensor = _filled(size, dtype, low, high, fill, generator)
        if dtype.is_complex:
            tensor = torch.complex(tensor, _filled(size, dtype, low, high, fill, generator))
        if planted and tensor.numel() and draw(st.booleans()):
            at = draw(st.integers(0, tensor.numel() - 1))
            tensor.view(-1)[at] = draw(st.sampled_from(planted))
        tensor = tensor.to(dtype).to(device)
        return layouts.noncontiguous(tensor) if noncontiguous and draw(st.booleans()) else tensor

    return build()


def padded_batches(
    *,
    vocab_size: int,
    batch_size: int | st.SearchStrategy[int] | None = None,
    max_len: int = 16,
    min_len: int = 1,
    pad_id: int = 0,
    side: str = "right",
    ids_key: str = "input_ids",
    mask_key: str = "attention_mask",
) -> st.SearchStrategy[dict[str, torch.Tensor]]:
    """Ids and a mask of ``max_len`` positions, whose rows are all short, all full, full in one, or
    mixed. No real token is ``pad_id``."""
    at_least("vocab_size", vocab_size, 2)
    at_least("max_len", max_len, at_least("min_len", min_len, 1))
    one_of("side", side, ("left", "right"))
    sizes = st.integers(1, 4) if batch_size is None else batch_size
    if not isinstance(sizes, st.SearchStrategy):
        sizes = st.just(at_least("batch_size", sizes, 1))

    @st.composite
    def build(draw: st.DrawFn) -> dict[str, torch.Tensor]:
        rows = draw(sizes)
        mixed = st.lists(st.integers(min_len, max_len), min_size=rows, max_size=rows)
        one_full = st.permutations([max_len] + [min_len] * (rows - 1))
        lengths = draw(mixed | st.just([min_len] * rows) | st.just([max_len] * rows) | one_full)
        real = padding_mask(torch.tensor(lengths), max_len, side)
        generator = torch.Generator().manual_seed(draw(_SEEDS))
        ids = torch.randint(vocab_size - 1, (rows, max_len), generator=generator)
        return {ids_key: (ids + (ids >= pad_id)).masked_fill(~real, pad_id), mask_key: real.long()}

    return build()


def _representable(low: float, high: float, dtype: torch.dtype) -> tuple[float, float]:
    """The bounds moved inwards to values of the dtype, so that no cast leaves the range."""
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError(f"low and high must be finite, got {low} and {high}; see allow_inf")
    if dtype.is_floating_point or dtype.is_complex:
        bounds = _at_least(low, dtype), -_at_least(-high, dtype)
    else:
        least, most = (
            (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        )
        bounds = max(math.ceil(low), least), min(math.floor(high), most, 2**63 - 2)
    if bounds[0] > bounds[1]:
        raise ValueError(f"{dtype} has no value from low={low} to high={high}")
    return bounds


def _at_least(value: float, dtype: torch.dtype) -> float:
    info = torch.finfo(dtype)
    if value > info.max:
        return math.inf
    value = max(value, info.min)
    spacing = info.eps * 2.0 ** (math.frexp(max(abs(value), info.tiny))[1] - 1)
    return float(math.ceil(value / spacing) * spacing)


def _filled(
    size: tuple[int, ...],
    dtype: torch.dtype,
    low: float,
    high: float,
    fill: str,
    generator: torch.Generator,
) -> torch.Tensor:
    """In float64 or int64."""
    if dtype.is_floating_point or dtype.is_complex:
        unit = torch.rand(size, generator=generator, dtype=torch.float64)
        drawn, tiny = low * (1 - unit) + high * unit, (2 * unit - 1) * torch.finfo(dtype).tiny
    else:
        drawn = torch.randint(int(low), int(high) + 1, size, generator=generator)
        tiny = drawn.sign()
    if fill == "bounds":
        drawn = drawn.new_tensor([low, high])[torch.randint(2, size, generator=generator)]
    elif fill == "constant" and drawn.numel():
        drawn = torch.full_like(drawn, drawn.view(-1)[0].item())
    elif fill in ("zero", "tiny"):
        drawn = tiny * (fill == "tiny")
    return drawn.clamp(low, high)
