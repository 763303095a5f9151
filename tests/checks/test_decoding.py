"""assert_generation_equal and assert_cache_equivalent."""

import copy

import pytest
import torch

from pytest_torch import assert_cache_equivalent, assert_generation_equal
from support.failures import rejects
from support.models import tiny, tokens


def language_model(name="llama"):
    return copy.deepcopy(tiny(name, "AutoModelForCausalLM"))


def test_generation():
    model, port, inputs = language_model(), language_model(), tokens(padding="left")
    port.generation_config.do_sample = True
    assert_generation_equal(port, model, inputs, max_new_tokens=4, pad_token_id=0)
    port.lm_head.weight.data.neg_()
    message = rejects(assert_generation_equal, port, model, inputs["input_ids"], max_new_tokens=4)
    assert "row 0: first difference at position 8" in message


def test_generation_by_the_users_function():
    def generate(model, ids, count, kwargs):
        return model(ids)[:, : count + kwargs["more"]]

    ids, options = torch.arange(8)[None], {"generate": generate, "max_new_tokens": 2}
    assert_generation_equal(lambda x: x % 4, torch.clone, ids, more=2, **options)
    message = rejects(assert_generation_equal, lambda x: x % 4, torch.clone, ids, more=3, **options)
    assert "position 4" in message


@pytest.mark.parametrize("options", [{}, {"prefill": 1, "step": 3}], ids=str)
@pytest.mark.parametrize("padding", ["left", "right", None])
def test_cache(options, padding):
    assert_cache_equivalent(language_model("mistral"), tokens(padding=padding), **options)


def test_positions_that_restart_with_each_step():
    model = language_model("gpt2")
    assert_cache_equivalent(model, tokens()["input_ids"])
    model.transformer.wpe.register_forward_pre_hook(lambda _, args: args[0] - args[0].min())
    message = rejects(assert_cache_equivalent, model, tokens()["input_ids"])
    assert "from position 4 differs from the full pass" in message and "logits" in message


def test_encoder_decoder_cache():
    inputs = {**tokens(), "decoder_input_ids": tokens(padding=None)["input_ids"]}
    assert_cache_equivalent(tiny("t5", "AutoModelForSeq2SeqLM"), inputs)


def test_nothing_to_decode():
    with pytest.raises(ValueError, match="returns none of"):
        assert_cache_equivalent(tiny("bert"), tokens())
    with pytest.raises(ValueError, match="leaves none"):
        assert_cache_equivalent(language_model(), tokens(), prefill=8)
