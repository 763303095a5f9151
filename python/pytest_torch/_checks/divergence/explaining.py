"""Adds to a report what is found by running the first faulty module again."""

from __future__ import annotations

import torch

from pytest_torch._checks.divergence import weights
from pytest_torch._checks.divergence.isolation import Isolation
from pytest_torch._checks.divergence.judging import Judge
from pytest_torch._checks.divergence.operations import Target, first_operations
from pytest_torch._checks.divergence.recorded import Comparison
from pytest_torch._checks.divergence.report import DivergenceReport, LayerDiff, shown
from pytest_torch._checks.divergence.watching import Subject
from pytest_torch._kernels.meter import Meter
from pytest_torch._storage.heatmaps import pooled_excess
from pytest_torch._storage.traces import INPUTS, OUTPUTS, Call, Trace
from pytest_torch._tensors import values

_HEATMAP_SIDE = 64


def explain(
    report: DivergenceReport, run: Comparison | Isolation, reference: Subject | Trace
) -> None:
    first, pairing = report.first, run.pairing
    key = first and (first.name, first.call_index)
    call = next((call for call in pairing.calls if (shown(call.name), call.index) == key), None)
    if not first or not call or first.note.startswith(("runs only", "not replayed")):
        return
    if first.inputs_diverged or (
        call.calls_others and (isinstance(run, Isolation) or not call.parent)
    ):
        _between_layers(report, first, call, run, reference)
    if not first.inputs_diverged:
        ours = run.subject.modules[pairing.candidate_name(call.name)]
        if isinstance(reference, Trace):
            report.weights = weights.differences_from_samples(ours, reference.weights, call.name)
        else:
            report.weights = weights.differences(ours, reference.modules[call.name])
    if first.path and not first.backward and (operands := run.operands(call, first.path)):
        report._heatmap = _heatmap(report, first, run.judge, operands)


def _between_layers(
    report: DivergenceReport,
    first: LayerDiff,
    call: Call,
    run: Comparison | Isolation,
    reference: Subject | Trace,
) -> None:
    if first.inputs_diverged and not call.parent:
        report.notes.append("The two runs were given different inputs.")
        return
    report.enclosing = shown(_around(call, run).name if first.inputs_diverged else call.name)
    if first.backward or isinstance(reference, Trace):
        return
    names, subjects = (run.pairing.candidate_name(call.name), call.name), [run.subject, reference]
    index, slot = call.index, INPUTS if first.inputs_diverged else OUTPUTS
    if isinstance(run, Isolation):
        parts = zip(subjects, names, run.arguments_of(call), strict=True)
        index, subjects = 0, [subject.part(name, arguments) for subject, name, arguments in parts]
    targets: list[Target] = [(name, index, slot) for name in names]
    sides = list(zip(subjects, targets, strict=True))
    found = first_operations(sides, run.judge, first.rounding_limit)
    report.operation, report.reference_operation = found
    if step := report.operation or report.reference_operation:
        report.enclosing = step.module


def _around(call: Call, run: Comparison | Isolation) -> Call:
    """The innermost module that holds both this layer and the one before it."""
    calls = run.pairing.calls
    before = [other for other in calls[: calls.index(call)] if other.is_layer][-1:]
    shared = (up for up in call.ancestors() if all(up in other.ancestors() for other in before))
    return next(shared, calls[-1])


def _heatmap(
    report: DivergenceReport, first: LayerDiff, judge: Judge, operands: tuple[torch.Tensor, ...]
) -> list[list[float]]:
    actual, expected = (judge.masked(values.dense(t)) for t in operands)
    if actual.shape != expected.shape or not actual.numel():
        return []
    rtol, atol = report.rtol, report.atol
    if first.rounding_limit:
        meter = Meter()
        typical = (meter[meter.add(expected)].actual_squares / expected.numel()) ** 0.5
        rtol, atol = first.rounding_limit, first.rounding_limit * typical
    return pooled_excess(actual, expected, None, rtol, atol, _HEATMAP_SIDE).tolist()
