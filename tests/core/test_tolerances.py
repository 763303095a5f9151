"""The layers of default tolerances, outside pytest's markers."""

import pytest
import torch

from pytest_torch import assert_outputs_close, diff_tensors, tolerance_overrides
from pytest_torch._core.tolerances import default_tolerance
from support.tensors import NAN


def in_force(dtype=torch.float32, **arguments):
    diff = diff_tensors(torch.ones(1, dtype=dtype), torch.ones(1, dtype=dtype), **arguments)
    return diff.rtol, diff.atol


def test_rtol_and_atol_resolve_separately_from_the_inside_out():
    with tolerance_overrides(float32=(0.1, 0.2)):
        with tolerance_overrides(float32={"atol": 0.3}):
            assert in_force() == (0.1, 0.3)
            assert in_force(rtol=0.4) == (0.4, 0.3)
            assert in_force(torch.float16) == (1e-3, 1e-5)
        assert in_force() == (0.1, 0.2)
    assert in_force() == (1.3e-6, 1e-5)


def test_a_prefixed_key_wins_within_its_layer_only():
    with tolerance_overrides(
        **{"cpu.float32": {"atol": 1}, "cuda.float32": (9, 9)}, float32=(2, 2)
    ):
        assert in_force() == (2, 1)
        with tolerance_overrides(float32=(3, 3)):
            assert in_force() == (3, 3)


def test_check_names_have_defaults_and_overrides():
    assert default_tolerance("onnx_parity", "cpu") == (1e-3, 1e-4)
    with tolerance_overrides(onnx_parity={"rtol": 0.5}):
        assert default_tolerance("onnx_parity", "cpu") == (0.5, 1e-4)


def test_python_floats_follow_float32():
    with tolerance_overrides(float32=(0, 0.5)):
        assert_outputs_close([1.25], [1.0])


def test_an_exception_removes_the_layer():
    with pytest.raises(KeyError), tolerance_overrides(float32=(1, 1)):
        raise KeyError
    assert in_force() == (1.3e-6, 1e-5)


@pytest.mark.parametrize(
    "entries, cause",
    [
        ({"flaot32": (1, 1)}, "did you mean 'float32'"),
        ({"gpu.float32": (1, 1)}, "unknown device 'gpu'"),
        ({"int64": (1, 1)}, "unknown tolerance key"),
        ({"float32": 1e-3}, "must be a pair"),
        ({"float32": {"tol": 1}}, "must be a pair"),
        ({"float32": (-1, 0)}, "rtol of 'float32'"),
        ({"float32": {"atol": NAN}}, "atol of 'float32'"),
    ],
    ids=str,
)
def test_bad_entries(entries, cause):
    with pytest.raises(ValueError, match=cause):
        tolerance_overrides(**entries)
