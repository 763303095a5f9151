"""Transforms, permutations and memory layouts."""

import pytest
import torch
from torch import nn

import pytest_torch as pt
from support.failures import rejects
from support.models import Attention, Wrapped, tokens

pytestmark = pytest.mark.usefixtures("torch_seed")


def test_invariant():
    x = torch.randn(3, 4)
    pt.assert_invariant(nn.Softmax(1), x, lambda x: x.add_(1))
    message = rejects(pt.assert_invariant, nn.Softmax(1), x, lambda x: x.mul_(2), name="scaling")
    assert message.startswith("Output not invariant under scaling")


def test_equivariant():
    images, flip = torch.randn(2, 1, 6, 6), lambda t: t.flip(3)
    pt.assert_equivariant(nn.AvgPool2d(2), images, flip, flip)
    message = rejects(pt.assert_equivariant, nn.Conv2d(1, 1, 3), images, flip, flip, name="flip")
    assert message.startswith("Output not equivariant under flip")


@pytest.mark.parametrize("length", [2, 4, 7])
@pytest.mark.parametrize("seed", range(3))
def test_permutation_invariant(length, seed):
    inputs = torch.randn(2, length, 4), torch.rand(2, length, 1)
    pt.assert_permutation_invariant(Wrapped(lambda f, x, w: (f(x) * w).sum(1)), inputs, seed=seed)
    first = Wrapped(lambda f, x, w: f(x)[:, 0])
    assert "not invariant" in rejects(pt.assert_permutation_invariant, first, inputs, seed=seed)


def test_permutation_equivariant_where_a_width_equals_the_length():
    inputs = tokens(length=8)
    pt.assert_permutation_equivariant(Attention(width=8), inputs)
    message = rejects(pt.assert_permutation_equivariant, Attention(torch.ge), inputs)
    assert "not equivariant" in message and "output['states']" in message


def test_permutation_of_both_dims_of_a_matrix():
    pt.assert_permutation_equivariant(lambda x: x @ x.mT, torch.randn(2, 5, 4))


def test_one_position_cannot_be_shuffled():
    with pytest.raises(ValueError, match="at least 2 positions"):
        pt.assert_permutation_invariant(torch.tanh, torch.ones(3, 1))


@pytest.mark.parametrize("shape", [(5,), (3, 4), (3, 1), (2, 3, 4, 5)])
def test_noncontiguous(shape):
    tensor = torch.randn(shape)
    other = pt.noncontiguous(tensor)
    assert torch.equal(other, tensor) and not other.is_contiguous()


def test_layouts():
    images = torch.randn(2, 3, 5, 5)
    pt.assert_layout_invariant(nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten()), images)
    viewing = rejects(pt.assert_layout_invariant, lambda x: x.view(2, -1), images)
    assert "(noncontiguous inputs): the model raises" in viewing

    def raw(x):
        return x.as_strided((x.numel(),), (1,))

    message = rejects(pt.assert_layout_invariant, raw, images, layouts=["channels_last"])
    assert "(channels_last inputs)" in message
    with pytest.raises(ValueError, match="changes none"):
        pt.assert_layout_invariant(raw, torch.ones(2, 2), layouts=["channels_last"])
