"""Run a check that must fail, and give its message."""

import pytest

from pytest_torch import assert_finite, assert_outputs_close, assert_tensors_close


def rejects(check, *args, **options):
    with pytest.raises(AssertionError) as caught:
        check(*args, **options)
    return str(caught.value)


def differ(actual, expected, **options):
    return rejects(assert_tensors_close, actual, expected, **options)


def trees_differ(actual, expected, **options):
    return rejects(assert_outputs_close, actual, expected, **options)


def not_finite(obj, **options):
    return rejects(assert_finite, obj, **options)
