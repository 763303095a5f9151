"""Healthy transformers models, with their caches on, raise no false alarm."""

import copy

import pytest

import pytest_torch as pt
from pytest_torch._integrations.hf_inputs import working_inputs
from pytest_torch._tensors.batches import seeded_batches
from pytest_torch._tensors.inputs import run_forward
from support.models import tiny, tokens

pytestmark = pytest.mark.usefixtures("torch_seed")

DECODERS = "gpt2 llama gemma2 mixtral deepseek_v3 gptj mamba2 jamba qwen3_next".split()  # noqa: SIM905
OTHERS = "bert t5 bart vit swin clip siglip whisper wav2vec2".split()  # noqa: SIM905


def subject(name):
    model = tiny(name, "AutoModelForCausalLM") if name in DECODERS else tiny(name)
    inputs = working_inputs(model, seeded_batches(0), batch=2)
    return model, {**inputs, "use_cache": True} if "use_cache" in inputs else inputs


@pytest.mark.parametrize("name", DECODERS + OTHERS)
def test_eager_checks(name, tmp_path):
    model, inputs = subject(name)
    report = pt.check_inference_contract(model, inputs)
    assert pt.CheckResult("batch_invariance", "pass") in report.results
    pt.assert_layout_invariant(model, inputs)
    pt.assert_matches_reference(copy.deepcopy(model), model, inputs)
    for format in ("torch", "safetensors"):
        pt.assert_checkpoint_roundtrip(lambda: type(model)(model.config), inputs, format=format)
    for update in (True, False):
        pt.Golden(tmp_path / "it.pt", update).check(run_forward(model, inputs))


@pytest.mark.parametrize("name", DECODERS)
def test_checks_of_positions(name):
    model, inputs = tiny(name, "AutoModelForCausalLM"), tokens()
    pt.assert_padding_invariant(model, inputs)
    pt.assert_mask_invariant(model, inputs)
    pt.assert_causal(model, inputs)
    pt.assert_cache_equivalent(model, tokens(padding=None))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["gpt2", "gemma2", "t5"])
def test_compile_and_export(name):
    model, inputs = subject(name)
    pt.assert_compile_parity(model, inputs, backend="eager")
    pt.assert_export_parity(model, inputs)
