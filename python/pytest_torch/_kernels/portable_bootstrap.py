"""The draws of the bootstrap kernel, in NumPy. ``core/bootstrap.h`` defines them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

_LOW, _HALF = np.uint64(2**32 - 1), np.uint64(32)
_BLOCKS = 2**14


def resampled_sums(values: torch.Tensor, draws: torch.Tensor, seed: int) -> torch.Tensor:
    table, sizes, resamples = values.numpy(), draws.numpy(), len(draws)
    count, blocks, sums = len(table), -(-int(sizes.max()) // 4), np.zeros(resamples, np.int64)
    for start in range(0, resamples * blocks, _BLOCKS):
        flat = np.arange(start, min(start + _BLOCKS, resamples * blocks), dtype=np.uint64)
        resample, block = np.divmod(flat, np.uint64(blocks))
        wanted = 4 * block.astype(np.int64) + np.arange(4)[:, None] < sizes[resample]
        attempt = 0
        while wanted.any():
            counter = block, resample, np.full_like(block, attempt), np.zeros_like(block)
            scaled = _philox(*counter, key=seed) * np.uint64(count)
            taken = wanted & ((scaled & _LOW) >= 2**32 % count)
            drawn = table[(scaled >> _HALF).astype(np.int64)]
            np.add.at(sums, resample.astype(np.int64), (drawn * taken).sum(0))
            again = (wanted := wanted & ~taken).any(0)
            block, resample, wanted = block[again], resample[again], wanted[:, again]
            attempt += 1
    return torch.from_numpy(sums)


def _philox(a: Any, b: Any, c: Any, d: Any, key: int) -> Any:
    for step in range(10):
        low = np.uint64((key + step * 0x9E3779B9) % 2**32)
        high = np.uint64(((key >> 32) + step * 0xBB67AE85) % 2**32)
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (
            second >> _HALF ^ b ^ low,
            second & _LOW,
            first >> _HALF ^ d ^ high,
            first & _LOW,
        )
    return np.stack([a, b, c, d])
