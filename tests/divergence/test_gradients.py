"""locate_nonfinite and assert_gradient_parity."""

import math

import pytest
import torch
from torch import nn

from pytest_torch import assert_gradient_parity, locate_nonfinite
from support.failures import rejects
from support.faults import Block, WrongGradient, changed, mean_square, network
from support.models import tiny, tokens

X = torch.arange(40.0).sin().reshape(2, 5, 4)


class Root(nn.GELU):
    def forward(self, x):
        return (x * 0).sqrt()


class Overflowing(Block):
    def forward(self, x):
        return self.norm((1000 * x).exp())


class Masked(Block):
    def forward(self, x):
        return self.act(x.masked_fill(x < x.mean(), -math.inf).exp())


def test_healthy_models_have_no_origin():
    assert locate_nonfinite(changed(network(), "1", Masked), X, loss_fn=mean_square) is None


def test_forward():
    model = network()
    model[2].up.weight.data[0, 0] = math.nan
    origin = locate_nonfinite(model, X)
    assert (origin.name, origin.backward, origin.nans) == ("2.up", False, 10)
    assert "weight has 1 NaN" in str(origin)
    assert locate_nonfinite(changed(network(), "1", Overflowing), X).name == "1"
    assert locate_nonfinite(network(), X / 0).name == "<inputs>"
    assert locate_nonfinite(network(), X, loss_fn=lambda y: y.log().sum()).name == "<loss_fn>"


def test_backward():
    model = changed(network(), "2.act", Root)
    assert locate_nonfinite(model, X) is None
    origin = locate_nonfinite(model, X, loss_fn=mean_square)
    assert (origin.name, origin.backward) == ("2.act", True)
    origin = locate_nonfinite(network(), X, loss_fn=lambda y: (y * 0).sqrt().sum())
    assert (origin.name, origin.backward) == ("<loss_fn>", True)


def test_gradient_parity_at_any_scale():
    model = network()
    assert_gradient_parity(torch.compile(model, backend="aot_eager"), model, X, mean_square)
    assert_gradient_parity(network().bfloat16(), model, X, mean_square)
    port = changed(model, "1.act", WrongGradient)
    message = rejects(assert_gradient_parity, port, model, X, mean_square)
    assert "1.up.weight: " in message and "expected * 2" in message and "2.up" not in message
    assert all(weight.grad is None for weight in model.parameters())


def test_gradients_that_are_only_rounding():
    """The bias of a key has no effect on a softmax."""
    model = tiny("bert")
    port = changed(model)
    port.set_attn_implementation("eager")
    assert_gradient_parity(port, model, tokens(), lambda output: output.pooler_output.sum())


def test_gradient_parity_of_functions():
    assert_gradient_parity(lambda x: x * x.sigmoid(), nn.SiLU(), X, torch.sum)
    assert "inputs" in rejects(assert_gradient_parity, WrongGradient(), nn.GELU(), X, torch.sum)
    with pytest.raises(ValueError, match="every gradient of the reference is zero"):
        assert_gradient_parity(torch.sign, torch.sign, X, torch.sum)
