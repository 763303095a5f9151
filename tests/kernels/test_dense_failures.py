"""Large tensors of distinct values, where the kernels skip work that cannot change the result."""

import pytest
import torch

from pytest_torch import diff_tensors

SIZE = 600_001
FAULTS = {
    "noise": lambda x, noise: x + noise,
    "half within tolerance": lambda x, noise: x + noise / 50,
    "scaled": lambda x, noise: x * 2,
    "rising": lambda x, noise: x + torch.linspace(0, 9, SIZE),
    "falling": lambda x, noise: x + torch.linspace(9, 0, SIZE),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_every_figure_matches_float64(device, dtype):
    rtol, atol = 2.0**-6, 2.0**-9
    values, noise = torch.randn(2, SIZE, generator=torch.Generator().manual_seed(0))
    values += values.sign() / 64
    for name, fault in FAULTS.items():
        actual, expected = fault(values, noise).to(dtype), values.to(dtype)
        diff = diff_tensors(actual.to(device), expected.to(device), rtol=rtol, atol=atol)

        scale = expected.double().abs()
        error = (actual.double() - expected.double()).abs()
        error *= error > atol + rtol * scale
        worst = error.float().sort(descending=True, stable=True).indices[:8]
        assert diff.mismatched == error.count_nonzero(), name
        assert {element.index[0] for element in diff.worst} == set(worst.tolist()), name
        needed = error / scale, error - rtol * scale, (error - atol) / scale
        found = diff.max_rel_error, diff.passing_atol, diff.passing_rtol
        assert found == pytest.approx([float(x.max()) for x in needed], rel=2e-6), name
