"""check_metrics, compare_perf and check_perf."""

import math
import time

import pytest
import torch

import pytest_torch as pt
from support.backends import gpu_device
from support.failures import rejects


@pytest.fixture
def store(tmp_path):
    return pt.PerfStore(tmp_path / "store.json")


def accuracy(wrong, samples=200, **provenance):
    right = (torch.arange(samples) >= wrong).float()
    return pt.Evaluation({"accuracy": 1 - wrong / samples}, {"accuracy": right}, provenance)


def test_regression_needs_size_and_certainty(store):
    assert pt.check_metrics(store, "k", accuracy(0), update=True).updated
    assert pt.check_metrics(store, "k", accuracy(2)).paired["accuracy"].drop == pytest.approx(0.01)
    assert pt.check_metrics(store, "k", accuracy(1), tolerance=0).paired["accuracy"].low == 0
    message = rejects(pt.check_metrics, store, "k", accuracy(20))
    assert message.startswith("Metric regression in 'k'") and "drop +0.1 (95% CI" in message
    pt.check_metrics(store, "k", accuracy(20), tolerance={"accuracy": 0.1})
    pt.check_metrics(store, "k", accuracy(20), higher_is_better=False)
    assert rejects(pt.check_metrics, store, "k", {"accuracy": 0.995}, tolerance=0)


def test_thresholds_and_no_baseline(store):
    with pytest.raises(pytest.skip.Exception, match="--torch-update-metrics"):
        pt.check_metrics(store, "k", {"m": 1})
    assert pt.check_metrics(store, "k", {"m": 1}, minimum={"m": 1}, maximum={"m": 1}).values == {
        "m": 1
    }
    assert "No metric baseline" in rejects(pt.check_metrics, store, "k", {"m": 1}, strict=True)
    for value, options in ((0, {"minimum": {"m": 1}}), (2, {"maximum": {"m": 1}}), (math.nan, {})):
        assert rejects(pt.check_metrics, store, "k", {"m": value}, update=True, **options)
    assert not store.path.exists()
    with pytest.raises(ValueError, match="minimum names 'n'"):
        pt.check_metrics(store, "k", {"m": 1}, minimum={"n": 0})


def test_renamed_and_dropped_metrics(store):
    pt.check_metrics(store, "k", {"a": 1, "b": 1}, update=True)
    assert "c: not in the baseline" in rejects(pt.check_metrics, store, "k", {"a": 1, "c": 1})
    assert "b: in the baseline" in rejects(pt.check_metrics, store, "k", {"a": 1}, strict=True)


def test_context(store):
    pt.check_metrics(
        store, "k", accuracy(0, context={"size": (2, 3), "by": {1: {"a"}}}), update=True
    )
    pt.check_metrics(store, "k", accuracy(0, context={"by": {1: {"a"}}, "size": (2, 3)}))
    message = rejects(pt.check_metrics, store, "k", accuracy(0, context={"size": (2, 4)}))
    assert (
        "not comparable" in message and "context['size'] was [2, 3], and is now [2, 4]" in message
    )


def test_compare_perf(store):
    assert pt.compare_perf(store, "k", "card", 2.00004, 40.0, update=True).updated
    assert pt.compare_perf(store, "k", "card", 2.55, 45.0).baseline_latency_ms == 2
    assert "latency 2.560 ms" in rejects(pt.compare_perf, store, "k", "card", 2.56, None)
    assert "Performance regression in 'k'" in rejects(pt.compare_perf, store, "k", "card", 1, 45.1)
    assert "No performance baseline" in rejects(
        pt.compare_perf, store, "k", "other", 1, 1, strict=True
    )
    with pytest.raises(pytest.skip.Exception):
        pt.compare_perf(store, "k", "other", 1, 1)
    with pytest.raises(ValueError, match="latency_ms"):
        pt.compare_perf(store, "k", "card", math.nan, None)


def test_a_regression_is_measured_again(store, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def check(*seconds, **options):
        steps = iter(seconds)
        return pt.check_perf(
            store,
            "k",
            lambda: clock.insert(0, clock[0] + next(steps)),
            warmup=0,
            iters=1,
            **options,
        )

    assert check(1, 0, update=True) == pt.PerfResult(1000, None, updated=True)
    assert check(2, 0, 1, 0).latency_ms == 1000
    assert "latency 3000.000 ms" in rejects(check, 2, 0, 3, 0)


@pytest.mark.gpu
def test_measurements_wait_for_cuda():
    device = gpu_device("cuda")
    assert (
        pt.measure_latency(torch.cuda._sleep, 10**8, device=device, warmup=1, iters=2).min_ms > 20
    )
    assert pt.measure_peak_memory(lambda: torch.empty(2**20, device=device), device=device) == 4
    current, baseline = torch.rand(2, 5000)
    assert pt.paired_difference(current.to(device), baseline) == pt.paired_difference(
        current, baseline
    )
