"""make_tensor's draws are fixed: stored goldens depend on them."""

from pathlib import Path

import pytest
import torch

from pytest_torch import assert_tensors_close


@pytest.mark.torch_seed(0)
def test_draws_match_a_golden_of_pytest_torch_1_1_1(make_tensor):
    stored = torch.load(
        Path(__file__).parent / "stored/__golden__/test_golden.pt", weights_only=True
    )["leaves"]
    x = make_tensor(2, 4).cpu()
    assert_tensors_close(x @ torch.arange(12.0).reshape(3, 4).sin().T, stored["output['logits']"])
    assert torch.equal(make_tensor(5, dtype=torch.long).cpu(), stored["output['ids']"])
    assert torch.equal(make_tensor(3, kind="uniform").cpu(), stored["output['aux'][0]"])


@pytest.mark.torch_dtypes("bfloat16", "float64")
def test_follows_the_tests_device_and_dtype(make_tensor, torch_dtype, torch_device, torch_seed):
    drawn = make_tensor((2, 30))
    generator = torch.Generator().manual_seed(torch_seed)
    expected = torch.randn(2, 30, generator=generator, dtype=torch.float64).to(torch_dtype)
    assert drawn.device.type == torch.device(torch_device).type
    assert torch.equal(drawn.cpu(), expected)


def test_ranges(make_tensor):
    assert make_tensor().shape == () and make_tensor().dtype is torch.float32
    assert make_tensor(99, dtype=torch.bool).unique().tolist() == [False, True]
    assert make_tensor(99, dtype=torch.int32, low=-1, high=2).unique().tolist() == [-1, 0, 1]
    uniform = make_tensor(999, kind="uniform", low=4, high=6)
    assert 4 <= uniform.min() < 4.1 and 5.9 < uniform.max() <= 6


def test_bounds_on_normal_draws_warn(make_tensor):
    with pytest.warns(UserWarning, match="kind='uniform'"):
        make_tensor(3, low=0)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "gauss"},
        {"kind": "uniform", "low": 2},
        {"kind": "randint", "high": 0},
        {"dtype": "f"},
    ],
    ids=str,
)
def test_misuse(make_tensor, options):
    with pytest.raises(ValueError):
        make_tensor(3, **options)
