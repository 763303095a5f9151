"""run_training, its assertions, and mixed precision."""

import functools
import math

import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_

import pytest_torch as pt
from support.failures import rejects
from support.training import batch, maker, mse

FUSED = functools.partial(torch.optim.Adam, fused=True)


def run(make_setup=None, step=None, **options):
    step = step or pt.standard_step(mse)
    return pt.run_training(make_setup or maker(), batch(), step, **options)


def test_records():
    state = torch.get_rng_state()
    done = run(maker(optimizer=torch.optim.SGD, lr=0.1, decay=0.9))
    assert done.assert_healthy(max_grad_norm=10, min_relative_decrease=0.1) is done
    done.assert_lr(lambda step: 0.1 * 0.9**step).assert_lr([0.1 * 0.9**n for n in range(20)])
    first = done.records[0]
    assert (first.step, first.optimizer_steps, first.loss) == (0, {"optimizer": 1}, done.initial)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(0)
    model = maker()("cpu").model
    mse(model, batch()).backward()
    norm = float(clip_grad_norm_(model.parameters(), math.inf))
    assert first.grad_norm["optimizer"] == pytest.approx(norm)
    assert first.update_norm["optimizer"] == pytest.approx(0.1 * norm, rel=1e-5)
    assert done.table().splitlines()[0].split()[:4] == ["step", "loss", "grad", "norm"]
    assert len(done.table().splitlines()) == 14 and "> 9" in done.table([9])
    assert (
        done.summary(2).startswith("step 0: ")
        and not run(track_updates=False).records[0].update_norm
    )


def test_each_assertion_can_fail():
    done = run()
    assert "exceeds 0.01 at step 0" in rejects(done.assert_grad_norm_below, 0.01)
    run(step=pt.standard_step(mse, max_grad_norm=0.01)).assert_grad_norm_below(0.01)
    assert "step 3 is 0.01, expected 0.02" in rejects(
        done.assert_lr, lambda n: 0.01 * (1 + (n == 3))
    )
    assert "did not decrease" in rejects(done.assert_loss_decreases, 0.999)
    assert "the lr is 0" in rejects(run(maker(lr=0.0)).assert_healthy)
    accumulated = run(step=pt.standard_step(mse, accumulation_steps=4)).assert_healthy(every=4)
    assert "15 of 20 updates were skipped" in rejects(accumulated.assert_no_skipped_updates)
    root = pt.standard_step(lambda model, data: (0 * mse(model, data)).sqrt())
    assert "gradients applied at step 0: 0.weight" in rejects(run(step=root).assert_finite)


def test_norm_weights_that_bfloat16_cannot_move():
    norm = functools.partial(nn.LayerNorm, 8)
    run(maker(norm, lr=1e-3)).assert_healthy()
    for tracked in (True, False):
        done = run(maker(norm, lr=1e-3, dtype=torch.bfloat16), track_updates=tracked)
        assert "never moved\n  1.weight (torch.bfloat16)\n" in rejects(done.assert_healthy)


def test_a_gradient_that_is_only_rounding_need_not_move_its_weight():
    run(maker(functools.partial(nn.BatchNorm1d, 8), optimizer=torch.optim.SGD)).assert_healthy()


@pytest.mark.parametrize(
    "data",
    [[batch(), batch(4)], iter([batch(), batch(4)]), lambda step: batch(4 if step % 2 else 8)],
    ids=["list", "iterator", "function"],
)
def test_forms_of_data(data):
    sizes = []

    def step(setup, batch):
        sizes.append(len(batch[0]))
        return {"other": 2.0, "loss": pt.standard_step(mse)(setup, batch), "logits": batch[0]}

    done = pt.run_training(maker(), data, step, steps=3)
    assert sizes == [8, 4, 8] and list(done.records[0].losses) == ["other", "loss"]


def test_closure_and_several_optimizers():
    def make_setup():
        model = maker()("cpu").model
        optimizers = [
            torch.optim.LBFGS(model[0].parameters(), max_iter=2),
            torch.optim.SGD(model[2].parameters()),
        ]
        return pt.TrainingSetup(model, optimizers)

    def step(setup, data):
        def closure():
            setup.model.zero_grad()
            (loss := mse(setup.model, data)).backward()
            return loss

        return [optimizer.step(closure) for optimizer in setup.optimizers.values()][0]  # noqa: RUF015

    done = run(make_setup, step, steps=2).assert_healthy()
    assert all(done.records[0].grad_norm[f"optimizer[{n}]"] > 0 for n in range(2))
    with pytest.raises(AttributeError, match="2 optimizers"):
        _ = done.setup.optimizer


def test_optimizer_coverage():
    model, sgd = maker()("cpu").model, torch.optim.SGD
    check, head = pt.assert_optimizer_coverage, sgd(model[2].parameters())
    check(model, [head, sgd(model[0].parameters())])
    check(model, head, ignore=["0.*"])
    assert "in no optimizer: 0.weight, 0.bias" in rejects(check, model, head)
    assert "more than once: 2.weight" in rejects(
        check, model, {"a": head, "b": sgd(model.parameters())}
    )
    assert "not parameters of the model" in rejects(check, model[0], sgd(model.parameters()))
    check(model.requires_grad_(False), head)
    assert "frozen" in rejects(check, model, head, allow_frozen=False)
    foreign = run(lambda: (maker()("cpu").model, sgd(nn.Linear(1, 1).parameters())))
    assert "coverage" in rejects(foreign.assert_healthy)


def half_loss(model, data):
    with torch.autocast(data[0].device.type, torch.float16):
        return mse(model, data)


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, FUSED], ids=["plain", "fused"])
def test_scaler_may_skip_at_first(training_runner, optimizer):
    step, check = (
        pt.standard_step(half_loss, max_grad_norm=1),
        training_runner.assert_mixed_precision_training,
    )
    done = check(maker(optimizer=optimizer, scale=2.0**19), batch(), step)
    assert done.records[0].skipped and done.records[0].loss_scale == 2**19
    assert done.records[-1].grad_norm["optimizer"] <= 1
    message = rejects(check, maker(optimizer=optimizer, scale=2.0**30), batch(), step)
    assert "updates were skipped" in message
    check(
        maker(optimizer=optimizer, scale=2.0**10),
        batch(),
        pt.standard_step(half_loss, accumulation_steps=4),
    )


def test_accumulation_without_a_scaler_is_no_skipping():
    pt.assert_mixed_precision_training(
        maker(), batch(), pt.standard_step(mse, accumulation_steps=4)
    )
    assert "20 of 20" in rejects(
        pt.assert_mixed_precision_training, maker(), batch(), lambda *_: 1.0
    )


@pytest.mark.parametrize(
    ("actions", "problem"),
    [
        ("scale unscale clip step update", None),
        ("scale bypass update", "bypassing scaler.step()"),
        ("plain step update", "did not go through scaler.scale()"),
        ("scale step", "scaler.update() was not called"),
        ("scale clip unscale step update", "clipped before scaler.unscale_()"),
    ],
)
def test_scaler_misuse_is_named_and_every_patch_undone(actions, problem):
    setups = []

    def step(setup, data):
        setups.append(setup)
        scaler, optimizer, loss = setup.scaler, setup.optimizer, half_loss(setup.model, data)
        optimizer.zero_grad()
        for action in actions.split():
            {
                "scale": lambda: scaler.scale(loss).backward(),
                "plain": loss.backward,
                "unscale": lambda: scaler.unscale_(optimizer),
                "clip": lambda: clip_grad_norm_(setup.model.parameters(), 1),
                "step": lambda: scaler.step(optimizer),
                "bypass": optimizer.step,
                "update": scaler.update,
            }[action]()
        return loss

    arguments = pt.assert_mixed_precision_training, maker(scale=256.0), batch(), step
    if problem:
        assert problem in rejects(*arguments)
    else:
        arguments[0](*arguments[1:])
    assert nn.utils.clip_grad_norm_ is clip_grad_norm_ and "step" not in vars(setups[0].scaler)
    assert not setups[0].optimizer._optimizer_step_pre_hooks


def test_bad_arguments():
    with pytest.raises(ValueError, match="either step or loss_fn"):
        pt.run_training(maker(), batch())
    with pytest.raises(ValueError, match="no batch"):
        pt.run_training(maker(), [], loss_fn=mse)
    with pytest.raises(TypeError, match="must return a loss"):
        run(step=lambda *_: None)
    with pytest.raises(TypeError, match="must return a TrainingSetup"):
        run(lambda: nn.Linear(1, 1))
