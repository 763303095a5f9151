"""Padding, masks, causality and packing."""

import pytest
import torch
from torch import nn

import pytest_torch as pt
from support.failures import rejects
from support.models import Attention, new_tiny, tiny, tokens

pytestmark = pytest.mark.usefixtures("torch_seed")


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [4, 8])
def test_padding(side, length):
    inputs = tokens(length=length, padding=side)
    pt.assert_padding_invariant(Attention(), inputs, side=side)
    message = rejects(pt.assert_padding_invariant, Attention(uses_mask=False), inputs, side=side)
    assert message.startswith("Padding invariance violated") and "output['states']" in message
    message = rejects(pt.assert_padding_invariant, Attention(pools_padding=True), inputs, side=side)
    assert "output['pooled']" in message and "output['states']" not in message


def test_absolute_positions_allow_padding_on_the_right_only():
    model, inputs = tiny("gpt2", "AutoModelForCausalLM"), tokens(labels="lm")
    pt.assert_padding_invariant(model, inputs)
    assert "logits" in rejects(pt.assert_padding_invariant, model, inputs, side="left")


def test_mask():
    pt.assert_mask_invariant(Attention(), tokens())
    message = rejects(pt.assert_mask_invariant, Attention(uses_mask=False), tokens())
    assert message.startswith("Mask invariance violated (masked tokens leak): 2 problem(s)")
    assert "pooled" in rejects(pt.assert_mask_invariant, Attention(pools_padding=True), tokens())


def test_attention_weights_have_two_dims_of_positions():
    model = new_tiny("bert", _attn_implementation="eager")
    inputs = {**tokens(), "output_attentions": True, "output_hidden_states": True}
    pt.assert_padding_invariant(model, inputs)
    pt.assert_mask_invariant(model, inputs)


@pytest.mark.parametrize(
    ("check", "inputs", "cause"),
    [
        (pt.assert_mask_invariant, tokens(padding=None), "masks no position"),
        (pt.assert_mask_invariant, {"input_ids": torch.ones(2, 2)}, "'attention_mask'"),
        (pt.assert_padding_invariant, torch.ones(2, 2), "must be a dict"),
        (pt.assert_causal, tokens(length=1), "at least 2 positions"),
        (pt.assert_packing_isolated, tokens(), "give lengths="),
    ],
)
def test_vacuous_inputs(check, inputs, cause):
    with pytest.raises(ValueError, match=cause):
        check(Attention(), inputs)


@pytest.mark.parametrize(
    "sees",
    [
        None,
        lambda q, k: k <= q + 1,
        lambda q, k: (k <= q) | (q == 5),
        lambda q, k: k // 2 <= q // 2,
    ],
    ids=["everything", "one ahead", "in one row", "in blocks"],
)
def test_seeing_the_future(sees):
    pt.assert_causal(Attention(torch.ge), tokens())
    message = rejects(pt.assert_causal, Attention(sees), tokens())
    assert message.startswith("Causality violated") and "output['states']" in message


def test_causal_convolution_over_the_last_dim():
    signal, convolution = torch.randn(2, 3, 40), nn.Conv1d(3, 3, 3)
    pt.assert_causal(nn.Sequential(nn.ConstantPad1d((2, 0), 0), convolution), signal, seq_dim=-1)
    centred = nn.Sequential(nn.ConstantPad1d(1, 0), convolution)
    assert "Causality" in rejects(pt.assert_causal, centred, signal, seq_dim=-1)


def test_causality_needs_an_output_per_position():
    with pytest.raises(ValueError, match="no output has a value for each position"):
        pt.assert_causal(lambda x: x.sum(1), torch.randn(2, 4, 4))


def test_causality_of_real_models():
    pt.assert_causal(tiny("t5"), {**tokens(), "decoder_input_ids": tokens()["input_ids"]})
    assert "last_hidden_state" in rejects(pt.assert_causal, tiny("bert"), tokens())


@pytest.mark.parametrize(
    ("query", "key"), [(q, k) for q in range(3) for k in range(3) if q != k], ids=str
)
def test_packing_finds_a_leak_between_any_two(query, key):
    ids, segment = tokens(length=9, padding=None)["input_ids"], torch.arange(9) // 3
    isolated = Attention(lambda q, k: segment[q] == segment[k])
    pt.assert_packing_isolated(isolated, ids, lengths=[3, 3, 3])
    leaking = Attention(
        lambda q, k: (segment[q] == segment[k]) | ((segment[q] == query) & (segment[k] == key))
    )
    assert "leak" in rejects(pt.assert_packing_isolated, leaking, ids, lengths=[3, 3, 3])


def test_transformers_isolates_packed_rows_only_without_a_mask():
    model, inputs = tiny("llama", "AutoModelForCausalLM"), tokens(padding=None)
    packed = {"position_ids": torch.tensor([[0, 1, 2, 0, 1, 0, 1, 2]]), "use_cache": False}
    pt.assert_packing_isolated(model, {"input_ids": inputs["input_ids"], **packed})
    assert "logits" in rejects(pt.assert_packing_isolated, model, {**inputs, **packed})
