"""check_inference_contract."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from pytest_torch import CheckResult, ContractReport, check_inference_contract
from support.backends import gpu_device
from support.failures import rejects
from support.models import Wrapped, mlp

pytestmark = pytest.mark.usefixtures("torch_seed")


def failures(model, inputs=None, **options):
    inputs = torch.randn(3, 4) if inputs is None else inputs
    report = check_inference_contract(model, inputs, raise_on_failure=False, **options)
    return {result.name: result for result in report.failures}


class Stateful(nn.Linear):
    def __init__(self, change):
        super().__init__(4, 4)
        self.register_buffer("calls", torch.zeros(1), persistent=False)
        self.change = change
        self.eval()

    def forward(self, x):
        self.change(self)
        return super().forward(x)


def test_healthy_model_and_its_report():
    report = check_inference_contract(mlp(nn.BatchNorm1d(8)), torch.randn(3, 4), devices=[])
    assert str(report).splitlines() == [
        "Inference contract: 5 passed, 0 failed, 2 skipped",
        "  [PASS] eval_mode",
        "  [PASS] finite_outputs",
        "  [PASS] deterministic",
        "  [PASS] batch_invariance",
        "  [SKIP] device_parity (no other device is available)",
        "  [SKIP] dtype_parity (no dtypes given)",
        "  [PASS] no_state_mutation",
    ]


def test_report_of_a_failure():
    report = ContractReport([CheckResult("deterministic", "fail", "one\ntwo", "look")])
    assert rejects(report.raise_if_failed).splitlines()[1:] == [
        "  [FAIL] deterministic",
        "    one",
        "    two",
        "    hint: look",
    ]


def test_training_mode_is_named_as_the_cause():
    model = mlp(nn.BatchNorm1d(8), nn.Dropout()).train()
    found = failures(model, devices=[])
    assert list(found) == ["eval_mode", "deterministic", "batch_invariance", "no_state_mutation"]
    assert "6 module(s) in training mode: <root>, 0" in found["eval_mode"].message
    assert "1.running_mean" in found["no_state_mutation"].message
    assert all("model.eval()" in result.hint for result in found.values())
    assert all(part.training for part in model.modules())


def test_hints_need_evidence():
    random = failures(Wrapped(lambda layer, x: F.dropout(layer(x))).train())["deterministic"]
    assert random.hint.startswith("the model draws random numbers")
    drifting = Stateful(lambda model: model.bias.data.add_(1)).train()
    assert failures(drifting)["deterministic"].hint == ""


def test_nonfinite_output():
    found = failures(Wrapped(lambda layer, x: {"y": layer(x) / 0}))
    assert list(found) == ["finite_outputs"]
    assert "output['y'] has 0 NaN and 12 Inf" in found["finite_outputs"].message


def test_reused_output_buffer_does_not_hide_randomness():
    buffer = torch.zeros(3, 4)
    assert failures(lambda x: buffer.normal_(), checks=["deterministic"])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda model: model.calls.add_(1), "calls: 1/1 elements changed"),
        (lambda model: model.register_buffer("memo", torch.ones(1)), "memo: appeared"),
        (lambda model: setattr(model, "calls", None), "calls: vanished"),
        (lambda model: model.weight.data.fill_(1), "weight: 16/16 elements changed"),
    ],
)
def test_state_mutation(change, named):
    assert named in failures(Stateful(change))["no_state_mutation"].message


def test_writing_into_an_input():
    x = torch.randn(3, 4)
    before = x.clone()
    found = failures(Wrapped(lambda layer, x: layer(x.relu_())), x)
    assert list(found) == ["no_state_mutation"]
    assert "wrote into 1 of its input tensors" in found["no_state_mutation"].message
    assert torch.equal(x, before)


def test_dtype_parity():
    assert not failures(mlp(), dtypes=[torch.bfloat16, "float64"])
    cancelling = Wrapped(lambda layer, x: layer(x) + 1000 - 1000)
    assert (
        "torch.bfloat16 differs" in failures(cancelling, dtypes="bfloat16")["dtype_parity"].message
    )
    assert not failures(cancelling, dtypes="bfloat16", dtype_atol=10, atol=1e-3)
    fixed = Wrapped(lambda layer, x: layer(x.float()))
    assert "raises RuntimeError" in failures(fixed, dtypes="bfloat16")["dtype_parity"].message


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cuda", "xpu"])
def test_device_parity(name):
    device = gpu_device(name)
    convolutions = nn.Sequential(nn.Conv2d(32, 64, 3), nn.Conv2d(64, 8, 3)).eval()
    for home in ("cpu", device):
        report = check_inference_contract(convolutions.to(home), torch.randn(2, 32, 16, 16))
        assert CheckResult("device_parity", "pass") in report.results
    for fault in (lambda f, x: f(x) + torch.ones(4), lambda f, x: f(x) + x.is_cpu):
        assert list(failures(Wrapped(fault))) == ["device_parity"]


def test_what_does_not_apply_is_skipped():
    report = check_inference_contract(torch.tanh, torch.randn(1, 4))
    passed = [result.name for result in report.results if result.status == "pass"]
    assert report.ok and passed == ["finite_outputs", "deterministic"]


@pytest.mark.parametrize(
    "options", [{"checks": ["finite"]}, {"skip": "nope"}, {"checks": []}, {"dtypes": ["float7"]}]
)
def test_bad_selection_is_refused_before_any_run(options):
    with pytest.raises(ValueError, match=r"unknown|no check"):
        check_inference_contract(lambda x: 1 / 0, torch.ones(2), **options)
