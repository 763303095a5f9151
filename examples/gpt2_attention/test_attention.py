"""Does GPT-2 give the same output with SDPA attention as with the eager one?

Run with `--capture=no` to see the report.
"""

import copy
import timeit

import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config

from pytest_torch import assert_outputs_close, diff_outputs

# The two sum in different orders. Through six pretrained layers that outgrows float32's default.
TOLERANCE = {"rtol": 1e-5, "atol": 1e-4}
pytestmark = pytest.mark.torch_tolerance(float32=TOLERANCE)


@pytest.fixture(params=["from_config", "pretrained"])
def eager(request, torch_seed, torch_device):
    if request.param == "pretrained":
        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    else:
        model = AutoModelForCausalLM.from_config(GPT2Config(n_layer=4))
    model.set_attn_implementation("eager")
    return model.to(torch_device).eval()


@pytest.fixture
def sdpa(eager):
    model = copy.deepcopy(eager)
    model.set_attn_implementation("sdpa")
    return model


@pytest.fixture
def ids(make_tensor):
    return make_tensor(4, 128, dtype=torch.long, high=50_257)


def milliseconds(check, *operands, **options):
    return 1e3 * min(timeit.repeat(lambda: check(*operands, **options), number=1, repeat=5))


@torch.no_grad()
def test_sdpa_agrees_on_the_whole_output(eager, sdpa, ids):
    expected, actual = eager(ids, use_cache=True), sdpa(ids, use_cache=True)

    assert_outputs_close(actual, expected)

    print(f"\n\n{diff_outputs(actual, expected)}: the logits and the key-value cache.")
    ours = milliseconds(assert_outputs_close, actual.logits, expected.logits)
    theirs = milliseconds(torch.testing.assert_close, actual.logits, expected.logits, **TOLERANCE)
    print(
        f"{actual.logits.numel():,} logits take {ours:.1f} ms here and {theirs:.1f} ms in "
        f"torch.testing.assert_close: {theirs / ours:.0f}x faster."
    )


@torch.no_grad()
def test_a_planted_bug_is_caught(eager, sdpa, ids):
    # A port that folds the attention scale into the last layer's keys, and so applies it twice.
    projection, width = sdpa.transformer.h[-1].attn.c_attn, sdpa.config.n_embd
    projection.weight[:, width : 2 * width] /= 8
    projection.bias[width : 2 * width] /= 8

    with pytest.raises(AssertionError, match=r"(?s)\.keys: .*expected \* 0\.125") as failure:
        assert_outputs_close(sdpa(ids, use_cache=True), eager(ids, use_cache=True))

    print(f"\n\nWith a planted bug:\n{failure.value}")
