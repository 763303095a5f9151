"""The rule holds in exact arithmetic, at the ends of every range."""

import random
from fractions import Fraction

import pytest
import torch

from pytest_torch import assert_tensors_close
from support.failures import differ
from support.tensors import COMPLEX, EXACT, FLOATS, INF, INT64_MIN, INTS, NAN, dtype_named, tensor


@pytest.mark.parametrize("name", INTS)
def test_int_min_vs_max_exact(name):
    info = torch.iinfo(dtype_named(name))
    differ(tensor([info.min], name), tensor([info.max], name))


@pytest.mark.parametrize("name", INTS)
def test_int_min_vs_max_with_tolerance(name):
    info = torch.iinfo(dtype_named(name))
    differ(tensor([info.min], name), tensor([info.max], name), rtol=0, atol=1)


def test_int64_min_vs_zero_with_tolerance():
    differ(tensor([INT64_MIN], "int64"), tensor([0], "int64"), rtol=0, atol=1)


def test_int64_min_vs_zero_with_zero_tolerance():
    differ(tensor([INT64_MIN], "int64"), tensor([0], "int64"), **EXACT)


def test_int64_min_equals_itself_with_rtol():
    assert_tensors_close(
        tensor([INT64_MIN], "int64"), tensor([INT64_MIN], "int64"), rtol=1e-3, atol=0
    )


def test_int64_neighbours_above_2_53():
    differ(tensor([2**53 + 1], "int64"), tensor([2**53], "int64"))


@pytest.mark.parametrize("name, base", [("int32", 2**30), ("int64", 2**53), ("int64", 2**62)])
def test_large_ints_keep_precision_with_tolerance(name, base):
    assert_tensors_close(tensor([base + 1], name), tensor([base], name), rtol=0, atol=1)
    differ(tensor([base + 2], name), tensor([base], name), rtol=0, atol=1)


def test_int_difference_just_above_a_huge_atol():
    differ(tensor([2**53 + 1], "int64"), tensor([0], "int64"), rtol=0, atol=float(2**53))


def test_uint8_difference_does_not_wrap():
    assert_tensors_close(tensor([0], "uint8"), tensor([1], "uint8"), rtol=0, atol=1)


def test_uint64_rtol_uses_the_unsigned_magnitude():
    assert_tensors_close(
        tensor([2**64 - 1001], "uint64"), tensor([2**64 - 1], "uint64"), rtol=1e-6, atol=0
    )


@pytest.mark.parametrize("name", FLOATS)
def test_max_vs_minus_max(name):
    top = torch.finfo(dtype_named(name)).max
    differ(tensor([top], name), tensor([-top], name))


@pytest.mark.parametrize("name", FLOATS)
def test_overflowing_difference_outside_overflowing_bound(name):
    top = torch.finfo(dtype_named(name)).max
    differ(tensor([top], name), tensor([-top], name), rtol=1.5, atol=0)


@pytest.mark.parametrize("name", FLOATS)
def test_overflowing_difference_inside_bound(name):
    top = torch.finfo(dtype_named(name)).max
    assert_tensors_close(tensor([top], name), tensor([-top], name), rtol=2.5, atol=0)


@pytest.mark.parametrize(
    "name, tiny", [("bfloat16", 2**-9), ("float16", 2**-12), ("float32", 2**-25)]
)
def test_difference_is_not_rounded_to_the_input_dtype(name, tiny):
    differ(tensor([1.0], name), tensor([-tiny], name), rtol=0, atol=1.0)


def test_atol_is_not_rounded_to_the_input_dtype():
    differ(tensor([1.0], "bfloat16"), tensor([0.0], "bfloat16"), rtol=0, atol=0.999)


@pytest.mark.parametrize("name", FLOATS)
def test_denormal(name):
    info = torch.finfo(dtype_named(name))
    smallest = tensor([info.smallest_normal * info.eps], name)
    assert_tensors_close(smallest, tensor([0], name))
    differ(smallest, tensor([0], name), **EXACT)


@pytest.mark.parametrize("name", FLOATS)
def test_negative_zero_equals_zero(name):
    assert_tensors_close(tensor([-0.0], name), tensor([0.0], name), **EXACT)


@pytest.mark.parametrize("name", FLOATS)
def test_infinities(name):
    assert_tensors_close(tensor([INF, -INF], name), tensor([INF, -INF], name))
    differ(tensor([INF], name), tensor([-INF], name))
    differ(tensor([torch.finfo(dtype_named(name)).max], name), tensor([INF], name))


def test_infinite_atol_never_excuses_inf_or_nan():
    assert_tensors_close(tensor([1e30]), tensor([0]), rtol=0, atol=INF)
    differ(tensor([INF]), tensor([0]), rtol=0, atol=INF)
    differ(tensor([NAN]), tensor([0]), rtol=0, atol=INF)


def test_nan_in_the_same_place_is_equal_by_default():
    assert_tensors_close(tensor([NAN, 1]), tensor([NAN, 1]))


def test_nan_in_another_place():
    differ(tensor([NAN, 1]), tensor([1, NAN]))


def test_nan_does_not_hide_another_mismatch():
    differ(tensor([NAN, 1]), tensor([NAN, 2]))


def test_nan_vs_inf():
    differ(tensor([NAN]), tensor([INF]))


def test_equal_nan_false_even_for_the_same_object():
    x = tensor([NAN, 1])
    differ(x, x, equal_nan=False)


def test_nan_sign_and_payload_are_ignored():
    assert_tensors_close(
        tensor([0x7FC00001], "int32").view(torch.float32), tensor([-1], "int32").view(torch.float32)
    )


def test_bound_is_inclusive():
    assert_tensors_close(tensor([1.5]), tensor([1.0]), rtol=0.25, atol=0.25)
    differ(tensor([1.5 + 2**-23]), tensor([1.0]), rtol=0.25, atol=0.25)


def test_rtol_scales_with_expected_only():
    assert_tensors_close(tensor([1.0]), tensor([2.0]), rtol=0.5, atol=0)
    differ(tensor([2.0]), tensor([1.0]), rtol=0.5, atol=0)


@pytest.mark.parametrize("name", FLOATS)
def test_agrees_with_rational_arithmetic_near_the_bound(name):
    rng = random.Random(0)
    for _ in range(300):
        rtol, atol = rng.uniform(0, 0.1), rng.uniform(0, 0.1)
        e = tensor([rng.uniform(-4, 4)], name)
        a = tensor([e.item() + (atol + rtol * abs(e.item())) * rng.uniform(0.99, 1.01)], name)
        x, y = Fraction(a.item()), Fraction(e.item())
        if abs(x - y) <= Fraction(atol) + Fraction(rtol) * abs(y):
            assert_tensors_close(a, e, rtol=rtol, atol=atol)
        else:
            differ(a, e, rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", COMPLEX)
def test_imaginary_part_counts(name):
    differ(tensor([1 + 1j], name), tensor([1 - 1j], name))


def test_complex_error_is_a_modulus():
    differ(tensor([3 + 4j], "complex64"), tensor([0], "complex64"), rtol=0, atol=4.5)
    assert_tensors_close(
        tensor([3 + 4j], "complex64"), tensor([0], "complex64"), rtol=0, atol=5.001
    )


@pytest.mark.parametrize("name, big", [("complex64", 3e38), ("complex128", 1.5e308)])
def test_expected_modulus_overflows(name, big):
    differ(tensor([complex(big, 0)], name), tensor([complex(big, big)], name))


def test_tiny_complex_difference_does_not_underflow():
    differ(tensor([1e-200 + 1e-200j], "complex128"), tensor([0], "complex128"), **EXACT)


def test_complex_inf_with_other_imaginary_part():
    differ(tensor([complex(INF, 1)], "complex64"), tensor([complex(INF, 2)], "complex64"))


def test_complex_inf_nan_equals_itself():
    x = tensor([complex(INF, NAN)], "complex64")
    assert_tensors_close(x, x.clone())


def test_policy_complex_with_any_nan_part_is_nan():
    assert_tensors_close(
        tensor([complex(NAN, 1)], "complex64"), tensor([complex(2, NAN)], "complex64")
    )


def test_conj_view():
    z = tensor([1 + 2j, 3 - 4j], "complex64")
    assert_tensors_close(z.conj(), tensor([1 - 2j, 3 + 4j], "complex64"))
    differ(z.conj(), z)  # same memory, other values


@pytest.mark.parametrize("name", ["complex64", "complex128"])
def test_neg_view(name):
    z = tensor([1 + 2j, 3 - 4j], name)
    assert z.conj().imag.is_neg()
    assert_tensors_close(z.conj().imag, -z.imag)
    differ(z.conj().imag, z.imag)
