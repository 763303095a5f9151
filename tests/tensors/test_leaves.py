"""NumPy arrays and Python values as leaves."""

import numpy as np
import pytest

from pytest_torch import assert_outputs_close, assert_tensors_close
from support.failures import differ, trees_differ
from support.tensors import EXACT, INF, NAN, ramp, tensor


def test_numpy_arguments_to_assert_tensors_close():
    assert_tensors_close(np.arange(3.0), np.arange(3.0))
    differ(np.arange(3.0), np.arange(3.0) + 1)


def test_numpy_leaf_equal():
    assert_outputs_close({"a": np.arange(3.0)}, {"a": np.arange(3.0)})


def test_numpy_leaf_different():
    trees_differ({"a": np.arange(3.0)}, {"a": np.arange(3.0) + 1})


def test_numpy_leaf_within_tolerance():
    assert_outputs_close([np.array([1.0])], [np.array([1.0 + 1e-9])])


def test_numpy_leaf_shape_mismatch():
    trees_differ([np.ones((1, 1))], [np.ones(1)])


def test_numpy_leaf_dtype_mismatch():
    trees_differ([np.ones(1, "float32")], [np.ones(1, "int64")])


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f8"),
        lambda x: np.broadcast_to(x, (2, 3)),
        lambda x: x.astype(str),
        lambda x: x[:0],
    ],
    ids=["negative_stride", "big_endian", "read_only", "strings", "empty"],
)
def test_awkward_numpy_leaf(make):
    assert_outputs_close([make(np.arange(3.0))], [make(np.arange(3.0))])


def test_numpy_float32_scalar_gets_a_tolerance():
    assert_outputs_close([np.float32(1.0)], [np.float32(1.0000001)])


def test_numpy_float32_nan_scalar():
    assert_outputs_close([np.float32(NAN)], [np.float32(NAN)])


def test_policy_tensor_vs_numpy_leaf_is_a_type_mismatch():
    trees_differ([ramp(3)], [ramp(3).numpy()])


def test_python_float_uses_float32_defaults():
    assert_outputs_close([1.0], [1.0 + 5e-6])
    trees_differ([1.0], [1.001])


def test_python_float_rtol_scales_with_expected_only():
    trees_differ([2.0], [1.0], rtol=0.5, atol=0)


def test_python_float_tolerances_add_up():
    assert_outputs_close([1.5], [1.0], rtol=0.25, atol=0.25)


def test_python_nan_and_inf():
    assert_outputs_close([NAN, INF], [NAN, INF])
    trees_differ([NAN], [NAN], equal_nan=False)
    trees_differ([INF], [-INF])


def test_python_ints_are_exact():
    trees_differ([2**70 + 1], [2**70])


def test_python_int_vs_float_above_2_53():
    trees_differ([2**53 + 1], [2.0**53], **EXACT)


def test_python_int_too_big_for_a_float():
    trees_differ([10**400], [1.0])


def test_python_complex_gets_a_tolerance():
    assert_outputs_close([1 + 1j], [1 + 1e-9 + 1j])


def test_none_strings_and_bytes():
    assert_outputs_close([None, "a", b"b"], [None, "a", b"b"])
    trees_differ([None], [0])
    trees_differ(["ab"], ["ac"])


def test_tensor_vs_none_or_number():
    trees_differ([tensor(1.0)], [None])
    trees_differ([tensor(1.0)], [1.0])


def test_duration_is_not_a_number():
    trees_differ([np.timedelta64(1, "s")], [1.0])
