"""evaluate, and paired_difference."""

import io

import numpy as np
import pytest
import torch
from torch import nn

import pytest_torch as pt
from pytest_torch._core import settings
from pytest_torch._measure import evaluation

X = torch.arange(5.0)
LOADER = [(part, part) for part in X.split(2)]


class Count:
    config = (1, 2)

    def reset(self):
        self.seen = 0

    def update(self, output, batch):
        self.seen += len(output)

    def compute(self):
        return self.seen


def test_kinds_of_metric_over_uneven_batches():
    metrics = {"batch": lambda y, _: y.mean(), "sample": lambda y, _: y.squeeze(), "count": Count()}
    model = nn.Dropout()
    assert pt.evaluate(model, LOADER, metrics) == {"batch": 2, "sample": 2, "count": 5}
    found = pt.evaluate_detailed(model, LOADER, metrics, max_batches=2, context={"checkpoint": "a"})
    assert found.values["count"] == 4 and model.training
    pt.assert_outputs_close(found.per_sample, {"sample": X[:4]})
    assert found.provenance["metrics"]["count"] == {
        "kind": "update/compute",
        "config": [1, 2],
        "function": "Count",
    }
    assert (found.provenance["context"], found.provenance["checkpoint"]["label"]) == ({}, "a")


def test_fingerprints_follow_the_contents_alone():
    def of(loader):
        return pt.evaluate_detailed(torch.neg, loader, {"y": lambda y, _: y}).provenance

    assert not pt.comparability_problems(of(X.split(2)), of(X.split(3)))
    assert "inputs_fingerprint" in pt.comparability_problems(of([X]), of([X.flip(0)]))[0]
    models = nn.LayerNorm(2), nn.LayerNorm(2), nn.LayerNorm(2).bfloat16(), torch.neg
    first, same, other, none = map(pt.model_fingerprint, models)
    assert first == same != other and none is None


@pytest.mark.parametrize(
    ("loader", "metric", "cause"),
    [([], torch.add, "no batch"), (LOADER, lambda y, _: y[:, None], "a vector")],
)
def test_bad_evaluation(loader, metric, cause):
    with pytest.raises(ValueError, match=cause):
        pt.evaluate(torch.neg, loader, {"m": metric})


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_only_on_a_terminal(monkeypatch, is_terminal):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(evaluation, "_QUIET_SECONDS", 0)
    with settings.terminal.set_to(screen):
        pt.evaluate(torch.neg, LOADER, {"y": lambda y, _: y})
    assert ("0/3" in screen.getvalue()) == is_terminal


def test_paired_difference():
    baseline, current = torch.ones(40), (torch.arange(40) >= 2).float()
    found = pt.paired_difference(current, baseline)
    assert str(found) == "drop +0.05 (95% CI +0 .. +0.125, n=40, paired)"
    assert (
        pt.paired_difference(current.tolist(), baseline.numpy(), higher_is_better=False).drop
        == -0.05
    )
    for wrong in (baseline[1:], baseline / 0):
        with pytest.raises(ValueError, match=r"one length|NaN or Inf"):
            pt.paired_difference(current, wrong)


@pytest.mark.parametrize("size", [30, 3000])
def test_interval_is_scipys(size):
    stats = pytest.importorskip("scipy.stats")
    worsening = np.random.default_rng(0).exponential(size=size)
    theirs = stats.bootstrap(
        [worsening], np.mean, n_resamples=10_000, method="percentile", rng=0, batch=500
    )
    ours = pt.paired_difference(np.zeros(size), worsening, resamples=10_000)
    assert (ours.low, ours.high) == pytest.approx(
        theirs.confidence_interval, abs=0.15 * theirs.standard_error
    )


def test_coverage():
    """Three standard errors of 4,000 trials are 1.5%."""
    draws = np.random.default_rng(1).normal(0.3, size=(4000, 300))
    options = {"confidence": 0.9}
    found = [
        pt.paired_difference(0 * row, row, seed=seed, **options) for seed, row in enumerate(draws)
    ]
    assert np.mean([one.low < 0.3 < one.high for one in found]) == pytest.approx(0.9, abs=0.015)
