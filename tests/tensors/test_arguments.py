"""Tolerances and operands as arguments."""

import numpy as np
import pytest
import torch

from pytest_torch import assert_outputs_close, assert_tensors_close
from support.failures import differ
from support.tensors import NAN, tensor


@pytest.mark.parametrize(
    "options",
    [
        {"rtol": NAN, "atol": 0},
        {"rtol": 0, "atol": NAN},
        {"rtol": -1.0, "atol": 0},
        {"rtol": 0, "atol": -1.0},
    ],
    ids=["nan_rtol", "nan_atol", "negative_rtol", "negative_atol"],
)
def test_invalid_tolerance_is_a_value_error(options):
    with pytest.raises(ValueError):
        assert_tensors_close(tensor([1.0]), tensor([1000.0]), **options)


def test_nan_tolerance_on_integers():
    with pytest.raises(ValueError):
        assert_tensors_close(tensor([1], "int64"), tensor([1000], "int64"), rtol=0, atol=NAN)


def test_nan_tolerance_in_a_tree():
    with pytest.raises(ValueError):
        assert_outputs_close({"a": tensor([1.0])}, {"a": tensor([1000.0])}, rtol=0, atol=NAN)


def test_one_tolerance_given_keeps_the_other_default():
    assert_tensors_close(tensor([5e-6]), tensor([0.0]), rtol=0)
    assert_tensors_close(tensor([1e6 + 1]), tensor([1e6]), atol=0)


def test_one_tolerance_given_on_integers_leaves_the_other_zero():
    assert_tensors_close(tensor([11], "int64"), tensor([10], "int64"), atol=1)
    differ(tensor([10**9 + 2], "int64"), tensor([10**9], "int64"), atol=1)


def test_numpy_and_tensor_scalars_as_tolerances():
    assert_tensors_close(tensor([1.0]), tensor([1.25]), rtol=np.float32(0), atol=torch.tensor(0.5))


def test_non_tensor_argument_is_a_clear_error():
    with pytest.raises((TypeError, AssertionError)):
        assert_tensors_close(None, tensor([1.0]))
