"""assert_output_spec."""

import pytest
import torch

from pytest_torch import Probabilities, TensorSpec, assert_output_spec
from support.failures import rejects
from support.holders import Pair, Record
from support.tensors import FLOATS, INF, NAN, dtype_named, nested, ramp, tensor


def misfit(output, spec, **dims):
    message = rejects(assert_output_spec, output, spec, **dims)
    assert message.startswith("Output does not match its spec")
    return message


def test_symbols_bind_at_first_sight_and_are_returned():
    output = {"logits": ramp(2, 5, 7), "hidden": [ramp(2, 5, 3)], "unlisted": NAN, "ignored": NAN}
    spec = {
        "logits": TensorSpec(("B", "T", 7)),
        "hidden": [TensorSpec(("B", "T", "D"))],
        "ignored": None,
    }
    assert assert_output_spec(output, spec) == {"B": 2, "T": 5, "D": 3}
    assert "dim 0 is 2, but B=4" in misfit(output, spec, B=4)
    output["hidden"] = [ramp(2, 6, 3)]
    assert "output['hidden'][0]: Shape mismatch: (2, 6, 3) != (B, T, D)" in misfit(output, spec)


@pytest.mark.parametrize(
    "shape", [(2, 3, 4), (..., 4), (2, ...), (2, ..., 3, 4), (...,), [None] * 3]
)
def test_shapes_that_fit(shape):
    assert assert_output_spec(ramp(2, 3, 4), TensorSpec(shape)) == {}


@pytest.mark.parametrize("shape", [(2, 3), (..., 3), (2, 3, ..., 3, 4), (), ("N", "N", 4)])
def test_shapes_that_do_not(shape):
    assert "Shape mismatch" in misfit(ramp(2, 3, 4), TensorSpec(shape))


def test_dtype_or_one_of_several():
    assert_output_spec(ramp(2), TensorSpec(dtype=(torch.float16, torch.float32)))
    assert "torch.float32 != torch.int64" in misfit(ramp(2), TensorSpec(dtype=torch.int64))


def test_finite_unless_told_otherwise():
    assert "output has 0 NaN and 1 Inf" in misfit(tensor([1, INF]), TensorSpec())
    assert_output_spec(tensor([1, INF]), TensorSpec(finite=False))


@pytest.mark.parametrize("name", [*FLOATS, "float8_e4m3fn", "int64", "uint16"])
def test_bounds_are_inclusive(name):
    values = tensor([[2, 1], [4, 2]], name)
    assert_output_spec(values, TensorSpec(min=1, max=4))
    assert "value 1 at index (0, 1) is below min=1.5" in misfit(values, TensorSpec(min=1.5))
    assert "value 4 at index (1, 0) is above max=3" in misfit(values, TensorSpec(max=3))


@pytest.mark.parametrize("name", FLOATS)
def test_clamped_values_meet_the_same_bound(name):
    assert_output_spec(tensor([-1, 1], name).clamp(-0.1, 0.1), TensorSpec(min=-0.1, max=0.1))


def test_nan_hides_no_bound_and_sparse_zeros_count():
    misfit(tensor([NAN, 5]), TensorSpec(finite=False, max=1))
    assert "not stored" in misfit(torch.eye(2).to_sparse(), TensorSpec(min=0.5))


def test_bound_in_a_later_chunk():
    values = torch.zeros(700, 1000)
    values[650, 3] = 2
    assert "(650, 3)" in misfit(values, TensorSpec(max=1))


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("width", [2, 1000, 50_000])
def test_real_softmax_passes_and_other_values_do_not(name, width):
    logits = torch.randn(8, width, generator=torch.Generator().manual_seed(0)).to(dtype_named(name))
    assert_output_spec(logits.softmax(-1), Probabilities(("B", width)))
    assert_output_spec(logits.softmax(0), Probabilities(dim=0))
    assert_output_spec(logits.log_softmax(-1), Probabilities(log=True))
    assert "must sum to 1 over dim -1" in misfit(logits.softmax(0), Probabilities())
    assert "must sum to 1" in misfit(logits.softmax(-1) * 0.97, Probabilities())
    assert "logsumexp 0" in misfit(logits.log_softmax(-1) - 0.25, Probabilities(log=True))
    assert "must be <= 0" in misfit(logits.softmax(-1) + 0.1, Probabilities(log=True))


def test_probabilities_out_of_range_or_without_the_dim():
    assert "must lie in [0, 1], got -0.5" in misfit(tensor([1.5, -0.5]), Probabilities())
    assert "over dim 3" in misfit(tensor([1.0]), Probabilities(dim=3))
    misfit(tensor([NAN, 1]), Probabilities(finite=False))
    misfit(torch.empty(2, 0), Probabilities())


def test_ragged_probabilities():
    assert_output_spec(nested([[0.5, 0.5], [1]], "jagged"), Probabilities((2, None)))
    assert "at (1,)" in misfit(nested([[0.5, 0.5], [0.5]], "jagged"), Probabilities())


def test_spec_reaches_fields_by_name_or_position():
    output = Pair(ramp(2), Record(ramp(3)))
    for spec in ({"y": {"x": TensorSpec((3,))}}, (None, Record(TensorSpec((3,))))):
        assert_output_spec(output, spec)
    assert "output.y.x" in misfit(output, [None, {"x": TensorSpec((4,))}])


def test_a_shared_part_of_a_spec_applies_at_each_path():
    layer = [TensorSpec((2,))]
    assert "output[1][0]" in misfit([[ramp(2)], [ramp(3)]], [layer, layer])


def test_every_problem_is_listed():
    spec = dict.fromkeys("abc", TensorSpec((2,), torch.int64))
    message = misfit({"a": ramp(3), "b": 1.0}, spec)
    assert "4 problem(s)" in message
    assert "output['b']: Type mismatch" in message and "output['c']: missing" in message


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: TensorSpec((..., 1, ...)),
        lambda: TensorSpec((-1,)),
        lambda: TensorSpec("B"),
        lambda: TensorSpec(dtype="float32"),
        lambda: TensorSpec(min=2, max=1),
        lambda: TensorSpec(max=NAN),
        lambda: Probabilities(atol=NAN),
        lambda: assert_output_spec(ramp(2), None),
        lambda: assert_output_spec({"a": ramp(2)}, {"a": (2,)}),
        lambda: assert_output_spec(ramp(2), TensorSpec(), B=-1),
    ],
)
def test_misuse(misuse):
    with pytest.raises(ValueError):
        misuse()
