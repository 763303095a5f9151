"""Names the first module that makes a NaN or an Inf."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from pytest_torch._checks.divergence.report import shown
from pytest_torch._checks.divergence.watching import Subject, Tensors, Watch, backward_order
from pytest_torch._checks.divergence.weights import state_of
from pytest_torch._kernels.meter import Measures, Meter, joined
from pytest_torch._storage.traces import INPUT_GRADIENTS, INPUTS, OUTPUT_GRADIENTS, OUTPUTS, Call
from pytest_torch._tensors import values
from pytest_torch._tensors.finite import nonfinite_problems
from pytest_torch._tensors.gradients import LossFn
from pytest_torch._tensors.inputs import to_device
from pytest_torch._tensors.models import model_device


@dataclass(frozen=True)
class NonfiniteOrigin:
    """``name`` is a module, ``<root>``, ``<inputs>`` or ``<loss_fn>``. The counts are of the first
    tensors that were seen to hold any."""

    name: str
    module_type: str
    call_index: int
    backward: bool
    nans: int
    infs: int
    note: str = ""

    def format(self) -> str:
        where = f"{self.name!r} ({self.module_type})" if self.module_type else self.name
        call = f", call {self.call_index + 1}" if self.call_index else ""
        during = "backward" if self.backward else "forward"
        text = f"{self.nans} NaN and {self.infs} Inf arise in {where}{call}, in the {during} pass"
        return f"{text}: {self.note}" if self.note else text

    __str__ = format


def locate_nonfinite(
    model: torch.nn.Module, inputs: Any, *, loss_fn: LossFn | None = None
) -> NonfiniteOrigin | None:
    """Where the NaN or Inf in the output, or with ``loss_fn`` in a gradient, comes from.

    None if those are finite: an infinite mask on the way is no fault.
    """
    scan = _Scan(Subject.of(model, to_device(inputs, model_device(model)), loss_fn))
    scan.run()
    bad_loss = scan.loss is not None and not scan.loss.isfinite()
    if _count(scan.totals(scan.calls[-1], OUTPUTS)) and (
        bad_loss or not loss_fn or scan.bad_gradients()
    ):
        return scan.origin(scan.calls, INPUTS, OUTPUTS)
    if scan.loss is not None and bad_loss:
        nans = int(scan.loss.isnan())
        return NonfiniteOrigin("<loss_fn>", "", 0, False, nans, 1 - nans)
    if scan.bad_gradients():
        return scan.origin(backward_order(scan.calls), OUTPUT_GRADIENTS, INPUT_GRADIENTS)
    return None


def _count(measures: Measures) -> float:
    return measures.nans + measures.infs


class _Scan(Watch):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._meter = Meter()

    def see(self, call: Call, slot: str, tensors: Tensors) -> None:
        inexact = {at: t for at, t in tensors.items() if t.is_floating_point() or t.is_complex()}
        call.tensors[slot] |= {at: self._meter.add(values.dense(t)) for at, t in inexact.items()}

    def totals(self, call: Call, slot: str, most: int | None = None) -> Measures:
        return joined(self._meter[number] for number in list(call.tensors[slot].values())[:most])

    def bad_gradients(self) -> bool:
        """Of the parameters, or of the model's inputs."""
        return any(
            _count(self._meter[number])
            for call in self.calls
            for path, number in call.tensors[INPUT_GRADIENTS].items()
            if not (call.parent and path.startswith("input["))
        )

    def origin(self, calls: list[Call], given: str, made: str) -> NonfiniteOrigin:
        first = next(call for call in calls if _count(self.totals(call, made)))
        found, backward = self.totals(first, made), made == INPUT_GRADIENTS
        counts = int(found.nans), int(found.infs)
        for call in (first, *first.ancestors()):
            # Any input but the first may be a mask, and hold Inf by design.
            if not (
                self.totals(call, given).nans
                or self.totals(call, given, None if backward else 1).infs
            ):
                state = state_of(self.subject.modules[call.name]) if call is first else {}
                note = "".join(nonfinite_problems(state.items())[:1])
                return NonfiniteOrigin(
                    shown(call.name), call.module_type, call.index, backward, *counts, note
                )
        return NonfiniteOrigin("<loss_fn>" if backward else "<inputs>", "", 0, backward, *counts)
