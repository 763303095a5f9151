"""--torch-model."""

import pytest
import transformers

from pytest_torch._suites.zero_code.specs import CHECKS, DEFAULT_CHECKS
from support.models import tiny

BY_DEFAULT = 1 + len(DEFAULT_CHECKS)

MODELS = """
import torch, transformers
from torch import nn
from support.models import Attention, new_tiny

def linear(): return nn.Sequential(nn.Linear(5, 3), nn.Dropout())
def convolution(): return nn.Conv2d(2, 3, 3)
def recurrent(): return nn.LSTM(3, 4, batch_first=True)
def encoder(): return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
def embedding(): return nn.Embedding(7, 3)
def unmasked(): return Attention(uses_mask=False)
def sequence_first(): return nn.GRU(3, 4)
def number(): return 3

class Examples(nn.Bilinear):
    def __init__(self): super().__init__(2, 3, 4)
    def example_inputs(self, batch): return torch.randn(batch, 2), torch.randn(batch, 3)

class ZeroHead(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 4), nn.Linear(4, 2))
        nn.init.zeros_(self[1].weight)

class Deaf(nn.Linear):
    def __init__(self): super().__init__(4, 2)
    def forward(self, x): return super().forward(x * 0)

class Root(nn.Linear):
    def __init__(self): super().__init__(4, 2)
    def forward(self, x): return super().forward(x) + (self.bias * 0).sqrt()

class Unsaved(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.scale = torch.rand(2)
    def forward(self, x): return super().forward(x) * self.scale

def sees_the_future():
    model = new_tiny("gpt2", "AutoModelForCausalLM", seed=torch.initial_seed())
    model.transformer.h[1].mlp.register_forward_hook(lambda _, __, out: out + out.roll(-1, 1))
    return model
"""


@pytest.fixture
def model_run(run, pytester):
    pytester.makepyfile(zoo=MODELS)

    def run_on(spec, *options):
        return run("def test(): 1 / 0", f"--torch-model={spec}", "--torch-device=cpu", *options)

    return run_on


def healthy(result):
    result.assert_outcomes(passed=BY_DEFAULT, deselected=len(CHECKS) - len(DEFAULT_CHECKS))


def only_failure(result):
    (line,) = (line for line in result.outlines if line.startswith("FAILED"))
    return line.split()[1].partition("[")[0].removeprefix("torch-model::")


@pytest.mark.parametrize(
    "name", ["linear", "convolution", "recurrent", "encoder", "embedding", "Examples", "ZeroHead"]
)
def test_inputs_are_inferred(model_run, name):
    healthy(model_run(f"zoo.py:{name}"))


@pytest.mark.parametrize("name", ["gpt2", "bert", "t5", "vit", "clip", "whisper", "wav2vec2"])
def test_each_kind_of_transformers_model(model_run, pytester, name):
    transformers.AutoConfig.for_model(name).save_pretrained(pytester.path / name)
    healthy(model_run(f"hf-tiny:{name}"))


@pytest.mark.parametrize("spec", ["timm:test_resnet", "torchvision:squeezenet1_1"])
def test_zoos(model_run, spec):
    healthy(model_run(spec))


def test_pretrained_with_a_head(model_run, pytester):
    tiny("llama", "AutoModelForCausalLM").save_pretrained(pytester.path / "saved")
    result = model_run("hf:saved@AutoModelForCausalLM", "--torch-model-pretrained")
    healthy(result)
    result.stdout.fnmatch_lines(
        ["pytest-torch: testing hf:saved@* (pretrained); checks: contract*"]
    )


def test_ids_and_choice_of_checks(model_run):
    result = model_run("zoo:linear", "--torch-model-checks=Export, compile", "-v")
    result.assert_outcomes(passed=3)
    names = ("builds", "export_parity", "compile_parity")
    result.stdout.fnmatch_lines([f"torch-model::test_{n}?zoo:linear-cpu?*PASSED*" for n in names])


def test_paths_are_collected_too(model_run):
    model_run("zoo:linear", "test_it.py").assert_outcomes(passed=BY_DEFAULT, failed=1)


@pytest.mark.parametrize(
    ("name", "test", "message"),
    [
        ("Deaf", "test_inference_contract", "The output ignores its input"),
        ("Root", "test_gradients_finite", "gradient of bias has 2 NaN"),
        ("Unsaved", "test_checkpoint_roundtrip", "plain tensor attributes"),
        ("sees_the_future", "test_invariance", "Causality violated"),
    ],
)
def test_faults(model_run, name, test, message):
    result = model_run(f"zoo.py:{name}")
    assert only_failure(result) == test and message in str(result.stdout)


def test_given_inputs(model_run):
    inputs = "--torch-model-inputs=input_ids=long:3x8:50, attention_mask=mask:3x8"
    healthy(model_run("support.models:Attention", inputs))
    assert "masked tokens leak" in str(model_run("zoo:unmasked", inputs).stdout)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("zoo:sequence_first", "--torch-model-inputs"),
        ("zoo:number", "must give an nn.Module"),
        ("zoo:absent", "no attribute 'absent'"),
        ("absent.py:Model", "there is no file"),
        ("timm:resnet19", "Unknown model"),
        ("torchvision:resnet19", "Unknown model"),
    ],
)
def test_model_that_does_not_build(model_run, spec, cause):
    result = model_run(spec)
    result.assert_outcomes(failed=1, skipped=BY_DEFAULT - 1)
    assert only_failure(result) == "test_builds"
    assert f"Cannot test {spec}" in str(result.stdout) and cause in str(result.stdout)


def test_bundle_replays(model_run, pytester):
    model_run("zoo:Deaf", "--torch-repro-dir=bundles").stdout.fnmatch_lines(["replay: *zoo:Deaf"])
    (bundle,) = (pytester.path / "bundles").iterdir()
    model_run("zoo:Deaf", f"--torch-repro={bundle}").assert_outcomes(failed=1, passed=0)
