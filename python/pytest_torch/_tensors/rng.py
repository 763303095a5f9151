"""Seeding, and the exact draws behind ``make_tensor``, which stored goldens depend on."""

from __future__ import annotations

import contextlib
import random
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch


def seed_everything(seed: int) -> None:
    """Seed Python, NumPy and torch on every device."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def rng_state() -> dict[str, Any]:
    """Of Python, NumPy, and torch on the CPU and on each kind of GPU that is in use."""
    state = {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
    }
    for name in ("cuda", "xpu"):
        if (runtime := getattr(torch, name, None)) and runtime.is_initialized():
            state[name] = runtime.get_rng_state_all()
    return state


def set_rng_state(state: dict[str, Any]) -> None:
    """The states of GPUs that this machine lacks are left out."""
    random.setstate(state["python"])
    torch.set_rng_state(state["torch"])
    if "numpy" in state:
        np.random.set_state(state["numpy"])
    for name in state.keys() & {"cuda", "xpu"}:
        if runtime := getattr(torch, name, None):
            runtime.set_rng_state_all(state[name][: runtime.device_count()])


@contextlib.contextmanager
def rng_kept() -> Iterator[dict[str, Any]]:
    state = rng_state()
    try:
        yield state
    finally:
        set_rng_state(state)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the block, and then puts the caller's random state back."""
    with rng_kept() as state:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        # Seeding a GPU that is not yet in use would be queued, and outlive the block.
        for name in state.keys() & {"cuda", "xpu"}:
            getattr(torch, name).manual_seed_all(seed)
        yield


def draw(
    generator: torch.Generator,
    shape: Sequence[int],
    dtype: torch.dtype,
    kind: str | None,
    low: float | None,
    high: float | None,
) -> torch.Tensor:
    """Draws on the CPU in the widest dtype, so that every device and dtype gets the same values."""
    kind = kind or ("normal" if dtype.is_floating_point or dtype.is_complex else "randint")
    if kind == "normal":
        if low is not None or high is not None:
            warnings.warn("low and high bound only kind='uniform' and 'randint'", stacklevel=3)
        drawn = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
    elif kind == "uniform":
        low, high = _bounds(low, high, -1, 1)
        unit = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
        drawn = low + (high - low) * unit
    elif kind == "randint":
        low, high = map(int, _bounds(low, high, 0, 2 if dtype is torch.bool else 100))
        if low == high:
            raise ValueError(f"there is no integer in [{low}, {high}): high is excluded")
        drawn = torch.randint(low, high, shape, generator=generator, device="cpu")
    else:
        raise ValueError(f"kind must be 'normal', 'uniform' or 'randint', got {kind!r}")
    return drawn.to(dtype)


def _bounds(
    low: float | None, high: float | None, default_low: float, default_high: float
) -> tuple[float, float]:
    low, high = default_low if low is None else low, default_high if high is None else high
    if not low <= high:
        raise ValueError(f"low must not exceed high, got low={low} and high={high}")
    return low, high
