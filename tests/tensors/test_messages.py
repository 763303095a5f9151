"""What a failure says."""

import re

import torch

from pytest_torch import assert_tensors_close
from support.failures import differ, trees_differ
from support.holders import Record
from support.tensors import INF, INT64_MAX, INT64_MIN, NAN, tensor


def test_message_has_count_index_and_tolerance():
    x = torch.zeros(2, 3)
    x[1, 2] = 5
    message = differ(x, torch.zeros(2, 3))
    assert "1/6" in message and "(1, 2)" in message and "rtol=1.3e-06" in message


def test_message_index_is_logical_for_a_transposed_tensor():
    x = torch.zeros(2, 3)
    x[0, 2] = 5
    assert "(2, 0)" in differ(x.t(), torch.zeros(3, 2))


def test_message_points_at_an_element_that_failed():
    assert "(1,)" in differ(tensor([1e6 + 1, 0.5]), tensor([1e6, 0.0]))


def test_message_locates_a_nan():
    assert "(2,)" in differ(tensor([0, 0, NAN]), tensor([0, 0, 0]))


def test_message_locates_an_inf():
    assert "(2,)" in differ(tensor([0, 0, INF]), tensor([0, 0, 0]))


def test_message_int64_error_does_not_wrap():
    assert str(2**64 - 1) in differ(tensor([INT64_MIN], "int64"), tensor([INT64_MAX], "int64"))


def test_message_uint64_is_unsigned():
    assert str(2**64 - 1) in differ(tensor([2**64 - 1], "uint64"), tensor([0], "uint64"))


def test_message_lists_every_bad_path():
    message = trees_differ(
        {"aux": [tensor(1)], "r": Record(tensor(1))}, {"aux": [tensor(2)], "r": Record(tensor(2))}
    )
    assert "output['aux'][0]" in message and "output['r'].x" in message


def test_uint8_error_does_not_wrap():
    actual, expected = tensor([40, 100], "uint8"), tensor([39, 107], "uint8")
    assert_tensors_close(actual, expected, rtol=0, atol=7)
    message = differ(actual, expected, rtol=0, atol=6)
    assert not re.search(r"\b249\b|2\.490*e", message)  # 100 - 107 modulo 256.


def test_reported_element_is_outside_the_tolerance():
    expected = torch.ones(400)
    expected[123] = 5000.0
    actual = expected.clone()
    actual[123] += 20.0  # The largest difference, but within 1%.
    actual[377] += 0.5  # The only violation.
    assert "377" in differ(actual, expected, rtol=1e-2, atol=0)
