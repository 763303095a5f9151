"""The comparison in torch ops, for devices and elements that the native kernels do not serve.

Like them it screens in floating point, here always float64, and decides the doubtful exactly.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import torch

from pytest_torch._core import exact
from pytest_torch._kernels.chunks import pair_chunks
from pytest_torch._kernels.findings import NO_INDEX, WORST_COUNT, Findings, Pair
from pytest_torch._kernels.memory import dtype_name

_MARGIN = 2.0**-48
_TINY = math.ulp(0.0)


def chunk_elements(device: torch.device) -> int:
    """A chunk has a dozen float64 temporaries: few enough for a cache, or to be worth a launch."""
    return 2**15 if device.type == "cpu" else 2**20


def compare(pair: Pair, device: torch.device) -> Findings | None:
    """Works on ``device``, which must have float64."""
    total = None
    for chunk, offset in pair_chunks(pair, chunk_elements(device), device):
        if found := _compare_chunk(chunk):
            total = found.after(total, offset)
    return total


class _Numbers(NamedTuple):
    """``value + rest`` is each element exactly; ``rest`` is the low half of a 64-bit integer."""

    value: torch.Tensor
    rest: torch.Tensor | float


def _numbers(tensor: torch.Tensor, dtype: torch.dtype) -> _Numbers:
    if dtype_name(tensor.dtype) not in ("int64", "uint64"):
        return _Numbers(tensor.to(dtype), 0.0)
    bits = tensor.view(torch.int64)
    sign = torch.where(bits < 0, -1, 1) if tensor.dtype.is_signed else 1
    size = bits * sign
    high, low = (size >> 32) & 0xFFFFFFFF, size & 0xFFFFFFFF
    return _Numbers((high * sign).to(dtype) * 2.0**32, (low * sign).to(dtype))


def _error_and_scale(
    a: _Numbers, e: _Numbers, unit: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    if unit is not None:
        a, e = (_Numbers(x.value * unit, x.rest * unit) for x in (a, e))
    return _modulus((a.value - e.value) + (a.rest - e.rest)), _modulus(e.value + e.rest)


def _modulus(x: torch.Tensor) -> torch.Tensor:
    """Torch 2.0's complex ``abs`` squares the parts, which can overflow or vanish."""
    return torch.hypot(x.real, x.imag) if x.is_complex() else x.abs()


def _compare_chunk(pair: Pair) -> Findings | None:
    actual, expected, mask, rule = pair
    if expected is None:
        expected = torch.zeros_like(actual, dtype=torch.bool)
    complex_pair = actual.is_complex() or expected.is_complex()
    a, e = (
        _numbers(t, torch.complex128 if complex_pair else torch.float64) for t in (actual, expected)
    )
    error, scale = _error_and_scale(a, e)

    # Outside this range a modulus overflows, or rounds by more than the margin.
    trusted = (error < math.inf) & (scale < math.inf)
    if complex_pair:
        trusted &= (error > 2.0**-1020) & ((scale == 0) | (scale > 2.0**-1020))
    low = scale * (min(rule.rtol, 1e300) * (1 - _MARGIN)) + rule.atol * (1 - _MARGIN)
    failing = ~((error == 0) | (trusted & (error < low)))
    if mask is not None:
        failing &= mask
    if not failing.any():
        return None

    a_nan, e_nan = a.value.isnan(), e.value.isnan()
    nans = failing & (a_nan ^ e_nan if rule.equal_nan else a_nan | e_nan)
    failing &= ~(a_nan | e_nan)
    infinite = a.value.isinf() | e.value.isinf()
    infs = failing & infinite & (a.value != e.value)
    failing &= ~infinite

    high = scale * (rule.rtol * (1 + _MARGIN)) + rule.atol * (1 + _MARGIN)
    certain = trusted & (error > high)
    grid = exact.coarser_grid(dtype_name(actual.dtype), dtype_name(expected.dtype))
    if rule.max_ulps and grid:
        within, outside = _screen_ulps(a, e, error, rule.max_ulps, grid)
        failing &= ~within
        certain &= outside
    doubtful = (failing & ~certain).nonzero().flatten()
    if len(doubtful):
        # Errors right on the bound repeat, as in integer tensors compared with atol=1.
        is_close = functools.cache(functools.partial(exact.is_close, rule=rule, grid=grid))
        values, references = actual.tolist(), expected.tolist()
        verdicts = [not is_close(values[i], references[i]) for i in doubtful.tolist()]
        failing[doubtful] = torch.tensor(verdicts, device=failing.device)

    counts = torch.stack([failing.sum(), nans.sum(), infs.sum()]).tolist()
    if not any(counts):
        return None
    found = Findings(*counts, _first(nans), _first(infs), NO_INDEX, -1, 0, 0, 0, [])  # type: ignore[call-arg]
    if not found.beyond:
        return found
    indices = failing.nonzero().flatten()
    # The kernels rank a pair that float32 can hold by its float32 errors.
    narrow = all(t.element_size() <= 2 or t.dtype == torch.float32 for t in (actual, expected))
    keys = error[indices].float() if narrow else error[indices]
    relative, atol_needed, rtol_needed = _excess(a, e, error, scale, rule, indices)
    return found._replace(
        lowest=int(indices[0]),
        highest=int(indices[-1]),
        max_relative=relative,
        atol_needed=atol_needed * (1 + _MARGIN) + _TINY,
        rtol_needed=rtol_needed * (1 + _MARGIN) + _TINY,
        worst=_worst(keys, indices),
    )


def _screen_ulps(
    a: _Numbers, e: _Numbers, error: torch.Tensor, max_ulps: int, grid: exact.FloatGrid
) -> tuple[torch.Tensor, torch.Tensor]:
    """The elements that are surely within ``max_ulps``, and those that are surely not."""

    def allowance(size: torch.Tensor) -> torch.Tensor:
        binade = (size.view(torch.int64) & (0x7FF << 52)).view(torch.float64)
        smallest_normal = 2.0 ** (grid.min_exponent + grid.fraction_bits)
        return binade.clamp_min(smallest_normal) * (max_ulps * 2.0**-grid.fraction_bits)

    x, y = a.value + a.rest, e.value + e.rest
    # Each part of a complex number has its own allowance, and a modulus may round up a binade.
    slack = 4 if x.is_complex() else 1 + _MARGIN
    outside = (error > allowance(torch.maximum(_modulus(x), _modulus(y))) * slack) & (
        error < math.inf
    )
    if x.is_complex() or torch.is_tensor(a.rest) or torch.is_tensor(e.rest) or max_ulps > 2**52:
        return torch.zeros_like(outside), outside
    bound = allowance(torch.minimum(x.abs(), y.abs()) * ((x > 0) == (y > 0)))
    unrounded = (x - (x - y) == y) & (y + (x - y) == x)
    return (error < bound) | ((error == bound) & unrounded), outside


def _excess(
    a: _Numbers,
    e: _Numbers,
    error: torch.Tensor,
    scale: torch.Tensor,
    rule: exact.Rule,
    indices: torch.Tensor,
) -> list[float]:
    """The largest relative error, and the atol and the rtol that these elements need."""
    overflowed = (error == math.inf) | (scale == math.inf)
    unit = torch.ones_like(error).masked_fill_(overflowed, 0.25)
    if overflowed[indices].any():
        error, scale = _error_and_scale(a, e, unit)
    error, scale, unit = error[indices], scale[indices], unit[indices]
    rtol, atol = min(rule.rtol, 1e300) * (1 - _MARGIN), rule.atol * (1 - _MARGIN)
    figures = [error / scale, (error - rtol * scale) / unit, (error - atol * unit) / scale]
    return torch.stack([figure.max() for figure in figures]).tolist()


def _worst(keys: torch.Tensor, indices: torch.Tensor) -> list[tuple[float, int]]:
    count = min(WORST_COUNT, len(keys))
    floor = keys.topk(count).values[-1]
    # `topk` breaks ties as it likes; the lowest indices must win.
    chosen = torch.cat([(keys > floor).nonzero(), (keys == floor).nonzero()])[:count, 0]
    return list(zip(keys[chosen].tolist(), indices[chosen].tolist(), strict=True))


def _first(flags: torch.Tensor) -> int:
    return int(flags.nonzero()[0]) if flags.any() else NO_INDEX
