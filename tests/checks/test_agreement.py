"""compare_outputs, assert_models_agree and assert_matches_reference."""

import copy
import dataclasses
import math

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from pytest_torch import assert_matches_reference, assert_models_agree, compare_outputs
from support.failures import rejects
from support.holders import Plain, cache
from support.tensors import NAN, ramp, tensor

pytestmark = pytest.mark.usefixtures("torch_seed")


def test_metrics_of_a_worked_example():
    reference = tensor([[3, 4], [1, 0], [0, 0], [0, 0]])
    candidate = tensor([[4, 3], [2, 0], [0, 0], [1, 0]], "bfloat16")
    metrics = dataclasses.astuple(compare_outputs(reference, candidate))
    assert metrics == pytest.approx((1, 4 / 8, (24 / 25 + 1 + 1 + 0) / 4, 3 / 4, 2 / math.sqrt(26)))


@pytest.mark.parametrize("shape", [(), (5, 1)], ids=str)
def test_width_one_has_no_top1(shape):
    metrics = compare_outputs(torch.ones(shape), torch.ones(shape))
    assert metrics.top1_agreement is None and metrics.cosine_similarity == 1


@pytest.mark.parametrize(
    "select, error",
    [
        (None, 1),
        ("output['b'][0]", 2),
        ('["b"][0]', 2),
        ("a", 1),
        ("ids", 3),
        (lambda output: output["b"][0], 2),
    ],
)
def test_selection(select, error):
    reference = {"ids": torch.arange(3), "a": ramp(3), "b": [ramp(3).numpy()]}
    candidate = {"b": [ramp(3) + 2], "a": ramp(3) + 1, "ids": torch.arange(3) + 3}
    assert compare_outputs(reference, candidate, select=select).max_abs_error == error


def test_outputs_that_cannot_be_measured():
    assert "Shape mismatch" in rejects(compare_outputs, ramp(2, 3), ramp(3))
    with pytest.raises(ValueError, match=r"which has output\['a'\]"):
        compare_outputs({"a": ramp(3)}, {"a": ramp(3)}, select="b")
    with pytest.raises(ValueError, match="no float tensor"):
        compare_outputs(torch.arange(3), torch.arange(3))
    with pytest.raises(ValueError, match="empty"):
        compare_outputs(ramp(0, 3), ramp(0, 3))


def test_bfloat16_port_agrees_and_a_broken_one_does_not():
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=32, vocab_size=50)
    reference, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(50, (4, 16))
    port = copy.deepcopy(reference).bfloat16()
    limits = {"min_top1": 0.9, "min_cosine": 0.999, "max_abs": 0.05}
    metrics = assert_models_agree(reference, port, ids, **limits)
    assert 0 < metrics.relative_l2_error < 0.02

    port.transformer.ln_f.weight.data[::2] *= -1
    message = rejects(assert_models_agree, reference, port, ids, **limits)
    assert all(name in message for name in limits)


def test_candidate_inputs_and_selection():
    x = torch.randn(4, 3)
    metrics = assert_models_agree(
        lambda x: {"loss": x.sum(), "ids": x.argsort()},
        lambda *, doubled: {"ids": doubled.argsort()},
        x,
        inputs_candidate={"doubled": x * 2},
        select="ids",
        max_abs=0,
    )
    assert metrics.top1_agreement == 1


@pytest.mark.parametrize("limit", [{"min_top1": 0}, {"min_cosine": -1}, {"max_abs": math.inf}])
def test_nan_fails_every_limit(limit):
    assert "NaN" in rejects(
        assert_models_agree, torch.clone, lambda x: x * NAN, ramp(2, 3), **limit
    )


@pytest.mark.parametrize(
    "limits",
    [{}, {"min_top1": 99}, {"min_cosine": NAN}, {"max_abs": -1}, {"min_top1": 0.5}],
    ids=str,
)
def test_missing_or_meaningless_limits(limits):
    with pytest.raises(ValueError):
        assert_models_agree(torch.clone, torch.clone, ramp(4, 1), **limits)


def test_reference_as_a_callable_or_a_ready_output():
    def model(x):
        return {"double": x * 2, "other": torch.rand(1)}

    x = ramp(3)
    assert_matches_reference(model, model, x, select="double")
    assert_matches_reference(model, x * 2, x, select="double")
    assert_matches_reference(model, x * 2.01, x, select="double", rtol=0.01)
    assert "output['other']" in rejects(assert_matches_reference, model, model, x)
    assert "scaled" in rejects(assert_matches_reference, model, x * 4 + 4, x + 1, select="double")


def test_references_that_return_nothing_are_refused():
    with pytest.raises(ValueError, match="nothing would be compared"):
        assert_matches_reference(lambda x: None, lambda x: None, ramp(3))


class ShiftThenProject(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = 1.0
        self.proj = nn.Linear(4, 2)

    def forward(self, x):
        x += self.shift
        return self.proj(x)


def test_model_that_writes_into_its_input():
    reference = ShiftThenProject().eval()
    port = copy.deepcopy(reference)
    assert_matches_reference(port, reference, torch.randn(3, 4))
    port.shift = 0.0
    for model, other in [(port, reference), (reference, port)]:  # Whichever of them runs first.
        rejects(assert_matches_reference, model, other, torch.randn(3, 4))
        rejects(assert_models_agree, model, other, torch.randn(3, 4), max_abs=1e-6)


def test_models_that_share_an_output_buffer():
    buffer = torch.empty(3)
    models = (lambda x: buffer.copy_(x)), (lambda x: buffer.copy_(x + 1))
    rejects(assert_matches_reference, *models, ramp(3))
    rejects(assert_models_agree, *models, ramp(3), max_abs=0.5)


def test_each_run_gets_its_own_caches_generators_and_objects():
    def model(past, generator, numbers, state, log):
        keys, _ = past.update(torch.ones(1, 1, 1, 1), torch.ones(1, 1, 1, 1), 0)
        state.x += 1
        log.append(0)
        return keys, torch.rand(2, generator=generator), numbers.random(), state.x, len(log)

    state = Plain(np.zeros(2))
    inputs = cache(ramp(3)), torch.Generator(), np.random.default_rng(0), state, []
    assert_matches_reference(model, model, inputs)
    assert inputs[0].get_seq_length() == 3 and not state.x.any()


def test_copies_keep_strides_aliases_and_inference_mode():
    x = ramp(4, 6).requires_grad_()[:, ::2]
    wide = ramp(3).expand(4, 3)

    def describe(a, b, c):
        return a.stride(), c.stride(), a is b, torch.is_inference_mode_enabled(), a, c

    assert_matches_reference(describe, ((6, 2), (0, 1), True, True, x, wide), (x, x, wide))


def test_iterator_input_is_refused_and_iterator_output_is_read():
    with pytest.raises(ValueError, match=r"inputs\[0\] can be read only once"):
        assert_matches_reference(sum, sum, (iter([ramp(2)]),))
    assert_matches_reference(iter, iter, ramp(2, 2))
    rejects(assert_matches_reference, iter, lambda x: iter(x + 1), ramp(2, 2))
