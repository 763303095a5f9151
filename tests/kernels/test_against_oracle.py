"""Every back end gives the exact answer, over dtypes, strides, tails, ties, NaN and Inf."""

import math
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch

from pytest_torch._core.exact import Rule
from pytest_torch._kernels import dispatch
from pytest_torch._kernels.chunks import CPU
from pytest_torch._kernels.findings import FINITE, WORST_COUNT, Pair
from support import backends, oracle
from support.cases import make_case

SEEDS = range(400)
BATCHES = [SEEDS[start : start + 100] for start in SEEDS[::100]]


def check(case, found):
    beyond, nans, infs = map(case.indices_of, ("beyond", "nan", "inf"))
    if not len(beyond) + len(nans) + len(infs):
        assert found is None, case
        return
    assert found is not None, case
    assert (found.beyond, found.nans, found.infs) == (len(beyond), len(nans), len(infs)), case
    assert not len(nans) or found.first_nan == nans[0], case
    assert not len(infs) or found.first_inf == infs[0], case
    assert len(found.worst) == min(len(beyond), WORST_COUNT), case
    if len(beyond):
        assert found.lowest <= beyond[0] and found.highest >= beyond[-1], case
        check_worst(case, beyond, [index for _, index in found.worst])
        check_needed_tolerances(case, beyond, found)


def check_worst(case, beyond, worst):
    """Errors that float32 cannot tell apart may come in either order; equal ones go by index."""
    picks = case.picks.reshape(-1)
    errors = {pick: oracle.error(*case.values[pick]) for pick in np.unique(picks[beyond])}
    assert np.isin(worst, beyond).all() and len(set(worst)) == len(worst), case
    overflow = Fraction(3.4e38 if is_narrow(case) else sys.float_info.max)
    rest = np.setdiff1d(beyond, worst)
    rivals = rest[np.unique(picks[rest], return_index=True)[1]].tolist()
    for place, index in enumerate(worst):
        error = errors[picks[index]]
        for later in worst[place + 1 :] + rivals:
            other = min(errors[picks[later]], overflow)
            assert other <= error * (1 + Fraction(2) ** -22) + Fraction(2) ** -1073, case
            assert picks[later] != picks[index] or later > index, case


def is_narrow(case):
    return all(pool.element_size() <= 4 and not pool.is_complex() for pool in case.pools)


def check_needed_tolerances(case, beyond, found):
    """Each suggestion passes every failed element, and is hardly more than that takes."""
    pairs = [case.values[pick] for pick in np.unique(case.picks.reshape(-1)[beyond])]
    rtol, atol = case.rule[:2]
    assert all(oracle.within_tolerance(a, e, rtol, found.atol_needed) for a, e in pairs), case
    if math.isfinite(found.rtol_needed):
        assert all(oracle.within_tolerance(a, e, found.rtol_needed, atol) for a, e in pairs), case
    largest = max(oracle.error(a, e) for a, e in pairs)
    if 1e-30 < largest < 1e30 and rtol < 1e30:
        least = max(oracle.error(a, e) - Fraction(rtol) * oracle.size(e) for a, e in pairs)
        assert found.atol_needed <= least + largest / 10**5, case
    if all(1e-15 < oracle.size(e) < 1e15 for _, e in pairs) and 1e-15 < largest < 1e15:
        relative = max(oracle.error(a, e) / oracle.size(e) for a, e in pairs)
        assert found.max_relative == pytest.approx(float(relative), rel=1e-5), case


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_one_pair_at_a_time(device, seeds):
    for case in map(make_case, seeds):
        check(case, dispatch.compare([case.pair(device)])[0])


def test_many_pairs_in_one_call(device):
    cases = [make_case(seed) for seed in SEEDS[:80]]
    results = dispatch.compare([case.pair(device) for case in cases])
    for case, found in zip(cases, results, strict=True):
        check(case, found)


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
@pytest.mark.parametrize("instruction_set", backends.INSTRUCTION_SETS)
def test_every_thread_count(monkeypatch, set_threads, instruction_set, threads):
    backends.install(monkeypatch, instruction_set)
    cases = [case for case in map(make_case, SEEDS) if case.picks.size > 2**16]
    pairs = [case.pair(CPU) for case in cases]
    set_threads(threads)
    for case, pair in zip(cases, pairs, strict=True):
        check(case, dispatch.compare([pair])[0])


@pytest.mark.parametrize(
    "bits, dtype", [(torch.int32, torch.float32), (torch.int64, torch.float64)]
)
def test_bounds_that_underflow(device, bits, dtype):
    """Among denormals `rtol * |expected|` rounds to whole steps, up as often as down."""
    for rtol in (0.3, 0.45, 0.6, 0.95):
        steps = [(a, e) for a in range(12) for e in range(12)]
        pairs = [
            Pair(
                *(torch.full((64,), n, dtype=bits, device=device).view(dtype) for n in both),
                None,
                Rule(rtol, 0.0, 0, True),
            )
            for both in steps
        ]
        passed = [found is None for found in dispatch.compare(pairs)]
        assert passed == [abs(a - e) <= Fraction(rtol) * e for a, e in steps]


def test_finite_scan(device):
    for case in map(make_case, SEEDS[:150]):
        values = np.array([complex(a) for a, _ in case.values])[case.picks].reshape(-1)
        nans = np.flatnonzero(np.isnan(values))
        infs = np.flatnonzero(np.isinf(values) & ~np.isnan(values))
        found = dispatch.compare([Pair(case.pair(device).actual, None, None, FINITE)])[0]
        counts = (found.beyond, found.nans, found.infs) if found else (0, 0, 0)
        assert counts == (0, len(nans), len(infs)), case
        assert not found or found.witnesses == [*nans[:1], *infs[:1]], case


@pytest.mark.sycl
def test_device_without_float64(monkeypatch):
    """Its narrow dtypes are decided in float32 and integers, and the others never reach it."""
    backends.serve(monkeypatch, CPU, backends.SyclOnCpu(32, has_float64=False))
    for case in map(make_case, SEEDS[:100]):
        check(case, dispatch.compare([case.pair(CPU)])[0])


def test_the_cases_cover_every_verdict_and_both_outcomes():
    cases = [make_case(seed) for seed in SEEDS]
    for verdict in ("beyond", "nan", "inf"):
        assert 40 < sum(bool(len(case.indices_of(verdict))) for case in cases) < len(cases) - 80
