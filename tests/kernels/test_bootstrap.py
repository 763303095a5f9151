"""Every back end draws the resamples that their definition gives."""

import functools

import pytest
import torch

from pytest_torch._kernels import bootstrap
from pytest_torch._kernels.bootstrap import resampled_means

SEED = 2**40 + 7


def philox(counter, key):
    (a, b, c, d), (high, low) = counter, divmod(key, 2**32)
    for _ in range(10):
        (h0, l0), (h1, l1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = h1 ^ b ^ low, l1, h0 ^ d ^ high, l0
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return a, b, c, d


@functools.cache
def indices(count, resample):
    """Their sum, and how many words were drawn again."""
    words = functools.lru_cache(4)(lambda *counter: philox(counter, SEED))
    total = redrawn = 0
    for draw in range(count):
        attempt = 0
        while (
            scaled := words(draw // 4, resample, attempt, 0)[draw % 4] * count
        ) % 2**32 < 2**32 % count:
            attempt += 1
        total, redrawn = total + (scaled >> 32), redrawn + attempt
    return total, redrawn


def test_the_definition_is_philox():
    """Known answers of Random123."""
    assert philox((0, 0, 0, 0), 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox([2**32 - 1] * 4, 2**64 - 1) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)


@pytest.mark.parametrize("count", [1, 2, 7, 512, 1027, 200_003])
def test_draws(module_device, count, monkeypatch):
    monkeypatch.setattr(bootstrap, "PART_SIZE", 2**18)  # Large enough for biased words to occur.
    means = resampled_means(torch.arange(count).double(), 3, SEED, module_device)
    assert means.tolist() == [indices(count, resample)[0] / count for resample in range(3)]
    assert count < 200_000 or any(indices(count, resample)[1] for resample in range(3))


@pytest.mark.parametrize("value", [0.0, -3e-200, 1.5e300])
def test_threads_and_scale_change_nothing(module_device, set_threads, value):
    values = torch.linspace(0.5, 1, 999, dtype=torch.float64) * value
    set_threads(1)
    alone = resampled_means(values, 50, 0, module_device)
    set_threads(3)
    assert torch.equal(resampled_means(values, 50, 0, module_device), alone)
    assert float(alone.mean()) == pytest.approx(0.75 * value, rel=0.01, abs=0)


def test_parts_keep_the_spread_of_the_whole(module_device, monkeypatch):
    """Sorted values, whose spread is mostly between the parts."""
    monkeypatch.setattr(bootstrap, "PART_SIZE", 600)
    values = torch.arange(1500).double()
    means = resampled_means(values, 600, SEED, module_device)
    error = float(values.std()) / 1500**0.5
    assert float(means.mean()) == pytest.approx(749.5, abs=3 * error / 600**0.5)
    assert float(means.std()) == pytest.approx(error, rel=0.1)
    monkeypatch.setattr(bootstrap, "native_backend", lambda device: None)
    assert torch.equal(resampled_means(values, 600, SEED, module_device), means)
