"""The means of bootstrap resamples, the same for a seed on every back end."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch

from pytest_torch._kernels import portable_bootstrap
from pytest_torch._kernels.backends import native_backend

MOST_DRAWS = 2**31 - 1
PART_SIZE = 2**16

_KEY_STEP = 0x9E3779B97F4A7C15  # Odd and large, so that near seeds share no part's key.


def resampled_means(
    values: torch.Tensor, resamples: int, seed: int, device: torch.device
) -> torch.Tensor:
    """Of finite float64 values on the CPU, resampled on ``device``.

    They are summed as integers, which is exact in any order: as multiples of the smallest power of
    two with which no sum overflows.
    """
    largest = max(-float(values.min()), float(values.max()))
    shift = min(62 - len(values).bit_length() - math.frexp(largest)[1], 1000)
    backend, sums = native_backend(device), torch.zeros(resamples, dtype=torch.int64, device="cpu")
    for number, (part, draws) in enumerate(_shares(values, resamples, seed)):
        integers, key = (part * 2.0**shift).round_().long(), (seed + number * _KEY_STEP) % 2**64
        if backend:
            sums += backend.bootstrap(integers.to(device), draws.to(device), key).cpu()
        else:
            sums += portable_bootstrap.resampled_sums(integers, draws, key)
    return sums.double() / len(values) * 2.0**-shift


def _shares(
    values: torch.Tensor, resamples: int, seed: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Parts that fit in the cache, and how many of each resample's draws fall in each.

    Those counts are multinomial, so the draws are as uniform as over the whole. The generator is
    the one whose stream NumPy keeps the same in every version.
    """
    generator = np.random.RandomState(np.random.Philox(key=seed % 2**64))
    left = np.full(resamples, len(values), np.int64)
    for start in range(0, len(values), PART_SIZE):
        part = values[start : start + PART_SIZE]
        draws = generator.binomial(left, len(part) / (len(values) - start))
        left -= draws
        yield part, torch.from_numpy(draws)
