"""localize_divergence on accumulated activations."""

import pytest
import torch
from torch import nn

from pytest_torch import localize_divergence
from pytest_torch._storage.arena import Arena
from support.backends import gpu_device
from support.failures import rejects
from support.faults import Halved, NoResidual, WrongGradient, changed, mean_square, network
from support.models import Wrapped, tiny, tokens

X = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))


def test_clean_model():
    report = localize_divergence(network(), network(), X)
    assert report.first is None and not report.diverged and str(report).startswith("No divergence")
    assert [layer.name for layer in report.layers][:3] == ["0", "1.norm", "1.up"]
    report.raise_if_diverged()
    everything = localize_divergence(network(), network(), X, leaf_only=False)
    assert len(everything.layers) == len(report.layers) + 3


@pytest.mark.parametrize("budget", [2048, 0.001, 0])
def test_faulty_layer(budget):
    port = network()
    port[2].up.bias.data[3] += 1
    report = localize_divergence(network(), port, X, memory_budget_mb=budget)
    first = report.first
    assert (first.name, first.module_type, first.n_bad, first.numel) == ("2.up", "Linear", 10, 160)
    assert first.max_abs == pytest.approx(1) and not first.inputs_diverged
    lines = rejects(report.raise_if_diverged).splitlines()
    assert lines[0] == (
        "Divergence: 4 of 10 layers exceed tolerance (rtol=0.0001, atol=0.0001). "
        "First: '2.up' (Linear)"
    )
    assert lines[1].split() == "layer type max abs max rel inputs".split()  # noqa: SIM905
    assert lines[2].endswith("ok") and lines[3].endswith("DIFF") and "inside '2.up'" in lines[6]
    assert not localize_divergence(network(), port, X, atol=2).first


@pytest.mark.parametrize(
    ("damage", "how"),
    [
        (lambda layer: layer.weight.copy_(layer.weight.T.clone()), "weight: transposed"),
        (lambda layer: layer.weight.mul_(1.5), "weight: scaled by a constant"),
        (lambda layer: layer.weight.normal_(), "weight: other values"),
        (lambda layer: setattr(layer, "bias", None), "bias: only in the reference"),
    ],
)
def test_how_the_weights_differ(damage, how):
    port = network()
    with torch.no_grad():
        damage(port[1].down)
    report = localize_divergence(network(), port, X)
    assert report.first.name == "1.down" and len(report.weights) == 1 and how in str(report)


def test_wrong_operation_between_layers():
    report = localize_divergence(network(), changed(network(), "2", Halved), X)
    assert report.first.name == "2.act" and report.first.inputs_diverged
    assert (report.enclosing, report.operation.name) == ("2", "mul")
    assert report.operation.code == "hidden = self.up(self.norm(x)) * 0.5"
    assert "between layers" in str(report) and f"faults.py:{report.operation.line}" in str(report)


def test_missing_operation_between_layers():
    report = localize_divergence(network(), changed(network(), "1", NoResidual), X)
    assert (report.first.name, report.enclosing, report.operation) == ("2.norm", "1", None)
    assert report.reference_operation.code.startswith("return x + ")


def test_only_the_final_output_differs():
    model = Wrapped(lambda layer, x: {"y": layer(x).softmax(-1)})
    port = changed(model)
    port.function = lambda layer, x: {"y": layer(x).log_softmax(-1)}
    report = localize_divergence(model, port, X)
    assert (report.first.name, report.operation.name) == ("<root>", "log_softmax")
    port.function = lambda layer, x: {"y": layer(x).softmax(-1), "z": x}
    assert "only the candidate has output['z']" in str(localize_divergence(model, port, X))


def test_in_place_writes_spoil_nothing():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
    model[0].bias.data[0] = -50
    port = changed(model)
    port[1].inplace = True
    assert localize_divergence(model, port, X, loss_fn=mean_square).first is None
    model[1].inplace, port[0].bias.data[0] = True, -30
    assert localize_divergence(model, port, X).first.name == "0"


def test_a_tensor_is_kept_once_until_it_changes():
    arena, x = Arena(1), torch.zeros(3)
    assert arena.keep(x) is arena.keep(x)
    before, after = arena.keep(x), arena.keep(x.add_(1))
    assert (before.sum(), after.sum()) == (0, 3)


def test_nan_in_both_models_is_pointed_out():
    model = network()
    model[1].up.bias.data[0] = torch.nan
    assert "reference itself has NaN from '1.up' on" in str(localize_divergence(model, model, X))


def test_reused_module():
    model = Wrapped(lambda layer, x: layer(layer(x)))
    port = changed(model)
    port.function = lambda layer, x: layer(-layer(x))
    assert localize_divergence(model, port, X).first.call_index == 1
    port.function = lambda layer, x: layer(x)
    assert localize_divergence(model, port, X).first.note == "runs only in the reference"
    assert localize_divergence(port, model, X).diverged[-1].note == "runs only in the candidate"


@pytest.mark.parametrize("isolate", [False, True])
def test_module_with_parameters_and_children(isolate):
    model = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    port = changed(model)
    assert localize_divergence(model, port, X, isolate=isolate, loss_fn=mean_square).first is None
    port.self_attn.out_proj.weight.data.mul_(2)
    report = localize_divergence(model, port, X, isolate=isolate)
    assert report.first.name == "self_attn" and "out_proj.weight: scaled" in str(report)


def test_names():
    model, port = network(), nn.Sequential()
    port.add_module("body", network())
    assert "No layers pair up" in str(localize_divergence(model, port, X))
    assert localize_divergence(model, port, X, module_map={"": "body"}).first is None
    mapped = {str(n): f"body.{n}" for n in range(4)}
    port.body[1].act = nn.ReLU()
    assert localize_divergence(model, port, X, module_map=mapped).first.name == "1.act"
    with pytest.raises(ValueError, match="'tail', which is not in the candidate"):
        localize_divergence(model, port, X, module_map={"3": "tail"})


def test_wrappers():
    port = network()
    port[1] = torch.compile(port[1], backend="eager")
    wrapped = (
        nn.DataParallel(torch.compile(port, backend="eager"), [])
        if not torch.cuda.is_available()
        else port
    )
    wrapped(X)
    assert localize_divergence(network(), wrapped, X).first is None
    port[1].up.bias.data.add_(1)
    assert localize_divergence(network(), wrapped, X).first.name == "1.up"


def test_fault_of_the_compiler():
    port = torch.compile(network(), backend=lambda g, _: lambda *args: [y + 1 for y in g(*args)])
    assert "compiled candidate" in str(localize_divergence(network(), port, X))


def test_mask():
    model, inputs = tiny("bert"), tokens()
    other = {**inputs, "input_ids": inputs["input_ids"] + 1 - inputs["attention_mask"]}
    assert localize_divergence(model, model, inputs, inputs_b=other).first
    options = {"inputs_b": other, "mask": inputs["attention_mask"]}
    assert localize_divergence(model, model, inputs, **options).first is None
    with pytest.raises(ValueError, match="mask's shape"):
        localize_divergence(model, model, inputs, mask=torch.ones(7, 7, dtype=torch.bool))


def test_backward():
    port = changed(network(), "1.act", WrongGradient)
    assert localize_divergence(network(), port, X).first is None
    assert localize_divergence(network(), network(), X, loss_fn=mean_square).first is None
    report = localize_divergence(network(), port, X, loss_fn=mean_square)
    assert report.first.label == "1.act (backward)" and not report.first.inputs_diverged
    assert all(weight.grad is None for weight in port.parameters())


@pytest.mark.parametrize("isolate", [False, True])
def test_models_are_left_as_they_were(isolate):
    model = nn.Sequential(nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(4, 2))
    port, state = changed(model), torch.get_rng_state()
    assert localize_divergence(model, port, X, isolate=isolate).first is None
    with pytest.raises(RuntimeError):
        localize_divergence(model, port, X, inputs_b=X[..., :3], isolate=isolate)
    assert torch.equal(torch.get_rng_state(), state)
    assert not model[0].running_mean.any() and not port[0].num_batches_tracked
    parts = [*model.modules(), *port.modules()]
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in parts)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_on_cuda_the_host_does_not_wait_for_each_layer(dtype):
    device = gpu_device("cuda")
    model, port = network().to(device), network().to(device, dtype)
    localize_divergence(model, port, X)
    hooks = []
    for part in (model, port):
        hooks.append(part[0].register_forward_hook(lambda *_: torch.cuda.set_sync_debug_mode(2)))
        hooks.append(part[3].register_forward_hook(lambda *_: torch.cuda.set_sync_debug_mode(0)))
    try:
        assert localize_divergence(model, port, X).first is None
    finally:
        torch.cuda.set_sync_debug_mode(0)
    for hook in hooks:
        hook.remove()
    port[2].up.weight.data.mul_(1.03)
    for reference, budget in ((model, 0), (network(), 10)):
        assert localize_divergence(reference, port, X, memory_budget_mb=budget).first.name == "2.up"
