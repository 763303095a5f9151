"""Every back end's agreement statistics, against sums in NumPy's long double."""

import math
import random

import numpy as np
import pytest
import torch

from pytest_torch import compare_outputs
from pytest_torch._kernels import dispatch
from support.cases import lay_out, random_shape
from support.tensors import INF, NAN

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
RARE_DTYPES = [
    torch.int8,
    torch.int64,
    torch.complex64,
    getattr(torch, "float8_e4m3fn", torch.uint8),
]


def reference(actual, expected):
    wide = np.clongdouble if actual.is_complex() or expected.is_complex() else np.longdouble
    a, e = (
        t.to(torch.complex128 if t.is_complex() else torch.float64).numpy().astype(wide)
        for t in (actual, expected)
    )
    errors = abs(a - e)
    norms = np.sqrt((abs(a) ** 2).sum(-1)), np.sqrt((abs(e) ** 2).sum(-1))
    with np.errstate(invalid="ignore"):
        cosines = (a * e.conj()).real.sum(-1) / norms[0] / norms[1]
    cosines = np.where(norms[0] * norms[1] == 0, norms[0] == norms[1], cosines)
    peaks = [(abs(x) if wide is np.clongdouble else x).argmax(-1) for x in (a, e)]
    sums = errors.max(), errors.sum(), np.sqrt((errors**2).sum()), np.sqrt((abs(e) ** 2).sum())
    return [*map(float, (*sums, cosines.sum())), int((peaks[0] == peaks[1]).sum())]


def placed(tensor, rng, device):
    layout = rng.choice(["dense", "dense", "permuted", "gaps", "padded", "offset"])
    raw = tensor.view(torch.int8) if tensor.element_size() == 1 else tensor
    return lay_out(raw, layout, rng, device).view(tensor.dtype)


def test_over_dtypes_strides_and_ties(device):
    for seed in range(80):
        rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
        shape, first = random_shape(rng), rng.choice(DTYPES * 2 + RARE_DTYPES)
        expected = torch.randn(shape, generator=generator) * 3
        actual = expected + torch.randn(shape, generator=generator) * rng.choice([0, 0.01, 1])
        if seed % 3 == 0:  # Equal peaks, and rows of zeros.
            actual, expected = actual.clamp(0, 2).round(), expected.clamp(0, 2).round()
        actual, expected = actual.to(first), expected.to(rng.choice([first, first, *DTYPES]))
        sums = dispatch.agreement(placed(actual, rng, device), placed(expected, rng, device))
        assert list(sums) == pytest.approx(reference(actual, expected), rel=1e-11, abs=1e-11), seed


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_float64_whose_squares_leave_the_range(device, scale):
    expected = torch.tensor([[3.0, 4.0], [0.0, 1.0]], dtype=torch.float64, device=device) * scale
    metrics = compare_outputs(expected, expected.flip(-1))
    assert metrics.cosine_similarity == pytest.approx((24 / 25 + 0) / 2)
    assert metrics.relative_l2_error == pytest.approx(2 / math.sqrt(26))


@pytest.mark.parametrize("width", [3, 70, 20_000])
def test_masked_logits_agree_and_nan_does_not(device, width):
    expected = torch.linspace(-1, 1, 2 * width, device=device).reshape(2, width)
    expected[:, 1] = -INF
    actual = expected.clone()
    metrics = compare_outputs(expected, actual)
    assert (metrics.max_abs_error, metrics.top1_agreement) == (0, 1)
    assert metrics.cosine_similarity == pytest.approx(1)

    actual[1, 1] = 0
    assert compare_outputs(expected, actual).max_abs_error == INF
    actual[1, 1] = NAN
    metrics = compare_outputs(expected, actual)
    assert math.isnan(metrics.max_abs_error) and math.isnan(metrics.cosine_similarity)
    assert metrics.top1_agreement == 0.5


def test_threads_do_not_change_the_sums(set_threads):
    actual, expected = torch.randn(2, 37, 50_001, generator=torch.Generator().manual_seed(0))
    results = set()
    for threads in (1, 2, 5):
        set_threads(threads)
        results.add(dispatch.agreement(actual, expected))
    assert len(results) == 1
