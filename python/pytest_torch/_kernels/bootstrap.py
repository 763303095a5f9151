"""The means of bootstrap resamples, the same for a seed on every back end."""

from __future__ import annotations

import math

import torch

from pytest_torch._kernels import portable_bootstrap
from pytest_torch._kernels.backends import native_backend

MOST_DRAWS = 2**31 - 1


def resampled_means(
    values: torch.Tensor, resamples: int, seed: int, device: torch.device
) -> torch.Tensor:
    """Of finite float64 values on the CPU, resampled on ``device``.

    They are summed as integers, which is exact in any order: as multiples of the smallest power of
    two with which no sum overflows.
    """
    largest = max(-float(values.min()), float(values.max()))
    shift = min(62 - len(values).bit_length() - math.frexp(largest)[1], 1000)
    integers = torch.empty(len(values), dtype=torch.int64, device="cpu")
    for part, source in zip(integers.split(2**16), values.split(2**16), strict=True):
        part.copy_((source * 2.0**shift).round_())
    if backend := native_backend(device):
        sums = backend.bootstrap(integers.to(device), resamples, seed % 2**64).cpu()
    else:
        sums = portable_bootstrap.resampled_sums(integers, resamples, seed % 2**64)
    return sums.double() / len(values) * 2.0**-shift
