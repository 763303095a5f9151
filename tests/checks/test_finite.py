"""assert_finite."""

import numpy as np
import pytest
import torch

from pytest_torch import assert_finite
from support.failures import not_finite
from support.holders import cache, cyclic, deep, holders
from support.tensors import (
    COMPLEX,
    FLOAT8,
    FLOATS,
    INF,
    INT64_MAX,
    NAN,
    SPARSE,
    Wrapper,
    dtype_named,
    nested,
    ramp,
    sparse,
    tensor,
)


@pytest.mark.parametrize("name", FLOATS + FLOAT8 + COMPLEX)
def test_finite_dtype(name):
    assert_finite(tensor([1, 2], name))
    not_finite(tensor([1, NAN], name))


@pytest.mark.parametrize("name", FLOATS)
def test_finite_extremes(name):
    assert_finite(tensor([torch.finfo(dtype_named(name)).max] * 4, name))  # their sum overflows
    not_finite(tensor([INF], name))
    not_finite(tensor([-INF], name))


def test_finite_imaginary_inf():
    not_finite(tensor([complex(0, INF)], "complex64"))


def test_finite_ignores_what_cannot_be_nan():
    assert_finite(
        [tensor([INT64_MAX], "int64"), tensor([True], "bool"), torch.empty(0), None, "nan", {}]
    )
    assert_finite(torch.quantize_per_tensor(tensor([1]), 0.5, 0, torch.qint8))


def test_finite_views():
    x = tensor([[1, NAN], [2, NAN]])
    assert_finite(x[:, 0])
    not_finite(x.t())
    not_finite(tensor(NAN).expand(3, 3))
    not_finite(tensor(NAN).requires_grad_())


@pytest.mark.parametrize("kind", SPARSE)
def test_finite_sparse(kind):
    assert_finite(sparse(torch.eye(2), kind))
    not_finite(sparse(tensor([[1, 0], [0, NAN]]), kind))


@pytest.mark.parametrize("layout", ["strided", "jagged"])
def test_finite_nested(layout):
    assert_finite(nested([[1, 2], [3]], layout))
    not_finite(nested([[1, 2], [NAN]], layout))


def test_finite_subclass_without_storage():
    assert_finite(Wrapper(ramp(3)))
    not_finite(Wrapper(tensor([1, NAN])))


def test_policy_finite_meta_is_refused_clearly():
    with pytest.raises((AssertionError, TypeError, ValueError), match="meta"):
        assert_finite(torch.ones(2, device="meta"))


def test_finite_numpy():
    not_finite({"a": np.array([1.0, NAN])})


def test_policy_finite_python_float():
    not_finite({"loss": NAN})


@holders
def test_finite_holder(hold):
    assert_finite(hold(ramp(3)))
    not_finite(hold(tensor([1, NAN])))


def test_finite_set():
    not_finite({tensor([NAN])})


def test_finite_dict_values_view():
    not_finite({"a": tensor([NAN])}.values())


def test_finite_generator_never_passes_unread():
    with pytest.raises((AssertionError, TypeError)):
        assert_finite(t for t in [tensor([NAN])])  # as in assert_finite(model.parameters())


def test_finite_module_never_passes_unread():
    model = torch.nn.Linear(2, 2)
    torch.nn.init.constant_(model.weight, NAN)
    with pytest.raises((AssertionError, TypeError)):
        assert_finite(model)


def test_finite_cache():
    assert_finite({"past": cache(ramp(3))})
    not_finite({"past": cache(tensor([1, NAN, 2]))})


def test_finite_cyclic():
    assert_finite(cyclic(tensor(1)))
    not_finite(cyclic(tensor(NAN)))


def test_finite_very_deep():
    not_finite(deep(tensor(NAN)))


def test_finite_message():
    message = not_finite({"a": tensor([[0, NAN], [INF, -INF]])}, name="grads")
    assert (
        "grads['a']" in message
        and "1 NaN" in message
        and "2 Inf" in message
        and "(0, 1)" in message
    )
