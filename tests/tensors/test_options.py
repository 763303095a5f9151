"""max_mismatch_fraction, max_ulps and mask."""

import numpy as np
import pytest
import torch

from pytest_torch import assert_outputs_close, assert_tensors_close, diff_tensors
from support.failures import differ, trees_differ
from support.tensors import FLOATS, INF, NAN, dtype_named, nested, ramp, tensor


def with_failures(count, value=1.0):
    actual = torch.zeros(100)
    actual[:count] = value
    return actual


def steps_up(start, steps):
    for _ in range(steps):
        start = torch.nextafter(start, torch.full_like(start, INF))
    return start


@pytest.mark.parametrize("count", [1, 7, 29, 57])
def test_fraction_is_inclusive(count):
    assert_tensors_close(with_failures(count), torch.zeros(100), max_mismatch_fraction=count / 100)
    message = differ(with_failures(count + 1), torch.zeros(100), max_mismatch_fraction=count / 100)
    assert f"{count + 1}/100 elements" in message and "max_mismatch_fraction" in message


@pytest.mark.parametrize("value", [NAN, INF])
def test_fraction_never_excuses_nan_or_inf(value):
    differ(with_failures(1, value), torch.zeros(100), max_mismatch_fraction=0.5)


def test_fraction_holds_for_each_tensor():
    actual, expected = [torch.zeros(10_000), torch.ones(2)], [torch.zeros(10_000), torch.zeros(2)]
    assert "output[1]" in trees_differ(actual, expected, max_mismatch_fraction=0.01)


def test_excused_tensors_do_not_use_up_the_details():
    actual = [with_failures(1)] * 12 + [with_failures(50)]
    message = trees_differ(actual, [torch.zeros(100)] * 13, max_mismatch_fraction=0.1)
    assert "1 problem(s)" in message and "output[12]: 50/100" in message


def test_fraction_is_of_the_masked_elements():
    mask = torch.arange(100) < 10
    differ(with_failures(2), torch.zeros(100), mask=mask, max_mismatch_fraction=0.1)


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("start", [1.0, 0.999, -1.0, 0.0, 300.0])
def test_ulps_are_steps_of_the_dtype(name, start):
    expected = tensor([start], name)
    assert_tensors_close(steps_up(expected, 3), expected, max_ulps=3)
    assert_tensors_close(expected, steps_up(expected, 3), max_ulps=3)
    assert "4 ULPs apart" in differ(steps_up(expected, 4), expected, max_ulps=3)


def test_zero_ulps_is_exact_and_a_tolerance_adds_to_it():
    actual, expected = steps_up(tensor([1.0]), 1), tensor([1.0])
    differ(actual, expected, max_ulps=0)
    assert_tensors_close(actual, expected, max_ulps=0, atol=1e-6)


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_ulps_of_mixed_dtypes_are_those_of_the_coarser(name):
    exact = torch.randn(1000, generator=torch.Generator().manual_seed(0))
    rounded = exact.to(dtype_named(name))
    assert_tensors_close(rounded, exact, max_ulps=1, check_dtype=False)
    differ(steps_up(rounded, 2), exact, max_ulps=1, check_dtype=False)


def test_ulps_excuse_neither_integers_nor_infinity():
    differ(tensor([1], "int32"), tensor([2], "int32"), max_ulps=5)
    differ(tensor([torch.finfo().max]), tensor([INF]), max_ulps=5)


def test_mask_broadcasts_and_hides_anything():
    expected, padding = ramp(2, 3, 4), torch.tensor([[1, 1, 0], [1, 0, 0]])
    actual = expected.masked_fill(padding[..., None] == 0, NAN)
    for mask in (padding[..., None], padding[..., None].bool(), padding[..., None].numpy()):
        assert_tensors_close(actual, expected, mask=mask)
    actual[1, 0, 3] += 1
    message = differ(actual, expected, mask=padding[..., None])
    assert "1/12 elements" in message and "(1, 0, 3)" in message


def test_mask_in_a_tree_leaves_other_tensors_compared_in_full():
    mask = torch.tensor([True, False, True])
    expected = {"tokens": ramp(3), "pooled": ramp(2)}
    assert_outputs_close({"tokens": tensor([0, 9, 2]), "pooled": ramp(2)}, expected, mask=mask)
    trees_differ({"tokens": ramp(3), "pooled": tensor([0, 9])}, expected, mask=mask)


def test_mask_over_sparse_and_numpy_values():
    mask = np.array([True, False, True])
    for convert in (torch.Tensor.to_sparse, torch.Tensor.numpy):
        assert_tensors_close(convert(tensor([0, 9, 2])), convert(ramp(3)), mask=mask)
        assert "1/2" in differ(convert(tensor([5, 9, 2])), convert(ramp(3)), mask=mask)


def test_mask_on_a_mismatched_shape_reports_the_shape():
    assert "Shape mismatch" in differ(ramp(3), ramp(4), mask=torch.ones(3, dtype=torch.bool))


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"mask": torch.zeros(3, dtype=torch.bool)}, "selects no element"),
        ({"mask": torch.ones(2, dtype=torch.bool)}, "broadcasts to no"),
        ({"mask": torch.ones(2, 3, dtype=torch.bool)}, "broadcasts to no"),
        ({"mask": torch.ones(3)}, "boolean or integer"),
        ({"mask": "all"}, "mask must be"),
        ({"max_mismatch_fraction": 1}, "under 1"),
        ({"max_mismatch_fraction": NAN}, "non-negative"),
        ({"max_ulps": -1}, "non-negative integer"),
        ({"max_ulps": 1.5}, "non-negative integer"),
        ({"rtol": "1e-3"}, "rtol must be"),
    ],
    ids=str,
)
def test_bad_or_vacuous_option(options, cause):
    with pytest.raises(ValueError, match=cause):
        diff_tensors(ramp(3), ramp(3), **options)


def test_mask_cannot_apply_to_ragged_rows():
    rows = nested([[1, 2], [3]], "jagged")
    with pytest.raises(ValueError, match="broadcasts to no"):
        assert_tensors_close(rows, rows, mask=torch.ones(2, 2, dtype=torch.bool))
