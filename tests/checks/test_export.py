"""torch.export, AOTInductor, TorchScript and autocast."""

import pytest
import torch
from torch import nn

import pytest_torch as pt
from support.failures import rejects
from support.models import Attention, Wrapped, mlp, tokens

pytestmark = [
    pytest.mark.usefixtures("torch_seed"),
    pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning"),
]


def forked():
    return Wrapped(lambda layer, x: layer(x) + torch.compiler.is_exporting())


def test_export_returns_its_program():
    model = mlp()
    program = pt.assert_export_parity(model, torch.randn(3, 4))
    pt.assert_tensors_close(program.module()(torch.ones(3, 4)), model(torch.ones(3, 4)))
    assert "differs from eager" in rejects(pt.assert_export_parity, forked(), torch.randn(3, 4))


def test_dynamic_batch():
    pt.assert_export_parity(Attention(), tokens(4), tokens(2), dynamic_batch=True)
    assert "input set 2 of 2" in rejects(pt.assert_export_parity, Attention(), tokens(4), tokens(2))
    baked = Wrapped(lambda layer, x: layer(x) / len(x))
    message = rejects(pt.assert_export_parity, baked, torch.randn(3, 4), dynamic_batch=True)
    assert message.startswith("torch.export raises")


def test_dynamic_shapes_and_a_plain_function():
    shapes = {"input": {0: torch.export.Dim("batch")}}
    pt.assert_export_parity(mlp(), torch.randn(3, 4), torch.randn(5, 4), dynamic_shapes=shapes)
    x = torch.randn(3)
    pt.assert_export_parity(lambda a, b: a - b, (x, x), (x, 2 * x))


@pytest.mark.parametrize(("batch", "shapes"), [(1, None), (2, {})])
def test_dynamic_batch_is_refused(batch, shapes):
    with pytest.raises(ValueError, match="dynamic_batch"):
        pt.assert_export_parity(
            mlp(), torch.ones(batch, 4), dynamic_batch=True, dynamic_shapes=shapes
        )


def test_aoti():
    """One compilation serves both ways: the model is wrong only on the second input set."""
    model = Wrapped(lambda layer, x: layer(x) + (x > 9) * torch.compiler.is_exporting())
    sets = torch.randn(3, 4), torch.randn(5, 4), torch.full((2, 4), 10.0)
    message = rejects(pt.assert_aoti_parity, model, *sets, dynamic_batch=True)
    assert message.startswith("AOTInductor differs from eager on input set 3 of 3")


@pytest.mark.parametrize("mode", ["trace", "script"])
def test_torchscript(mode):
    class Forked(nn.Module):
        def forward(self, x):
            return x + float(torch.jit.is_scripting() or torch.jit.is_tracing())

    pt.assert_torchscript_parity(mlp(), torch.randn(3, 4), mode=mode)
    message = rejects(pt.assert_torchscript_parity, Forked(), torch.ones(2), mode=mode)
    assert f"TorchScript ({mode}) output differs" in message


def test_a_trace_follows_one_branch():
    model = Wrapped(lambda layer, x: {"y": layer(x) if x.sum() > 0 else x})
    pt.assert_torchscript_parity(model, torch.ones(4), 2 * torch.ones(4))
    assert "set 2" in rejects(pt.assert_torchscript_parity, model, torch.ones(4), -torch.ones(4))
    with pytest.raises(ValueError, match="positional"):
        pt.assert_torchscript_parity(model, {"x": torch.ones(4)})


def test_autocast():
    model = mlp()
    pt.assert_autocast_parity(model, torch.randn(3, 4))
    assert model[0].weight.dtype is torch.float32
    cancelling = Wrapped(lambda layer, x: layer(x) + 1000 - 1000)
    assert "under autocast" in rejects(pt.assert_autocast_parity, cancelling, torch.randn(3, 4))
    with pytest.raises(ValueError, match="autocast dtype"):
        pt.assert_autocast_parity(model, torch.ones(4), dtype=torch.float32)
