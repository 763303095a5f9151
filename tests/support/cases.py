"""Seeded comparisons with known answers.

A case scatters a small pool of awkward pairs over a tensor. The oracle judges only the pool, so a
case can be large enough for several tiles and threads.
"""

import dataclasses
import functools
import math
import random

import numpy as np
import torch

from pytest_torch._core.exact import Rule
from pytest_torch._kernels.findings import Pair
from support import oracle
from support.tensors import COMPLEX, FLOAT8, FLOATS, INTS

DTYPES = [name for name in [*FLOATS, *FLOAT8, *COMPLEX, *INTS, "bool"] if hasattr(torch, name)]

_COMMON = ["float32", "bfloat16", "float16"]
# Vector widths, packs, blocks, GPU tiles and CPU tiles.
_EDGES = [1, 4, 8, 16, 32, 64, 256, 1024, 2048, 4096, 8192, 16384, 65536, 131072]
_TOLERANCES = [0.0, 0.0, 1e-7, 1.3e-6, 1e-5, 1e-3, 1.6e-2, 0.1, 0.25, 1.0, 3.0]
_ODD_TOLERANCES = [5e-324, 1e-42, 2.0**53, 1e39, 1e308, math.inf]
_LAYOUTS = ["dense", "dense", "dense", "permuted", "permuted", "gaps", "padded", "offset"]
_RAW = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


@dataclasses.dataclass
class Case:
    seed: int
    rule: Rule
    pools: tuple  # Of actual and of expected.
    picks: np.ndarray  # For each element, its place in the pools.
    mask: np.ndarray | None
    values: list  # The pool's pairs as Python numbers.
    verdicts: np.ndarray

    def pair(self, device):
        rng = random.Random(self.seed)
        layouts = [rng.choice(_LAYOUTS) for _ in range(3)]
        if rng.random() < 0.3:
            layouts[1] = layouts[0]
        picks = torch.from_numpy(self.picks)
        actual, expected = (
            lay_out(pool.view(_RAW[pool.element_size()])[picks], layout, rng, device).view(
                pool.dtype
            )
            for pool, layout in zip(self.pools, layouts, strict=False)
        )
        mask = None
        if self.mask is not None:
            mask = lay_out(torch.from_numpy(self.mask), layouts[2], rng, device).expand(picks.shape)
        return Pair(actual, expected, mask, self.rule)

    def indices_of(self, verdict):
        found = (self.verdicts == verdict)[self.picks]
        return np.flatnonzero(found if self.mask is None else found & self.mask)

    def __str__(self):
        dtypes = [pool.dtype for pool in self.pools]
        return f"seed {self.seed}: {dtypes}, {self.picks.shape}, {self.rule}"


def lay_out(tensor, layout, rng, device):
    """The same values with other strides. The memory between them is filled with ones."""
    shape, order = list(tensor.shape), list(range(tensor.ndim))
    if layout == "permuted":
        rng.shuffle(order)
    step = rng.choice([2, 3]) if layout == "gaps" else 1
    offset = rng.choice([1, 2, 3]) if layout == "offset" else 0
    strides = [0] * tensor.ndim
    for dim in reversed(order):
        strides[dim] = step
        step *= shape[dim] + (rng.choice([1, 16]) if layout == "padded" and dim == order[-1] else 0)
    memory = torch.full((offset + step,), -1, device=device).to(tensor.dtype)
    return memory.as_strided(shape, strides, offset).copy_(tensor)


def random_shape(rng):
    edge = max(rng.choice(_EDGES) + rng.choice([-1, 0, 0, 1, 5]), 1)
    shape = [edge]
    while rng.random() < 0.6 and len(shape) < 5:
        size = rng.choice([1, 2, 3, 7, 16, 33, 64, 130, 272])
        if size * math.prod(shape) < 300_000:
            shape.insert(rng.randrange(len(shape) + 1), size)
    return tuple(shape)


@functools.cache
def make_case(seed):
    rng, draws = random.Random(seed), np.random.default_rng(seed)
    first = rng.choice(_COMMON) if seed % 2 else DTYPES[seed // 2 % len(DTYPES)]
    names = first, rng.choice([first, first, first, rng.choice(_COMMON), rng.choice(DTYPES)])
    rtol, atol = (rng.choice(_TOLERANCES if rng.random() < 0.9 else _ODD_TOLERANCES) for _ in "ra")
    rule = Rule(rtol, atol, rng.choice([0, 0, 0, 0, 1, 3]), rng.random() < 0.8)

    expected = _pool(names[1], [_any_number(rng, names[1]) for _ in range(60)])
    actual = _pool(names[0], [_near(e, rule, rng, names[0]) for e in expected.tolist()])
    values = list(zip(actual.tolist(), expected.tolist(), strict=True))
    verdicts = np.array([oracle.verdict(a, e, rule, names) for a, e in values])

    shape = random_shape(rng)
    picks = _scatter(verdicts, values, math.prod(shape), rng, draws).reshape(shape)
    mask = None
    if rng.random() < 0.2:
        mask = draws.random([rng.choice([1, size, size]) for size in shape]) < rng.choice(
            [0.5, 0.99]
        )
    return Case(seed, rule, (actual, expected), picks, mask, values, verdicts)


def _scatter(verdicts, values, count, rng, draws):
    """Each density takes another route through the kernels."""
    everything = np.arange(len(verdicts))
    close, beyond = (np.flatnonzero(verdicts == name) for name in ("close", "beyond"))
    equal = np.flatnonzero([a == e and abs(a) < math.inf for a, e in values])
    style = rng.choice(["clean", "stray", "stray", "burst", "failing", "rising", "anything"])
    common = beyond if style in ("failing", "rising") else rng.choice([close, equal])
    picks = draws.choice(common if len(common) and style != "anything" else everything, count)
    if style == "stray":
        places = [0, count - 1, *draws.integers(count, size=12)]
        picks[rng.sample(places, rng.randint(1, 12))] = draws.choice(everything)
    if style == "burst":
        start = rng.randrange(count)
        burst = picks[start : start + rng.choice([20, 3000])]
        burst[:] = draws.choice(everything, len(burst))
    if style == "rising" and len(beyond):
        ranked = sorted(beyond, key=lambda i: oracle.error(*values[i]))
        picks = np.array(ranked)[np.arange(count) * len(ranked) // count]
    return picks


def _any_number(rng, name):
    if name in COMPLEX:
        part = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}[name]
        return complex(_any_number(rng, part), rng.choice([0, _any_number(rng, part)]))
    if name == "bool":
        return rng.random() < 0.5
    if name in INTS:
        info = torch.iinfo(getattr(torch, name))
        wide = [info.min, info.max, rng.randint(info.min, info.max), 2**53 + rng.randint(-2, 2)]
        return rng.choice([0, rng.randint(-100, 100), rng.randint(-100, 100), *wide])
    info = torch.finfo(getattr(torch, name))
    if rng.random() < 0.75:
        return rng.choice([rng.gauss(0, 1), rng.gauss(0, 100), rng.randint(-4, 4)])
    tiny = info.smallest_normal * rng.choice([1, 0.5, info.eps, 3 * info.eps])
    return rng.choice([1, -1]) * rng.choice([0.0, tiny, tiny, info.max, math.inf, math.nan])


def _near(expected, rule, rng, name):
    """Mostly on the bound or a rounding away from it, where a sloppy screen goes wrong."""
    chance = rng.random()
    if chance < 0.15:
        return _any_number(rng, name)
    if chance < 0.3:
        return expected
    size = max(abs(expected.real), abs(expected.imag))
    bound = rule.atol + rule.rtol * (abs(expected) if size < 1e300 else size)
    if rule.max_ulps and name not in [*INTS, "bool"] and chance < 0.6:
        bound = size * torch.finfo(getattr(torch, name)).eps * rule.max_ulps * rng.uniform(0.4, 1.4)
    step = (bound or rng.choice([1, size * 1e-7])) * rng.choice([1, -1])
    step *= rng.choice([1, 1, 1, 1 + 1e-7, 1 - 1e-7, 1 + 2e-16, 0.5, 0.99, 1.01, 2, 50])
    if name in COMPLEX:
        return expected + step * rng.choice([1, 1j, 0.6 + 0.8j])
    if isinstance(expected, int) and math.isfinite(step):
        return expected + (round(step) if name in INTS else step)
    return expected + step


def _pool(name, numbers):
    dtype = getattr(torch, name)
    if name in COMPLEX:
        return torch.tensor([complex(x) for x in numbers], dtype=torch.complex128).to(dtype)
    numbers = [x.real for x in numbers]
    if name in INTS:
        info = torch.iinfo(dtype)
        whole = [int(x) if math.isfinite(x) else 0 for x in numbers]
        return torch.from_numpy(np.array([min(max(x, info.min), info.max) for x in whole], name))
    return torch.tensor([float(x) for x in numbers], dtype=torch.float64).to(dtype)
