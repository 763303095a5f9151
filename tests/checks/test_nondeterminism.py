"""Variance from run to run, and host syncs."""

import itertools
import math

import pytest
import torch
from torch import nn

import pytest_torch as pt
from support.backends import gpu_device
from support.failures import rejects
from support.models import mlp

X = torch.ones(3, 4)


def test_measure():
    offsets = iter([0, 0, 0.5, 0.25])

    def model(x):
        x[0] += next(offsets)
        return {"moved": x, "fixed": X}

    result = pt.measure_nondeterminism(model, X, runs=4)
    moved = pt.LeafVariance("output['moved']", 0.5, 1 / 3, 2)
    assert result.leaves == [moved, pt.LeafVariance("output['fixed']")]
    assert result.max_abs == 0.5 and not result.deterministic and "2 of 3" in str(result)


@pytest.mark.parametrize("later", [X * math.nan, X[:1], None], ids=["nan", "shape", "type"])
def test_no_limit_excuses_what_cannot_be_measured(later):
    outputs = itertools.cycle([X, later])
    assert "inf" in rejects(pt.assert_deterministic, lambda x: next(outputs), X, max_abs=1e9)


def test_assert_deterministic():
    random = mlp(nn.Dropout()).train()
    pt.assert_deterministic(mlp(nn.Dropout()), X)
    pt.assert_deterministic(random, X, reseed=1)
    pt.assert_deterministic(random, X, max_abs=100)
    assert "model.eval()" in rejects(pt.assert_deterministic, random, X)


def test_diagnosis():
    calls = itertools.count()

    def racing(x):
        return x if torch.are_deterministic_algorithms_enabled() else x + next(calls)

    def scattering(x):
        return racing(x).put_(torch.tensor([0]), torch.ones(1))

    stable = pt.diagnose_nondeterminism(mlp(), X)
    assert stable.is_deterministic and stable.verdict.startswith("Deterministic")
    random = pt.diagnose_nondeterminism(torch.rand_like, X)
    assert random.verdict.startswith("Randomness-driven") and random.deterministic_mode is None
    assert str(pt.diagnose_nondeterminism(racing, X)).startswith("Kernel-level nondeterminism")
    assert "put_" in pt.diagnose_nondeterminism(scattering, X).deterministic_mode.error
    assert not torch.are_deterministic_algorithms_enabled()


def test_reseeding_leaves_the_callers_stream_alone():
    state = torch.get_rng_state()
    pt.measure_nondeterminism(torch.rand_like, X, reseed=3)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_host_sync_on_cuda():
    x = X.to(gpu_device("cuda"))
    assert pt.assert_no_host_sync(torch.add, x, 1, alpha=2).sum() == 36
    assert "Host sync" in rejects(pt.assert_no_host_sync, lambda: x.sum().item())
    with pytest.warns(UserWarning, match="synchronizing"), pt.forbid_host_sync("warn"):
        x.nonzero()
    assert torch.cuda.get_sync_debug_mode() == 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_host_sync_is_skipped_not_passed():
    with pytest.raises(pytest.skip.Exception):
        pt.assert_no_host_sync(print)
