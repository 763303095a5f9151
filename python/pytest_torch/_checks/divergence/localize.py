"""Names the first layer at which two models differ."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pytest_torch._checks.divergence.explaining import explain
from pytest_torch._checks.divergence.isolation import Isolation, Outline
from pytest_torch._checks.divergence.judging import Judge
from pytest_torch._checks.divergence.pairing import Pairing
from pytest_torch._checks.divergence.recorded import Comparison, record
from pytest_torch._checks.divergence.report import DivergenceReport, shown
from pytest_torch._checks.divergence.watching import Subject, activations, undisturbed
from pytest_torch._core import settings
from pytest_torch._core.messages import listed
from pytest_torch._core.options import Options
from pytest_torch._storage import traces
from pytest_torch._storage.arena import DEFAULT_BUDGET_MB
from pytest_torch._tensors.gradients import LossFn
from pytest_torch._tensors.inputs import cast_to_model, copy_inputs, to_device
from pytest_torch._tensors.models import float_dtype, model_device
from pytest_torch._tensors.wrappers import eagerly, is_compiled


def localize_divergence(
    model_a: nn.Module | str | os.PathLike[str],
    model_b: nn.Module,
    inputs: Any,
    *,
    inputs_b: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    module_map: Mapping[str, str] | None = None,
    leaf_only: bool = True,
    isolate: bool | None = None,
    loss_fn: LossFn | None = None,
    mask: Any = None,
    memory_budget_mb: float = DEFAULT_BUDGET_MB,
) -> DivergenceReport:
    """Compare the candidate ``model_b`` with the reference ``model_a``, call by call.

    Args:
        model_a: A model, or a file of `record_trace`.
        model_b: Its float inputs take its dtype.
        inputs: For both, unless ``inputs_b`` is given.
        rtol: With ``atol``, the tolerance of each element.
        module_map: The candidate's name for a module of the reference, and so for its children.
        leaf_only: Whether modules that only hold others are left out, unless they are at fault.
        isolate: Whether each module is judged on its own, from equal inputs. That is the default
            when the dtypes differ and no tolerance is given, and is then judged by their rounding.
        loss_fn: Takes the output, and extends the search to the backward pass.
        mask: True at the real positions, such as an attention mask. Padding is left out.
        memory_budget_mb: Past this, the reference's activations wait in a temporary file.
    """
    options, tolerant = Options(rtol, atol, check="divergence"), (rtol, atol) != (None, None)
    Subject.of(model_b, (), None)
    own_inputs = cast_to_model(inputs if inputs_b is None else inputs_b, model_b)
    candidate = Subject.of(model_b, own_inputs, loss_fn)
    reference: Subject | traces.Trace
    if isinstance(model_a, str | os.PathLike):
        reference = traces.read(Path(model_a))
        if loss_fn and not reference.has_backward:
            raise ValueError(f"{model_a} holds no gradients; record it with loss_fn=")
        dtype = reference.dtype
    else:
        reference = Subject.of(model_a, to_device(inputs, model_device(model_a)), loss_fn)
        dtype = float_dtype(model_a)
    if isolate is None:
        isolate = dtype != float_dtype(model_b) and not tolerant
    judge = Judge(options, isolate and not tolerant, mask)

    calls = _calls(reference, isolate, leaf_only, memory_budget_mb, caches=mask is None)
    names = reference.modules if isinstance(reference, Subject) else {call.name for call in calls}
    pairing = Pairing(calls, names, candidate.modules, module_map or {})
    run: Comparison | Isolation
    if isolate and isinstance(reference, Subject):
        run = Isolation(candidate, reference, pairing, judge, leaf_only)
    else:
        run = Comparison(candidate, pairing, judge, leaf_only, resetting=isolate)
    run.run()
    if mask is not None and not judge.mask_was_used:
        raise ValueError(f"no activation starts with the mask's shape, {tuple(mask.shape)}")

    rule = options.rule("float32", "float32", (model_device(model_b) or torch.device("cpu")).type)
    report = DivergenceReport(run.layers(), rule.rtol, rule.atol)
    _add_notes(report, run)
    explain(report, run, reference)
    for side, model, subject in (
        ("candidate", model_b, candidate),
        ("reference", model_a, reference),
    ):
        if not report.first and isinstance(subject, Subject) and is_compiled(model):  # type: ignore[arg-type]
            _check_compiled(report, side, model, subject, run)
    settings.divergence_reports.value.append(report)
    return report


def _calls(
    reference: Subject | traces.Trace, isolate: bool, leaf_only: bool, budget: float, caches: bool
) -> list[traces.Call]:
    def counts(call: traces.Call) -> bool:
        return call.is_layer or not leaf_only or not call.parent

    if isinstance(reference, traces.Trace):
        return reference.calls
    if not isolate:
        return record(reference, counts, budget, caches).calls
    (outline := Outline(reference)).run()
    return outline.calls


def _add_notes(report: DivergenceReport, run: Comparison | Isolation) -> None:
    if not any(layer.numel or layer.diverged for layer in report.layers):
        raise ValueError("no module gives a tensor, so nothing would be compared")
    theirs = [call.name for call in run.pairing.calls if call.parent]
    ours = [call for call in run.calls if call.parent]
    if (theirs or ours) and not any(map(run.pairing.reference_call, ours)):
        report.notes.append(
            f"No layers pair up by name: the reference has {listed(theirs, 3) or 'none'}, and the "
            f"candidate {listed([call.name for call in ours], 3) or 'none'}. Pass module_map."
        )
    if call := next((call for call in run.pairing.calls if call.makes_nan), None):
        report.notes.append(
            f"The reference itself has NaN from {shown(call.name)!r} on, and NaN agrees with NaN."
        )
    if skipped := [layer for layer in report.layers if layer.note and not layer.diverged]:
        report.notes.append(
            f"{len(skipped)} module(s) were judged only as part of those around them. "
            f"{skipped[0].name!r} was {skipped[0].note}"
        )


def _check_compiled(
    report: DivergenceReport, side: str, model: Any, subject: Subject, run: Comparison | Isolation
) -> None:
    """Hooks need eager execution, so compiled code is held to its own eager output."""

    def outputs() -> dict[str, torch.Tensor]:
        args, kwargs = copy_inputs(subject.arguments)
        with undisturbed(model, grad=False):
            return activations(model(*args, **kwargs), "output")

    with eagerly(model):
        eager = outputs()
    root = run.calls[-1]
    row = run.judge.verdict(root, run.judge.measure_outputs(root, outputs(), eager))
    if row.diverged:
        row.note = (
            f"every layer agrees when run eagerly, but the compiled {side} gives another output"
        )
        report.layers.append(row)
