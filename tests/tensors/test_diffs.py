"""diff_tensors and diff_outputs, and the advice in a message."""

import gc
import pickle
import re
import weakref

import pytest
import torch

from pytest_torch import assert_tensors_close, diff_outputs, diff_tensors
from support.failures import differ, trees_differ
from support.tensors import FLOATS, INF, NAN, dtype_named, nested, ramp, tensor


def test_facts_of_a_failure():
    actual, expected = tensor([[1, 2.5, NAN], [INF, 9, 6]]), ramp(2, 3) + 1
    diff = diff_tensors(actual, expected, rtol=0, atol=0.25)
    assert not diff.ok
    assert (diff.compared, diff.mismatched, diff.nan_mismatches, diff.inf_mismatches) == (
        6,
        4,
        1,
        1,
    )
    assert (diff.first_nan.index, diff.first_inf.index) == ((0, 2), (1, 0))
    worst = [(e.index, e.actual, e.expected, e.abs_error) for e in diff.worst]
    assert worst == [((1, 1), 9, 5, 4), ((0, 1), 2.5, 2, 0.5)]
    assert (diff.max_abs_error, diff.max_rel_error) == (4, pytest.approx(0.8))
    assert (diff.passing_atol, diff.passing_rtol) == pytest.approx((4, 0.75), rel=1e-5)
    assert str(diff) == differ(actual, expected, rtol=0, atol=0.25)


@pytest.mark.parametrize("size", [0, 6])
def test_facts_of_a_pass(size):
    diff = diff_tensors(ramp(size), ramp(size))
    assert diff.ok and (diff.compared, diff.mismatched, diff.worst) == (size, 0, ())
    assert (diff.rtol, diff.atol) == (1.3e-6, 1e-5)


def test_excused_mismatches_are_still_reported():
    diff = diff_outputs([tensor([0, 0, 0, 1])], [torch.zeros(4)], max_mismatch_fraction=0.25)
    assert diff.ok and not diff.problems and diff.diffs[0].mismatched == 1


def test_tree_lists_every_problem_in_order_and_prints_ten():
    actual = {"extra": 1, "n": 2, **{i: ramp(2) + 1 for i in range(12)}}
    expected = {"gone": 1, "n": 3, **{i: ramp(2) for i in range(12)}}
    diff = diff_outputs(actual, expected)
    paths = ["output['gone']", "output['n']", *(f"output[{i}]" for i in range(12))]
    assert [problem.path for problem in diff.problems] == [*paths, "output['extra']"]
    assert diff.problems[-2].worst and diff.problems[-1].problem == "unexpected in actual"
    message = trees_differ(actual, expected)
    assert message == str(diff) and message.endswith("\n  ... and 5 more")
    assert message.startswith("Outputs differ: 15 problem(s) across 15 entries\n")
    assert "output['gone']: missing in actual" in message


def test_a_diff_has_no_truth_value():
    with pytest.raises(TypeError, match=r"\.ok"):
        bool(diff_tensors(ramp(2), ramp(2) + 1))


def test_a_diff_keeps_no_tensor_alive():
    actual = ramp(4, 4) * 2
    alive = weakref.ref(actual)
    gc.disable()
    try:
        diff = diff_outputs({"x": [actual]}, {"x": [ramp(4, 4)]})
        del actual
        assert alive() is None
    finally:
        gc.enable()
    assert pickle.loads(pickle.dumps(diff)) == diff


@pytest.mark.parametrize("name", [*FLOATS, "complex64", "int32"])
def test_printed_tolerances_pass_and_are_tight(name):
    noise = torch.randn(2, 500, generator=torch.Generator().manual_seed(0))
    expected = (noise[0].abs() * 50 + 2).to(dtype_named(name))
    actual = (expected + noise[1] * 3).to(dtype_named(name))
    advice = re.search(r"would pass with atol=(\S+) or with rtol=(\S+)", differ(actual, expected))
    for option, value in zip(("atol", "rtol"), map(float, advice.groups()), strict=True):
        assert_tensors_close(actual, expected, **{option: value})
        differ(actual, expected, **{option: value * 0.98})


def test_wording_that_users_match_on():
    message = differ(tensor([[1, 2.5]]), tensor([[1, 2]]))
    assert "1/2 elements differ beyond tolerance (rtol=1.3e-06, atol=1e-05)" in message
    assert "max abs error: 5.000e-01 at index (0, 1) (actual=2.5, expected=2)" in message
    assert "max rel error: 2.500e-01" in message
    assert "1/2 elements differ (exact comparison)" in differ(*torch.tensor([[1, 2], [1, 3]]))
    assert "Shape mismatch: (2,) != (3,)" in differ(ramp(2), ramp(3))
    assert "Dtype mismatch: torch.float32 != torch.int64" in differ(ramp(2), ramp(2).long())
    assert "Device mismatch: meta != cpu" in differ(ramp(2).to("meta"), ramp(2))
    assert "Type mismatch: NoneType != Tensor" in trees_differ([None], [ramp(2)])
    assert "NaN positions differ" in differ(tensor([NAN]), tensor([1]))
    assert "Inf positions or signs differ" in differ(tensor([INF]), tensor([-INF]))


def test_indices_are_the_users_for_sparse_and_nested_tensors():
    actual = torch.eye(4)
    actual[3, 1] = 5
    for convert in (torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr, lambda x: x.to_sparse(1)):
        diff = diff_tensors(convert(actual), torch.eye(4).to_sparse())
        assert (diff.worst[0].index, diff.mismatched, diff.compared) == ((3, 1), 1, 16)
    diff = diff_tensors(nested([[1], [2, 3, 9]], "jagged"), nested([[1], [2, 3, 4]], "strided"))
    assert (diff.worst[0].index, diff.compared) == ((1, 2), 4)


def test_lazy_views_show_their_values():
    z = tensor([1 + 2j, 3 - 4j], "complex64")
    assert diff_tensors(z.conj(), z).worst[0].actual == 3 + 4j
    assert diff_tensors(z.conj().imag, z.imag).worst[0].actual == 4


def test_advice_for_integers_is_whole():
    assert "would pass with atol=2 " in differ(tensor([5, 9], "int64"), tensor([4, 7], "int64"))
