"""assert_batch_invariant."""

import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

from pytest_torch import assert_batch_invariant
from support.failures import rejects

pytestmark = pytest.mark.usefixtures("torch_seed")


def violation(model, inputs):
    message = rejects(assert_batch_invariant, model, inputs)
    assert message.startswith("Batch invariance violated")
    return message


@pytest.mark.parametrize(
    "build",
    [torchvision.models.resnet18, lambda: timm.create_model("mobilenetv3_small_050")],
    ids=["torchvision", "timm"],
)
def test_image_model_passes_only_in_eval_mode(build):
    model, images = build(), torch.randn(3, 3, 64, 64)
    assert_batch_invariant(model.eval(), images, atol=1e-4)
    assert "training mode" in violation(model.train(), images)
    assert model.training


def test_language_model_with_its_cache():
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=16, vocab_size=50)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(50, (2, 6))
    assert_batch_invariant(model, {"input_ids": ids, "labels": ids, "use_cache": True})

    model.transformer.h[1].register_forward_pre_hook(lambda _, x: (x[0] + x[0].mean(0), *x[1:]))
    message = violation(model, {"input_ids": ids})
    assert "output['logits'] (sample 0)" in message and "layers[1].keys" in message
    assert "layers[0]" not in message


def test_only_the_spoiled_sample_is_named():
    message = violation(lambda x: x + (torch.arange(len(x)) == 2)[:, None], torch.randn(4, 3))
    assert "1 problem(s)" in message and "(sample 2)" in message


def test_model_that_raises_on_one_sample():
    assert "alone it raises ValueError" in violation(nn.BatchNorm1d(3), torch.randn(4, 3))


@pytest.mark.parametrize("width", [1, 4, 5])
def test_squeezed_batch_dim(width):
    assert "Shape mismatch" in violation(lambda x: x.squeeze(), torch.randn(4, width))


def test_dims_that_only_happen_to_match_the_batch():
    assert_batch_invariant(nn.LSTM(3, 2, num_layers=2, batch_first=True), torch.randn(2, 5, 3))
    assert_batch_invariant(lambda x: (x, x.mean(0)), torch.randn(3, 3))


def test_output_that_pairs_samples():
    assert_batch_invariant(lambda x, y: x @ y.T, (torch.randn(3, 4), torch.randn(3, 4)))
    violation(lambda x, y: (x @ y.T).softmax(-1), (torch.randn(3, 4), torch.randn(3, 4)))


def test_unbatched_inputs_go_whole_and_none_is_written_to():
    x, scale = torch.randn(4, 3), torch.randn(3)
    before = x.clone()
    assert_batch_invariant(lambda n, x, scale: x.mul_(scale) + n, [torch.tensor(2), x, scale])
    assert torch.equal(x, before)


def test_reused_output_buffer_hides_nothing():
    buffer = torch.empty(4, 3)
    violation(
        lambda x: buffer[: len(x)].copy_(x + (len(x) > 1) * (torch.arange(len(x)) == 0)[:, None]),
        torch.randn(4, 3),
    )


def test_tolerance_is_used():
    assert_batch_invariant(lambda x: x + len(x) / 1000, torch.randn(4, 3), atol=0.01)


@pytest.mark.parametrize(
    "model, inputs, cause",
    [
        (torch.relu, torch.ones(1, 3), "at least 2"),
        (torch.relu, torch.tensor(1.0), "no input tensor"),
        (torch.sum, torch.ones(4, 3), "needs an output"),
    ],
)
def test_vacuous(model, inputs, cause):
    with pytest.raises(ValueError, match=cause):
        assert_batch_invariant(model, inputs)


def test_ragged_batch():
    rows = torch.nested.nested_tensor([torch.randn(3, 4), torch.randn(2, 4)], layout=torch.jagged)
    assert_batch_invariant(nn.Linear(4, 2), rows)
    violation(lambda x: x * x.size(0), rows)
