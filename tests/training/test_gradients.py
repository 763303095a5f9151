"""The checks on one batch."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import pytest_torch as pt
from support.failures import rejects
from support.faults import WrongGradient
from support.models import Wrapped, mlp, tiny, tokens

pytestmark = pytest.mark.usefixtures("torch_seed")

X = torch.arange(32.0).sin().reshape(8, 4)


def distance(output):
    return (output - 1).square().mean()


def test_gradients_finite():
    model = mlp()
    assert pt.assert_gradients_finite(model, X, distance) == distance(model(X))
    assert model[0].weight.grad is not None
    message = rejects(
        pt.assert_gradients_finite, Wrapped(lambda f, x: (f(x) * 0).sqrt()), X, distance
    )
    assert "gradient of layer.weight has 16 NaN" in message and "in the backward pass" in message
    assert "No parameter" in rejects(
        pt.assert_gradients_finite, Wrapped(lambda f, x: x), X, distance
    )
    with pytest.raises(TypeError, match=r"scalar tensor, got shape \(8, 3\)"):
        pt.assert_gradients_finite(model, X, torch.square)


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_all_params_receive_grad():
    check = pt.assert_all_params_receive_grad
    check(tiny("llama", "AutoModelForCausalLM"), tokens(labels="lm"), lambda output: output.loss)
    check(Wrapped(lambda f, x: checkpoint(f, x, use_reentrant=False)), X, distance)
    cut = Wrapped(lambda f, x: checkpoint(f, x, use_reentrant=True))
    assert "layer.weight: no gradient" in rejects(check, cut, X, distance)
    assert "0.weight: all-zero" in rejects(check, mlp(), 0 * X, distance)
    check(mlp(), 0 * X, distance, allow_zero=True)
    check(mlp(), 0 * X, distance, ignore="0.w*")


def test_frozen():
    model = mlp(nn.BatchNorm1d(8))
    assert "0.weight: gets a gradient" in rejects(pt.assert_frozen, model, X, distance, "0.*")
    model[:2].requires_grad_(False)
    pt.assert_frozen(model, X, distance, "0.*")
    assert "1.running_mean" in rejects(pt.assert_frozen, model, X, distance, ["0.*", "1.*"])
    pt.assert_frozen(model, X, distance, "1.*", check_buffers=False)
    assert not model.training and not model[1].running_mean.any()
    with pytest.raises(ValueError, match="'body' matches none"):
        pt.assert_frozen(model, X, distance, ["0.*", "body"])


def test_weight_decay_moves_what_gets_a_zero_gradient():
    message = rejects(pt.assert_frozen, mlp(), 0 * X, distance, "0.weight")
    assert "0.weight: 32/32 elements changed" in message and "gradient" not in message
    pt.assert_frozen(mlp(), 0 * X, distance, "0.weight", optimizer=torch.optim.SGD)


def test_gradcheck():
    model = mlp(nn.Dropout()).train()
    pt.assert_gradcheck(model, X)
    assert model[0].weight.dtype is torch.float32
    pt.assert_gradcheck(lambda x, at: {"y": x[at].exp()}, {"x": X, "at": torch.arange(2)})
    for wrong in (WrongGradient(), lambda x: (x, x.detach())):
        assert "Jacobian mismatch" in rejects(pt.assert_gradcheck, wrong, X)
    with pytest.raises(ValueError, match="float input"):
        pt.assert_gradcheck(torch.neg, torch.arange(3))


def test_loss_decreases():
    model = mlp()
    before = model[0].weight.clone()
    run = pt.assert_loss_decreases(model, X, distance, lr=0.01)
    assert (
        len(run.losses) == 21 and run.final < run.initial and torch.equal(model[0].weight, before)
    )
    ascent = {"optimizer": lambda weights: torch.optim.SGD(weights, 0.01, maximize=True)}
    assert "did not decrease" in rejects(pt.assert_loss_decreases, model, X, distance, **ascent)


def test_overfits_one_batch():
    run = pt.assert_overfits_one_batch(mlp(), X, distance)
    assert len(run.losses) < 200 and run.final <= 0.05 * run.initial
    squashed = nn.Sequential(mlp(), nn.Softmax(1))
    assert "did not overfit" in rejects(pt.assert_overfits_one_batch, squashed, X, distance)
    pt.assert_overfits_one_batch(squashed, X, distance, target_loss=0.45)
