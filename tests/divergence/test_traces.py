"""record_trace, and a trace as the reference."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from pytest_torch import localize_divergence, record_trace
from support.faults import Halved, WrongGradient, changed, mean_square, network
from support.models import tiny, tokens

X = torch.arange(40.0).sin().reshape(2, 5, 4)


@pytest.fixture
def trace(tmp_path):
    record_trace(network(), X, tmp_path / "it.trace", loss_fn=mean_square)
    return tmp_path / "it.trace"


def test_across_processes_and_through_the_disk(tmp_path):
    script = (
        "import sys, torch, pytest_torch; from support.faults import network;"
        "x = torch.arange(40.0).sin().reshape(2, 5, 4);"
        "pytest_torch.record_trace(network(), x, sys.argv[1], memory_budget_mb=0)"
    )
    command = [sys.executable, "-c", script, tmp_path / "it"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
    assert localize_divergence(tmp_path / "it", network(), X).first is None
    assert localize_divergence(tmp_path / "it", network(), -X).first.inputs_diverged
    with pytest.raises(ValueError, match="holds no gradients"):
        localize_divergence(tmp_path / "it", network(), X, loss_fn=mean_square)


def test_stored_trace_of_format_1():
    model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.PReLU())
    path = Path(__file__).with_name("format_1.trace")
    assert localize_divergence(path, model, X, loss_fn=mean_square).first is None
    model[1].weight.data += 1
    assert localize_divergence(path, model, X).first.name == "1"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_faults(trace, dtype):
    def found(port, **options):
        return localize_divergence(str(trace), port.to(dtype), X, **options)

    assert found(network(), loss_fn=mean_square).first is None
    assert found(changed(network(), "2", Halved)).enclosing == "2"
    wrong = changed(network(), "1.act", WrongGradient)
    assert found(wrong, loss_fn=mean_square).first.label == "1.act (backward)"
    for damage, how in ((lambda w: 1.03 * w, "scaled"), (lambda w: w.T.clone(), "transposed")):
        port = network()
        port[1].up.weight.data = damage(port[1].up.weight.data)
        report = found(port)
        assert report.first.name == "1.up" and how in report.weights[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_transformers_model(tmp_path, dtype):
    model, inputs = tiny("llama", "AutoModelForCausalLM"), tokens()
    record_trace(model, inputs, tmp_path / "it")
    for mask in (None, inputs["attention_mask"]):
        port = changed(model).to(dtype)
        assert localize_divergence(tmp_path / "it", port, inputs, mask=mask).first is None


@pytest.mark.parametrize(
    ("index", "cause"),
    [(None, "as a trace"), ({"format": 1}, "as a trace"), ({"format": 2}, "upgrade")],
)
def test_other_files(trace, index, cause):
    metadata = index and {"pytest_torch_trace": json.dumps(index)}
    safetensors.torch.save_file({"x": X}, trace, metadata)
    with pytest.raises(ValueError, match=rf"it\.trace.*{cause}"):
        localize_divergence(trace, network(), X)


def test_truncated(trace):
    trace.write_bytes(trace.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"it\.trace.*record it again"):
        localize_divergence(trace, network(), X)
