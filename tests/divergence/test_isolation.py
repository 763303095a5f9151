"""localize_divergence under the rounding of a lower precision."""

import pytest
import timm
import torch
from torch import nn

from pytest_torch import localize_divergence
from support.faults import Halved, NoResidual, WrongGradient, changed, mean_square, network
from support.models import new_tiny, tiny, tokens

pytestmark = pytest.mark.usefixtures("torch_seed")

halves = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
X = torch.randn(4, 9, 4, generator=torch.Generator().manual_seed(0))


@halves
@pytest.mark.parametrize("name", ["0", "1.norm", "1.up", "2.down", "3"])
def test_three_percent(dtype, name):
    port = network().to(dtype)
    assert localize_divergence(network(), port, X).first is None
    port.get_submodule(name).weight.data.mul_(1.03)
    report = localize_divergence(network(), port, X)
    assert [layer.name for layer in report.diverged] == [name]
    assert report.first.relative_error > report.first.rounding_limit
    assert "scaled by a constant" in report.weights[0] and "expected rounding" in str(report)


@halves
def test_fault_in_a_containers_own_code(dtype):
    report = localize_divergence(network(), changed(network(), "2", Halved).to(dtype), X)
    assert [layer.name for layer in report.diverged] == ["2"]
    assert (report.enclosing, report.operation.name) == ("2", "mul")
    report = localize_divergence(network(), changed(network(), "1", NoResidual).to(dtype), X)
    assert (report.first.name, report.reference_operation.name) == ("1", "add")


def test_a_tolerance_turns_isolation_off_unless_it_is_asked_for():
    port = network().bfloat16()
    port[1].up.weight.data.neg_()
    assert len(localize_divergence(network(), port, X, atol=0.05).diverged) > 1
    assert len(localize_divergence(network(), port, X, atol=0.05, isolate=True).diverged) == 1


@pytest.mark.parametrize("dtypes", [("bfloat16", "float32"), ("bfloat16",) * 2, ("float32",) * 2])
def test_other_pairs_of_dtypes(dtypes):
    model, port = (network().to(getattr(torch, dtype)) for dtype in dtypes)
    x = X.to(model[0].weight)
    assert localize_divergence(model, port, x, isolate=True).first is None
    port[2].act = nn.SiLU()
    assert localize_divergence(model, port, x, isolate=True).first.name == "2.act"


@halves
def test_backward(dtype):
    def loss(output):
        return output.float().square().mean()

    assert localize_divergence(network(), network().to(dtype), X, loss_fn=loss).first is None
    port = changed(network(), "2.act", WrongGradient).to(dtype)
    report = localize_divergence(network(), port, X, loss_fn=loss)
    assert [layer.label for layer in report.diverged] == ["2.act (backward)"]


def test_gradient_that_is_cut_off():
    port = network()
    port[2].up.register_forward_hook(lambda _, __, output: output.detach())
    for isolate in (False, True):
        report = localize_divergence(network(), port, X, loss_fn=mean_square, isolate=isolate)
        assert report.first.backward and report.first.name.startswith("2")


@pytest.mark.parametrize("name", ["gpt2", "llama", "mixtral", "t5"])
def test_transformers_with_their_caches(name):
    model, inputs = tiny(name), {**tokens(), "use_cache": True}
    inputs |= {"decoder_input_ids": inputs["input_ids"]} if name == "t5" else {}
    port = changed(model).bfloat16()
    report = localize_divergence(model, port, inputs, mask=inputs["attention_mask"])
    assert report.first is None and not report.notes
    faulty, layer = [item for item in port.named_modules() if hasattr(item[1], "weight")][-2]
    layer.weight.data.mul_(1.03)
    assert localize_divergence(model, port, inputs).first.name == faulty


def test_two_attentions_that_take_other_masks():
    model, port = new_tiny("llama", _attn_implementation="eager"), changed(tiny("llama")).bfloat16()
    report = localize_divergence(model, port, tokens(padding=None))
    assert report.first is None and "called with other arguments" in str(report)
    port.layers[1].self_attn.scaling *= 300
    assert localize_divergence(model, port, tokens(padding=None)).first


def test_convolutions_with_in_place_residuals():
    model, images = (
        timm.create_model("test_resnet", zero_init_last=False).eval(),
        torch.randn(2, 3, 32, 32),
    )
    port = changed(model).bfloat16()
    assert localize_divergence(model, port, images).first is None
    port.layer2[0].conv1.weight.data.mul_(1.03)
    assert localize_divergence(model, port, images).first.name == "layer2.0.conv1"
