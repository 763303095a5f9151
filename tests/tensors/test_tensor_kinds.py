"""Sparse, nested, meta and subclassed tensors."""

import pytest
import torch

from pytest_torch import assert_outputs_close, assert_tensors_close
from support.failures import differ, trees_differ
from support.tensors import SPARSE, Wrapper, nested, ramp, sparse, tensor


@pytest.mark.parametrize("kind", SPARSE)
def test_sparse(kind):
    assert_tensors_close(sparse(torch.eye(4), kind), sparse(torch.eye(4), kind))
    differ(sparse(torch.eye(4), kind), sparse(2 * torch.eye(4), kind))
    differ(sparse(torch.eye(4), kind), sparse(torch.eye(4).flip(0), kind))


def test_sparse_duplicates_are_summed():
    assert_tensors_close(
        torch.sparse_coo_tensor([[1, 1]], [1.0, 2.0], (3,)), tensor([0, 3, 0]).to_sparse()
    )


def test_sparse_stored_zero_equals_absent_entry():
    assert_tensors_close(
        torch.sparse_coo_tensor([[0, 1]], [0.0, 3.0], (3,)), tensor([0, 3, 0]).to_sparse()
    )


def test_huge_sparse_is_not_densified():
    def one(value):
        return torch.sparse_coo_tensor([[5], [7]], [value], (10**8, 10**8))

    assert_tensors_close(one(1.0), one(1.0))
    differ(one(1.0), one(2.0))


def test_sparse_vs_dense_with_other_values():
    differ(torch.eye(3).to_sparse(), 2 * torch.eye(3))


def test_mkldnn():
    if not torch.backends.mkldnn.is_available():
        pytest.skip("no mkldnn")
    assert_tensors_close(ramp(2, 3).to_mkldnn(), ramp(2, 3).to_mkldnn())
    differ(ramp(2, 3).to_mkldnn(), (ramp(2, 3) + 1).to_mkldnn())


@pytest.mark.parametrize("layout", ["strided", "jagged"])
def test_nested_equal(layout):
    assert_tensors_close(nested([[1, 2], [3]], layout), nested([[1, 2], [3]], layout))


@pytest.mark.parametrize("layout", ["strided", "jagged"])
def test_nested_other_values_or_row_lengths(layout):
    differ(nested([[1, 2], [3]], layout), nested([[1, 2], [4]], layout))
    differ(nested([[1, 2], [3]], layout), nested([[1], [2, 3]], layout))


def test_policy_meta_tensors_are_refused_clearly():
    with pytest.raises((AssertionError, TypeError, ValueError), match="meta"):
        assert_tensors_close(torch.ones(2, device="meta"), torch.zeros(2, device="meta"))


def test_meta_never_matches_real_data():
    with pytest.raises((AssertionError, TypeError, ValueError), match="meta"):
        assert_tensors_close(torch.zeros(2, device="meta"), torch.ones(2), check_device=False)


def test_device_mismatch():
    differ(torch.ones(2, device="meta"), torch.ones(2))


def test_parameter_vs_tensor():
    assert_tensors_close(torch.nn.Parameter(ramp(3)), ramp(3))
    differ(ramp(3), torch.nn.Parameter(ramp(3) + 1))


def test_requires_grad_inputs_and_rng_are_left_alone():
    x = ramp(3).requires_grad_()
    y = x * 2
    rng = torch.get_rng_state()
    assert_tensors_close(y, 2 * ramp(3))
    differ(y, ramp(3))
    assert x.grad is None and y.tolist() == [0, 2, 4] and torch.equal(rng, torch.get_rng_state())
    y.sum().backward()


def test_inference_tensor_outside_inference_mode():
    with torch.inference_mode():
        x = ramp(3)
    assert_tensors_close(x, ramp(3))


def test_inside_autocast():
    with torch.autocast("cpu", dtype=torch.bfloat16):
        differ(tensor([1.001]), tensor([1.0]))


class Tagged(torch.Tensor):
    pass


class OtherTag(torch.Tensor):
    pass


def test_subclass_vs_plain():
    assert_tensors_close(ramp(3).as_subclass(Tagged), ramp(3))
    differ(ramp(3).as_subclass(Tagged), ramp(3) + 1)


def test_two_unrelated_subclasses():
    assert_tensors_close(ramp(3).as_subclass(Tagged), ramp(3).as_subclass(OtherTag))


def test_subclass_without_storage():
    assert_tensors_close(Wrapper(ramp(3)), Wrapper(ramp(3)))
    differ(Wrapper(ramp(3)), Wrapper(ramp(3) + 1))


@pytest.mark.parametrize(
    "layout", [torch.strided, getattr(torch, "jagged", None)], ids=["strided", "jagged"]
)
def test_nested_tensors_in_a_tree_are_compared_by_value(layout):
    def ragged(rows):
        return {"tokens": torch.nested.nested_tensor(rows, layout=layout)}

    short, long = ramp(2, 4), ramp(5, 4)
    assert_outputs_close(ragged([short, long]), ragged([short, long]))
    assert "tokens" in trees_differ(ragged([short, long + 1]), ragged([short, long]))


def test_sparse_and_dense_with_the_same_values():
    assert_tensors_close(torch.eye(3).to_sparse(), torch.eye(3))


def test_batched_compressed_sparse():
    batch = torch.stack([torch.eye(3), torch.eye(3).flip(0)])
    assert_tensors_close(batch.to_sparse_csr(), batch.to_sparse())
    assert "(1, 0, 2)" in differ((batch * tensor([1, 2])[:, None, None]).to_sparse_csr(), batch)


@pytest.mark.skipif(not torch.distributed.is_available(), reason="no torch.distributed")
def test_dtensor():
    from torch.distributed import tensor as dtensor

    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        mesh = dtensor.init_device_mesh("cpu", (1,))
        sharded = dtensor.distribute_tensor(ramp(4, 2), mesh, [dtensor.Shard(0)])
        assert_tensors_close(sharded, ramp(4, 2))
        assert "8/8 elements" in differ(sharded, sharded + 1)
    finally:
        torch.distributed.destroy_process_group()
