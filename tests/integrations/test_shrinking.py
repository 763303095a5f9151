"""shrink_config and ModelLoader."""

import sys

import pytest
import torch
import transformers

from pytest_torch import ModelLoader, assert_outputs_close, shrink_config
from pytest_torch._integrations.hf_inputs import LENGTH, working_inputs
from pytest_torch._tensors.batches import seeded_batches
from support.failures import trees_differ
from support.models import VOCABULARY, new_tiny, tiny

default = transformers.AutoConfig.for_model


def kinds_of_module(model):
    return {type(part) for part in model.modules()}


def test_sizes():
    config = default("qwen2_moe", num_key_value_heads=4)
    assert shrink_config(config, layers=3, hidden_size=48, heads=6, rms_norm_eps=0.5) is config
    assert (config.num_hidden_layers, config.hidden_size, config.num_attention_heads) == (3, 48, 6)
    assert (config.intermediate_size, config.moe_intermediate_size) == (192, 96)
    assert (config.num_key_value_heads, config.num_experts, config.num_experts_per_tok) == (3, 4, 2)
    assert (config.vocab_size, config.rms_norm_eps) == (151936, 0.5)


@pytest.mark.parametrize(
    "name",
    "swin segformer deepseek_v3 gptj qwen2_vl jamba qwen3_next mamba2 gemma3n_text siglip "  # noqa: SIM905
    "gemma3_text llama4_text gpt_neo bart".split(),
)
def test_small_model_runs_and_keeps_every_kind_of_module(name):
    model = tiny(name)
    with torch.device("meta"):
        full = transformers.AutoModel.from_config(default(name))
    assert working_inputs(model, seeded_batches(0), batch=2)
    assert model.num_parameters() < 3_000_000
    assert kinds_of_module(model) >= kinds_of_module(full)
    assert set(getattr(model.config, "layer_types", ())) == set(
        getattr(full.config, "layer_types", ())
    )


def test_window_is_shorter_than_a_test_input():
    assert 1 < tiny("gemma3_text").config.sliding_window < LENGTH // 2


def test_special_tokens_stay_distinct_and_inside():
    config = shrink_config(default("whisper"), vocab_size=VOCABULARY)
    assert config.eos_token_id != config.decoder_start_token_id
    assert max(config.eos_token_id, config.decoder_start_token_id) < VOCABULARY
    assert config.pad_token_id == config.eos_token_id


def test_sub_configs_and_dotted_overrides():
    config = shrink_config(default("clip"), **{"vision_config.image_size": 32})
    assert config.text_config.hidden_size == config.vision_config.hidden_size == 64
    assert config.vision_config.image_size == 32
    with pytest.raises(ValueError, match="no sub-config 'audio'"):
        shrink_config(config, **{"audio.rate": 1})
    with pytest.raises(ValueError, match="multiple of heads"):
        shrink_config(config, heads=5)


def test_broken_model_names_the_field_to_override():
    with pytest.raises(ValueError, match=r"does not run; override .*num_conv_pos_embedding_groups"):
        new_tiny("wav2vec2", hidden_size=40)
    assert new_tiny("wav2vec2", hidden_size=40, num_conv_pos_embedding_groups=4)


def test_tiny_is_seeded_cached_and_leaves_its_arguments_alone(tmp_path):
    loader, config, state = ModelLoader(), default("gpt2", vocab_size=50), torch.get_rng_state()
    model = loader.hf_tiny(config)
    assert torch.equal(torch.get_rng_state(), state) and config.n_layer == 12
    assert model is loader.hf_tiny(config) and not model.training
    config.save_pretrained(tmp_path)
    assert_outputs_close(loader.hf_tiny(tmp_path).state_dict(), model.state_dict())
    assert trees_differ(loader.hf_tiny(config, seed=1).state_dict(), model.state_dict())
    head = loader.hf_tiny(config, auto_class="GPT2LMHeadModel", dtype="bfloat16")
    assert head.lm_head.weight.dtype is torch.bfloat16


def test_weights_are_not_rounded_to_the_dtype_of_the_config():
    plain, named = (default("gpt2", vocab_size=50, dtype=dtype) for dtype in (None, "bfloat16"))
    assert_outputs_close(*(ModelLoader().hf_tiny(config).state_dict() for config in (plain, named)))


def test_pretrained_and_zoos(tmp_path, model_loader):
    tiny("bert").save_pretrained(tmp_path)
    assert_outputs_close(model_loader.hf(tmp_path).state_dict(), tiny("bert").state_dict())
    assert model_loader.timm("test_resnet", num_classes=3)(torch.ones(1, 3, 32, 32)).shape == (1, 3)
    assert not model_loader.torchvision("squeezenet1_1").training


def test_missing_class_or_package(monkeypatch):
    with pytest.raises(ValueError, match="no class 'AutoModelForCats'"):
        new_tiny("gpt2", "AutoModelForCats")
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ImportError, match="pip install timm"):
        ModelLoader().timm("resnet18")
