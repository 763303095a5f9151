"""pytest_torch.strategies."""

import pytest
import torch
from hypothesis import find, given, settings
from hypothesis import strategies as st

from pytest_torch import assert_mask_invariant
from pytest_torch.strategies import padded_batches, shapes, tensors
from support.models import VOCABULARY, Attention

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@quick
@given(st.data(), st.sampled_from([torch.float64, torch.bfloat16, torch.float16, torch.uint8]))
def test_tensors_keep_their_shape_and_bounds(data, dtype):
    shape = data.draw(shapes(min_dims=0, min_side=0))
    tensor = data.draw(tensors(shape, dtype=dtype, low=0.1, high=7.3, noncontiguous=True))
    assert tensor.shape == shape and tensor.dtype is dtype
    assert all(0.1 <= value <= 7.3 for value in tensor.flatten().tolist())


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, lambda t: not t.any()),
        ({}, lambda t: (t.abs() == 10).all()),
        ({"allow_nan": True}, lambda t: t.isnan().sum() == 1),
        ({"allow_inf": True}, lambda t: t.isneginf().any()),
        ({"noncontiguous": True}, lambda t: not t.is_contiguous()),
    ],
)
def test_edge_cases_are_reached(options, wanted):
    assert wanted(find(tensors((2, 3), **options), lambda t: bool(wanted(t)), settings=quick))


@quick
@given(padded_batches(vocab_size=5, min_len=2, pad_id=3, side="left"))
def test_padded_batches(batch):
    ids, mask = batch["input_ids"], batch["attention_mask"]
    assert torch.equal(ids != 3, mask.bool()) and ids.max() < 5
    assert mask[:, -2:].all() and (mask.diff() >= 0).all()


def test_a_search_finds_a_leak():
    @quick
    @given(padded_batches(vocab_size=VOCABULARY).filter(lambda b: not b["attention_mask"].all()))
    def holds(model, batch):
        assert_mask_invariant(model, batch)

    holds(Attention())
    with pytest.raises(AssertionError, match="masked tokens leak"):
        holds(Attention(uses_mask=False))


def test_empty_range():
    with pytest.raises(ValueError, match="has no value"):
        tensors(dtype=torch.int8, low=0.2, high=0.8)
