"""Each pattern is named where it was planted, and nowhere else."""

import pytest
import torch

from pytest_torch import diff_tensors
from support.failures import differ
from support.tensors import NAN

SHAPES = [(6, 6), (3, 40, 40), (2, 4, 300, 300)]
DTYPES = [torch.float32, torch.bfloat16]


def draw(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def patterns(actual, expected, **options):
    diff = diff_tensors(actual, expected, **options)
    assert not diff.ok
    return {pattern.kind: pattern.value for pattern in diff.patterns}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_whole_tensor_patterns(shape, dtype):
    expected = draw(*shape).to(dtype)
    last = len(shape) - 1
    assert patterns(expected.mT, expected) == {"transposed": (last - 1, last)}
    for factor in (0.125, 1.25, -1, 0):
        assert patterns(expected * factor, expected) == {"scaled": pytest.approx(factor, rel=0.01)}
    assert patterns(expected - 0.5, expected) == {"shifted": pytest.approx(-0.5, rel=0.01)}


def test_pattern_on_top_of_noise():
    expected = draw(200, 200)
    actual = expected * 8 + draw(200, 200, seed=1) * 1e-3
    assert patterns(actual, expected) == {"scaled": pytest.approx(8, rel=1e-3)}


def test_integers_and_complex_numbers():
    ids = torch.arange(50)
    assert patterns(ids + 1, ids) == {"shifted": 1}
    z = torch.complex(draw(50), draw(50, seed=1))
    assert patterns(z * 1j, z) == {"scaled": pytest.approx(1j)}


def test_masked_logits_do_not_hide_a_shift():
    expected = draw(30, 30).masked_fill(torch.ones(30, 30).triu(1).bool(), -torch.inf)
    assert patterns(expected + 2, expected) == {"shifted": pytest.approx(2)}


def test_transposed_shape():
    expected = draw(30, 50)
    message = differ(expected.t(), expected)
    assert "Shape mismatch: (50, 30) != (30, 50)" in message and "transpose(0, 1)" in message
    assert patterns(expected.reshape(50, 30), expected) == {}


def test_reshape_in_place_of_a_transpose():
    x = draw(2, 4, 10, 8)
    right, wrong = x.transpose(1, 2), x.reshape(2, 10, 4, 8)
    assert "expected.transpose(1, 2).reshape(2, 10, 4, 8)" in differ(wrong, right)
    assert "expected.reshape(2, 4, 10, 8).transpose(1, 2)" in differ(right, wrong)


@pytest.mark.parametrize("shape", [(8, 12), (4, 3, 50), (4, 16, 200, 200)], ids=str)
def test_confined_along_each_dim(shape):
    expected = draw(*shape)
    for dim in range(len(shape)):
        actual = expected.clone()
        actual.select(dim, 2).add_(draw(*shape, seed=1).select(dim, 2).abs() + 1)
        index = tuple(2 if d == dim else None for d in range(len(shape)))
        assert patterns(actual, expected) == {"confined": index}

        actual[(1,) * len(shape)] += 0.01  # Too mild to be among the worst.
        assert patterns(actual, expected) == {}


def test_confined_on_two_dims_and_scaled_there():
    expected = draw(4, 9, 64)
    actual = expected.clone()
    actual[3, 5] *= 2
    assert patterns(actual, expected) == {"confined": (3, 5, None), "scaled": pytest.approx(2)}
    assert "every failure is in [3, 5, :]" in differ(actual, expected)


def test_row_of_nan():
    actual = draw(8, 16)
    actual[5] = NAN
    assert "confined to row 5" in differ(actual, draw(8, 16))


def test_pattern_within_a_mask():
    expected, mask = draw(40, 40), torch.arange(40) < 20
    actual = torch.where(mask, expected * 3, 0)
    assert patterns(actual, expected, mask=mask) == {"scaled": pytest.approx(3)}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_no_pattern_in_noise_or_scattered_failures(shape, dtype):
    for seed in range(5):
        expected, noise = draw(2, *shape, seed=seed).to(dtype)
        assert patterns(noise, expected) == {}
        assert patterns(expected + noise / 10, expected) == {}
        assert patterns(expected + noise / 10, expected, rtol=0, atol=0.12) == {}
        scattered = expected.clone()
        scattered.view(-1)[[0, 7, -1]] *= 2
        assert patterns(scattered, expected) == {}


def test_a_sampled_pattern_says_so():
    assert "sampled" in differ(draw(100, 100) * 2, draw(100, 100))
    assert "sampled" not in differ(draw(10, 10) * 2, draw(10, 10))
