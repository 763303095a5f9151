"""assert_resume_equivalent, and the file of the training state."""

import argparse
import random

import numpy as np
import pytest
import torch
from torch import nn

import pytest_torch as pt
from support.failures import rejects
from support.training import batch, maker, mse

FULL = maker(nn.Dropout, decay=0.9, scale=4.0)
DATA = [batch(seed=seed) for seed in range(8)]


def leaving_out(part):
    def load(setup, path):
        own = path.with_name("own")
        pt.save_training_state(setup, own)
        stored, fresh = (torch.load(file, weights_only=True) for file in (path, own))
        torch.save({**stored, part: fresh[part]}, own)
        pt.load_training_state(setup, own)

    return load


class Loader:
    def __init__(self, shuffle):
        self.order = torch.randperm(800).tolist() if shuffle else list(range(8))
        self.position = 0

    def __next__(self):
        self.position += 1
        return batch(seed=self.order[self.position - 1])

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def test_healthy(training_runner):
    report = training_runner.assert_resume_equivalent(FULL, DATA, loss_fn=mse, resume_at=3)
    assert report.resumed.losses == report.continuous.losses[3:] and report.diverged_at is None
    assert not report.data_position_tested and "was not tested" in str(report)


@pytest.mark.parametrize(
    ("part", "named"),
    [
        ("model", ["first divergence at step 4", "not restored: model weights"]),
        ("optimizers", ["step 5", "optimizer state", "lr of 'optimizer' group 0", "4 of 4 final"]),
        ("schedulers", ["not restored: scheduler 'scheduler'"]),
        ("scaler", ["not restored: scaler"]),
        ("rng", ["first divergence at step 4", "not restored: the RNG state"]),
    ],
)
def test_each_lost_part_is_named(part, named):
    message = rejects(pt.assert_resume_equivalent, FULL, DATA, loss_fn=mse, load=leaving_out(part))
    assert all(text in message for text in [*named, "save_training_state"])
    assert ("RNG" in message) == (part == "rng")


def test_rng_is_blamed_only_if_the_runs_diverge():
    pt.assert_resume_equivalent(maker(), DATA, loss_fn=mse, load=leaving_out("rng"))


@pytest.mark.parametrize(
    ("shuffle", "named"), [(False, "step 4 replays the batch of step 0"), (True, "reshuffled")]
)
def test_position_of_the_setups_own_loader(shuffle, named):
    def make_setup(device):
        setup = maker()(device)
        setup.state["loader"] = Loader(shuffle)
        return setup

    def step(setup, _):
        return pt.standard_step(mse)(setup, next(setup.state["loader"]))

    assert pt.assert_resume_equivalent(make_setup, None, step).data_position_tested
    message = rejects(
        pt.assert_resume_equivalent, make_setup, DATA, step, load=leaving_out("state")
    )
    assert named in message and "extra state 'loader'" in message and "not tested" not in message


def test_state_of_1_1_1_has_a_numpy_array(tmp_path):
    saved, loaded = FULL("cpu"), FULL("cpu")
    stored = pt.training_state(saved)
    stored["rng"] = {
        "python": random.getstate(),
        "torch": torch.get_rng_state(),
        "numpy": np.random.get_state(),
    }
    torch.save(stored, tmp_path / "it.pt")
    draws = random.random(), np.random.rand(), torch.rand(1)
    pt.load_training_state(loaded, tmp_path / "it.pt")
    assert (random.random(), np.random.rand(), torch.rand(1)) == draws
    pt.assert_outputs_close(loaded.model, saved.model)


def test_pickles_are_neither_read_nor_written(tmp_path):
    setup, path = FULL("cpu"), tmp_path / "it.pt"
    pt.save_training_state(setup, path)
    setup.state["options"] = argparse.Namespace()
    with pytest.raises(ValueError, match=r"cannot save .*it\.pt.*argparse\.Namespace"):
        pt.save_training_state(setup, path)
    pt.load_training_state(FULL("cpu"), path)
    torch.save(pt.training_state(setup), path)
    with pytest.raises(ValueError, match=r"pickled argparse\.Namespace"):
        pt.load_training_state(setup, path)
    torch.save({"format": 3}, path)
    with pytest.raises(ValueError, match="upgrade"):
        pt.load_training_state(setup, path)
