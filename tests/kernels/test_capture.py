"""Every back end's capture: its copy, and its statistics against NumPy's."""

import math

import numpy as np
import pytest
import torch

from pytest_torch._core.exact import Rule
from pytest_torch._kernels.meter import Measures, Meter
from support.tensors import INF, NAN

RULE = Rule(rtol=0.125, atol=0.25, max_ulps=0, equal_nan=True)
FLOATS = [torch.float32, torch.bfloat16, torch.float16]
PAIRS = [(a, e) for a in FLOATS for e in FLOATS]
PAIRS += [(torch.float64, torch.float32), (torch.int64, torch.int8), (torch.bool, torch.bool)]


def reference(actual, expected):
    a, e = (t.cpu().double().numpy() for t in (actual, expected))
    error = abs(a - e)
    with np.errstate(all="ignore"):
        relative = np.where(error == 0, 0, error / abs(e))
    beyond = (error > RULE.atol + RULE.rtol * abs(e)).sum()
    return beyond, *((x**2).sum() for x in (a, e, error)), error.max(), relative.max(), 0, 0


def test_over_dtypes_sizes_and_alignments(module_device):
    torch.manual_seed(0)
    meter, cases = Meter(), []
    for dtypes in PAIRS:
        for size, offset in [(1, 0), (7, 0), (513, 1), (4104, 0), (70_003, 0)]:
            drawn = 3 * torch.randn(2, size + offset)
            a, e = (t.to(d).to(module_device)[offset:] for t, d in zip(drawn, dtypes, strict=True))
            copy = torch.zeros(size + 1, dtype=a.dtype, device=module_device)
            cases.append((a, e, copy, meter.add(a, e, RULE, copy[:size]), meter.add(a)))
    for a, e, copy, paired, alone in cases:
        assert torch.equal(copy[:-1], a) and not copy[-1]
        assert meter[paired] == pytest.approx(reference(a, e), rel=1e-12)
        assert meter[alone] == pytest.approx(Measures(actual_squares=reference(a, e)[1]), rel=1e-12)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_nan_and_inf_stay_out_of_the_sums(module_device, dtype):
    a, e = torch.ones(2, 3000, dtype=dtype, device=module_device)
    a[1000:1003] = e[1000:1003] = torch.tensor([NAN, INF, -INF])
    meter = Meter()
    assert meter[meter.add(a, e)] == Measures(0, 2997, 2997, 0, 0, 0, nans=1, infs=2)
    assert meter[meter.add(a)] == Measures(0, 2997, nans=1, infs=2)
    e[1001], e[2999] = -INF, NAN
    assert meter[meter.add(a, e)] == Measures(2, 2996, 2996, 0, INF, INF, nans=1, infs=2)


def test_views_complex_numbers_and_more_than_a_page(module_device):
    z = torch.tensor([[3 + 4j, 1j], [0, 2]], device=module_device)
    meter, copy = Meter(), torch.empty_like(z)
    numbers = [meter.add(z.real[0] + n) for n in range(300)]
    assert meter[meter.add(z.mH, z.T, copy=copy)].distance == pytest.approx(math.hypot(8, 2))
    assert torch.equal(copy, z.mH) and meter[meter.add(z[:0])] == Measures()
    assert [meter[n].actual_squares for n in numbers] == [(n + 3) ** 2 + n**2 for n in range(300)]
