"""Pictures of where two tensors differ."""

from __future__ import annotations

import io
import math
import os
import warnings
from pathlib import Path

import torch

from pytest_torch._core import extras
from pytest_torch._core.tolerances import non_negative
from pytest_torch._kernels.chunks import chunk_indices
from pytest_torch._storage import files
from pytest_torch._tensors import values

_SIDE = 256
_CHUNK = 2**18
_DECADES = 6


def save_mismatch_heatmap(
    actual: torch.Tensor,
    expected: torch.Tensor,
    path: str | os.PathLike[str],
    *,
    rtol: float,
    atol: float,
    title: str = "",
) -> Path | None:
    """Write a PNG of log10(error / allowance), max-pooled to 256 x 256, and return its path.

    Columns are the last dim, and rows all the others. Without matplotlib it warns and gives None.
    """
    sides = [values.readable(values.as_tensor(side), "") for side in (actual, expected)]
    if problem := values.shape_problem(*sides):
        raise ValueError(f"a heatmap needs two tensors of one shape. {problem}")
    if not sides[0].numel():
        raise ValueError("a heatmap needs at least one element")
    a, e, *_ = values.align(sides[0], sides[1], None)
    picture = pooled_excess(a, e, None, non_negative("rtol", rtol), non_negative("atol", atol))
    return draw(picture, tuple(a.shape), Path(path), title)


def pooled_excess(
    actual: torch.Tensor,
    expected: torch.Tensor,
    mask: torch.Tensor | None,
    rtol: float,
    atol: float,
    side: int = _SIDE,
) -> torch.Tensor:
    """The largest error over its allowance in each cell. It is read in chunks of bounded size."""
    actual, expected = torch.atleast_1d(actual.detach(), expected.detach())
    columns = actual.size(-1)
    rows = actual.numel() // columns
    height, width = min(rows, side), min(columns, side)
    cells = torch.zeros(height * width, dtype=torch.float64, device="cpu")
    wide = torch.complex128 if actual.is_complex() or expected.is_complex() else torch.float64
    for index, start in chunk_indices(actual.shape, _CHUNK):
        a, e = (t[index].cpu().to(wide).flatten() for t in (actual, expected))
        excess = ((a - e).abs() / (atol + rtol * e.abs())).nan_to_num(math.inf)
        excess[(a == e) | (a.isnan() & e.isnan())] = 0
        if mask is not None:
            excess[~torch.atleast_1d(mask)[index].cpu().flatten()] = 0
        flat = torch.arange(start, start + len(excess), device="cpu")
        cell = flat // columns * height // rows * width + flat % columns * width // columns
        cells.scatter_reduce_(0, cell, excess, "amax")
    return cells.view(height, width)


def draw(picture: torch.Tensor, shape: tuple[int, ...], path: Path, title: str) -> Path | None:
    try:
        figure = extras.require("matplotlib.figure", "a heatmap").Figure(layout="constrained")
    except ImportError as error:
        warnings.warn(str(error), stacklevel=3)
        return None
    axes, columns = figure.subplots(), shape[-1] if shape else 1
    levels = picture.log10().clamp(-_DECADES, _DECADES)
    reach = max(1.0, float(levels.max()))
    extent = (-0.5, columns - 0.5, math.prod(shape) / columns - 0.5, -0.5)
    style = {"cmap": "RdBu_r", "aspect": "auto", "interpolation": "nearest"}
    image = axes.imshow(levels.numpy(), vmin=-reach, vmax=reach, extent=extent, **style)
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="last dim", ylabel=f"other dims of {shape}")
    figure.colorbar(image, label="log10(error / allowance); red fails")
    figure.savefig(png := io.BytesIO(), format="png")
    with files.replacing(path) as temporary:
        temporary.write_bytes(png.getvalue())
    return path
