"""A small run that a GPU back end must get right before it is trusted."""

from __future__ import annotations

import math

import torch

from pytest_torch._core.exact import Rule
from pytest_torch._kernels import portable, portable_agreement, portable_bootstrap, portable_capture
from pytest_torch._kernels.chunks import CPU
from pytest_torch._kernels.findings import FINITE, Findings, Pair
from pytest_torch._kernels.native import Job, NativeBackend

_RULE = Rule(rtol=2**-4, atol=0.0, max_ulps=0, equal_nan=True)


def verify(backend: NativeBackend) -> None:
    """Raises RuntimeError unless the back end agrees with the portable path on the CPU."""
    # Two tiles, with every kind of failure and with errors that only exact arithmetic settles.
    expected = (torch.arange(9216, dtype=torch.float32, device=CPU) % 61).reshape(96, 96)
    smooth = expected * 1.0625 + (expected == 7)
    actual = smooth.clone()
    actual[95, :4] = torch.tensor([math.nan, math.inf, -3.0, 1e30], device=CPU)
    pairs = [
        Pair(actual, expected, None, _RULE),
        Pair(actual.bfloat16().t().contiguous().t(), expected.half(), expected > 3, _RULE),
        Pair(actual.half(), None, None, FINITE),
        Pair(expected, expected, None, _RULE),
    ]
    if backend.has_float64:
        pairs.append(Pair(actual.double(), expected.long(), None, _RULE))

    placed = [_place(pair, backend) for pair in pairs]
    for pair, summary in zip(pairs, backend.compare([job for job, _ in placed]), strict=True):
        found = None if summary is None else Findings(*summary[1:])
        _require(_facts(found) == _facts(portable.compare(pair, CPU)), "closeness")

    # Written as bits and judged by hand, because the CPU may be set to flush denormals.
    denormal = torch.ones(1, dtype=torch.int32, device=CPU).view(torch.float32)
    job, _alive = _place(Pair(denormal, None, None, _RULE), backend)
    _require(backend.compare([job]) != [None], "denormal")

    if backend.has_float64:
        job, _alive = _place(Pair(smooth, expected, None, _RULE), backend)
        sums = backend.agreement(job, full_range=False)
        reference = portable_agreement.agreement(smooth, expected, CPU)
        _require(sums is not None and all(map(math.isclose, sums, reference)), "agreement")

        job, placed_pair = _place(Pair(actual.view(-1), expected.view(-1), None, _RULE), backend)
        copy, result = (
            torch.empty_like(placed_pair.actual),
            placed_pair.actual.new_empty(8).double(),
        )
        backend.capture(job, copy, result)
        measures = portable_capture.measure(actual.view(-1), expected.view(-1), _RULE, CPU)
        same_bits = copy.cpu().view(torch.int32).equal(actual.view(-1).view(torch.int32))
        _require(same_bits and torch.allclose(result.cpu(), measures), "capture")

    integers, draws = expected.view(-1).long(), torch.tensor([0, 7, 2050], device="cpu")
    resampled = backend.bootstrap(integers.to(backend.device), draws.to(backend.device), 1).cpu()
    _require(resampled.equal(portable_bootstrap.resampled_sums(integers, draws, 1)), "bootstrap")


def _place(pair: Pair, backend: NativeBackend) -> tuple[Job, Pair]:
    """The job, and the tensors that must outlive it."""
    actual, expected, mask = (t if t is None else t.to(backend.device) for t in pair[:3])
    assert actual is not None
    placed = Pair(actual, expected, mask, pair.rule)
    job = backend.job(placed)
    if job is None:
        raise RuntimeError("the kernels cannot read a plain tensor on this device")
    return job, placed


def _facts(found: Findings | None) -> object:
    return found and (found[:5], found.worst)


def _require(agrees: bool, kernel: str) -> None:
    if not agrees:
        raise RuntimeError(f"its known-answer run disagrees with the CPU ({kernel})")
