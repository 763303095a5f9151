"""assert_accumulation_equivalent."""

import functools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from pytest_torch import assert_accumulation_equivalent as check
from pytest_torch import split_batch
from support.failures import rejects
from support.models import new_tiny, tokens
from support.training import batch, maker, mse


def stepping(divide=1, clears=True, due=0, schedules_always=False, gain=1):
    def make_step(count):
        def step(setup, data):
            loss = mse(setup.model, data)
            (loss / count**divide * (gain if count > 1 else 1)).backward()
            if updates := (setup.step_index + 1 - due) % count == 0:
                setup.optimizer.step()
                if clears:
                    setup.optimizer.zero_grad()
            if updates or schedules_always:
                setup.scheduler.step()
            return loss

        return step

    return make_step


@pytest.mark.filterwarnings("ignore:Detected call")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"divide": 0}, "gradients are 4x too big"),
        ({"divide": 2}, "gradients are 4x too small"),
        ({"clears": False}, "gradients are never cleared"),
        ({"due": 1}, "the optimizer steps at the wrong micro-batch: 1"),
        ({"schedules_always": True}, "the lr is"),
        ({"gain": 1.3}, None),
    ],
)
def test_faults_and_their_causes(dtype, fault, cause):
    make_setup = maker(nn.Dropout, decay=0.9, dtype=dtype)
    check(make_setup, batch(), stepping())
    message = rejects(check, make_setup, batch(), stepping(**fault))
    assert f"Likely cause: {cause}" in message if cause else "Likely cause" not in message


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["bart", "bert"])
def test_functional_dropout_and_adam_on_a_keys_bias(name, dtype):
    def make_setup():
        model = new_tiny(name, "AutoModelForMaskedLM", dtype=dtype, attention_dropout=0.1)
        return model, torch.optim.AdamW(model.parameters(), 1e-3)

    data, dropout = tokens(8, padding=None, labels="lm"), torch._VF.dropout
    check(make_setup, data, loss_fn=lambda model, data: model(**data).loss)
    assert torch._VF.dropout is dropout


def test_dropout_with_a_literal_rate_under_autocast_and_a_scaler(training_runner):
    def loss(model, data):
        with torch.autocast(data[0].device.type, torch.float16):
            return mse(model, (F.dropout(data[0], 0.5), data[1]))

    arguments = training_runner.assert_accumulation_equivalent, maker(scale=256.0), batch()
    arguments[0](*arguments[1:], loss_fn=loss)
    assert rejects(*arguments, loss_fn=loss, disable_dropout=False)


def test_mean_over_each_micro_batchs_own_tokens():
    def make_setup():
        model = new_tiny("llama", "AutoModelForCausalLM")
        return model, torch.optim.SGD(model.parameters(), 0.1)

    message = rejects(check, make_setup, tokens(4, labels="lm"), loss_fn=lambda m, x: m(**x).loss)
    assert "averaged over its own tokens" in message


def test_batch_norm():
    make_setup = maker(functools.partial(nn.BatchNorm1d, 8))
    assert "Likely cause: BatchNorm" in rejects(check, make_setup, batch(), loss_fn=mse)


def test_split_batch():
    parts = split_batch({"x": torch.arange(4), "scale": torch.ones(3), "name": "a"}, 2)
    assert (
        parts[1]["x"].tolist() == [2, 3] and len(parts[1]["scale"]) == 3 and parts[1]["name"] == "a"
    )
    with pytest.raises(ValueError, match="size 8 does not split into 3"):
        split_batch(batch(), 3)
