"""Every dtype, alone and against another."""

import pytest
import torch

from pytest_torch import assert_tensors_close
from support.failures import differ
from support.tensors import (
    COMPLEX,
    EXACT,
    FLOAT8,
    FLOATS,
    INF,
    INTS,
    NAN,
    dtype_named,
    ramp,
    tensor,
)


@pytest.mark.parametrize("name", FLOATS + FLOAT8 + COMPLEX + INTS)
def test_dtype_equal_passes_and_different_fails(name):
    assert_tensors_close(tensor([1, 2, 4], name), tensor([1, 2, 4], name))
    differ(tensor([1, 2, 4], name), tensor([1, 2, 8], name))


def test_bool():
    assert_tensors_close(tensor([True, False], "bool"), tensor([True, False], "bool"))
    differ(tensor([True, False], "bool"), tensor([True, True], "bool"))


def test_bool_with_tolerance():
    assert_tensors_close(tensor([True], "bool"), tensor([False], "bool"), rtol=0, atol=1)
    differ(tensor([True], "bool"), tensor([False], "bool"), rtol=0, atol=0.5)


@pytest.mark.parametrize(
    "name, inside, outside",
    [
        ("float64", 1e-7, 3e-7),
        ("float32", 1e-5, 1.3e-5),
        ("float16", 2**-10, 2**-9),
        ("bfloat16", 2**-6, 2**-5),
        ("complex128", 1e-7, 3e-7),
        ("complex64", 1e-5, 1.3e-5),
        ("complex32", 2**-10, 2**-9),
    ],
)
def test_default_tolerance(name, inside, outside):
    assert_tensors_close(tensor([1 + inside], name), tensor([1], name))
    differ(tensor([1 + outside], name), tensor([1], name))


@pytest.mark.parametrize("name", ["float16", "bfloat16", *FLOAT8])
def test_every_bit_pattern_is_decoded_exactly(name):
    raw = (
        torch.arange(256).to(torch.uint8)
        if name in FLOAT8
        else torch.arange(-32768, 32768).to(torch.int16)
    )
    narrow = raw.view(dtype_named(name))
    assert_tensors_close(narrow, narrow.double(), check_dtype=False, **EXACT)


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_neighbours_differ_by_default(name):
    one = tensor([1.0], name)
    differ((one.view(torch.uint8) + 1).view(dtype_named(name)), one)


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_accepts_a_tolerance(name):
    assert_tensors_close(tensor([2.0], name), tensor([1.0], name), rtol=0, atol=1.0)


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_nan(name):
    assert_tensors_close(tensor([NAN, 1], name), tensor([NAN, 1], name))
    differ(tensor([NAN, 1], name), tensor([1, 1], name))


def test_packed_float4():
    def packed(*raw):
        return tensor(list(raw), "uint8").view(dtype_named("float4_e2m1fn_x2"))

    assert_tensors_close(packed(0x12, 0x34), packed(0x12, 0x34))
    differ(packed(0x12, 0x34), packed(0x12, 0x35))


@pytest.mark.parametrize("name", ["qint8", "quint8", "qint32"])
def test_quantized(name):
    def q(values):
        return torch.quantize_per_tensor(tensor(values), 0.5, 0, dtype_named(name))

    assert_tensors_close(q([1, 2]), q([1, 2]))
    differ(q([1, 2]), q([1, 3]))


def test_quantized_same_codes_other_scale():
    differ(
        torch.quantize_per_tensor(tensor([1, 2]), 0.5, 0, torch.qint8),
        torch.quantize_per_tensor(tensor([2, 4]), 1.0, 0, torch.qint8),
    )


def test_quantized_per_channel():
    def q(x):
        return torch.quantize_per_channel(
            x, tensor([0.5, 1.0]), tensor([0, 0], "int64"), 0, torch.qint8
        )

    assert_tensors_close(q(ramp(2, 2)), q(ramp(2, 2)))
    differ(q(ramp(2, 2)), q(ramp(2, 2) + 1))


def test_dtype_mismatch_fails_by_default():
    differ(tensor([1], "float32"), tensor([1], "float64"))


@pytest.mark.parametrize("low", ["float16", "bfloat16"])
def test_mixed_low_precision_actual(low):
    assert_tensors_close(tensor([1 / 3], low), tensor([1 / 3]), check_dtype=False)


@pytest.mark.parametrize(
    "low, high", [("float16", "float32"), ("bfloat16", "float32"), ("float32", "float64")]
)
def test_policy_mixed_dtypes_use_the_looser_default_in_either_order(low, high):
    x = tensor([1000 / 3], low)
    assert_tensors_close(
        x.to(dtype_named(high)) * (1 + torch.finfo(dtype_named(low)).eps), x, check_dtype=False
    )


def test_mixed_expected_is_not_narrowed():
    differ(tensor([1.0]), tensor([1 + 2**-40], "float64"), check_dtype=False, **EXACT)


def test_mixed_int_vs_fraction():
    differ(tensor([1], "int64"), tensor([1.5]), check_dtype=False)


def test_mixed_int64_vs_float64_above_2_53():
    differ(tensor([2**53 + 1], "int64"), tensor([2.0**53], "float64"), check_dtype=False, **EXACT)


def test_mixed_int32_vs_float32_above_2_24():
    differ(tensor([2**24 + 1], "int32"), tensor([2.0**24]), check_dtype=False, **EXACT)


def test_mixed_int_vs_float16_is_not_narrowed():
    differ(tensor([100_000], "int64"), tensor([INF], "float16"), check_dtype=False)


def test_mixed_uint64_max_vs_minus_one():
    differ(tensor([2**64 - 1], "uint64"), tensor([-1], "int64"), check_dtype=False)


def test_mixed_uint8_vs_int8():
    differ(tensor([255], "uint8"), tensor([-1], "int8"), check_dtype=False)


def test_mixed_bool_vs_int():
    assert_tensors_close(tensor([True], "bool"), tensor([1], "int64"), check_dtype=False)
    differ(tensor([True], "bool"), tensor([2], "int64"), check_dtype=False)


def test_mixed_real_vs_complex():
    assert_tensors_close(tensor([1]), tensor([1], "complex64"), check_dtype=False)
    differ(tensor([1]), tensor([1 + 1j], "complex64"), check_dtype=False)


def test_mixed_float8_kinds():
    assert_tensors_close(
        tensor([1, 2], "float8_e4m3fn"), tensor([1, 2], "float8_e5m2"), check_dtype=False
    )
