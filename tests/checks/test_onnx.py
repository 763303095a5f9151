"""assert_onnx_parity, with both of torch's exporters."""

import sys

import pytest
import torch
from torch import nn

from pytest_torch import assert_onnx_parity
from support.failures import rejects
from support.models import Attention, Wrapped, mlp, tiny, tokens

pytestmark = [pytest.mark.usefixtures("torch_seed"), pytest.mark.filterwarnings("ignore")]

exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


class Mean(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.count = count
        self.eval()

    def forward(self, x, unused=None):
        return x.sum((0, 1)) / self.count(x)


@exporters
def test_parity(dynamo):
    options = {"export_kwargs": {"dynamo": dynamo}}
    assert_onnx_parity(mlp(nn.BatchNorm1d(8)), torch.randn(3, 4), torch.randn(3, 4), **options)
    forked = Wrapped(lambda layer, x: {"y": layer(x) + float(torch.onnx.is_in_onnx_export())})
    assert "output['y']" in rejects(assert_onnx_parity, forked, torch.randn(3, 4), **options)


@exporters
def test_keywords_in_any_order_with_dynamic_axes(dynamo):
    inputs = dict(reversed(tokens().items()))
    axes = {name: {0: "batch", 1: "length"} for name in inputs}
    assert_onnx_parity(Attention(), inputs, export_kwargs={"dynamo": dynamo, "dynamic_axes": axes})


@exporters
@pytest.mark.parametrize(
    ("count", "baked"),
    [(lambda x: len(x) * x.size(1), "batch"), (lambda x: x.size(0) * len(x[0]), "length")],
)
def test_each_dynamic_axis_gets_a_second_size(dynamo, count, baked):
    settings = {"dynamo": dynamo, "dynamic_axes": {"x": {0: "batch", 1: "length"}}}
    inputs = torch.randn(3, 5, 4), torch.ones(1)
    message = rejects(assert_onnx_parity, Mean(count), inputs, export_kwargs=settings)
    assert ("static shape" if dynamo else f"dynamic axis {baked!r}") in message


def test_dynamic_shapes():
    settings = {"dynamic_shapes": {"x": {0: torch.export.Dim("batch", max=3)}}}
    assert_onnx_parity(Mean(lambda x: x.size(0)), torch.randn(3, 5, 4), export_kwargs=settings)


def test_further_inputs_expose_a_traced_branch():
    model, legacy = Wrapped(lambda f, x: f(x) if x.sum() > 0 else -x), {"dynamo": False}
    message = rejects(
        assert_onnx_parity, model, torch.ones(4), -torch.ones(4), export_kwargs=legacy
    )
    assert "input set 2 of 2" in message


def test_transformers_model_with_its_cache():
    assert_onnx_parity(tiny("gpt2", layers=1), tokens())


def test_bad_arguments(monkeypatch):
    with pytest.raises(ValueError, match="unknown provider 'CPU'"):
        assert_onnx_parity(mlp(), torch.ones(4), providers=["CPU"])
    with pytest.raises(ValueError, match="dynamic_axes names 'y'"):
        assert_onnx_parity(mlp(), torch.ones(4), export_kwargs={"dynamic_axes": {"y": [0]}})
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="pip install onnxruntime"):
        assert_onnx_parity(mlp(), torch.ones(4))
