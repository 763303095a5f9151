"""The reference is recorded, and the candidate is compared with that inside its hooks."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pytest_torch._checks.divergence import weights
from pytest_torch._checks.divergence.judging import Gap, Judge, lined_up, unpaired
from pytest_torch._checks.divergence.pairing import Pairing
from pytest_torch._checks.divergence.report import LayerDiff
from pytest_torch._checks.divergence.watching import Subject, Tensors, Watch, backward_order
from pytest_torch._storage import traces
from pytest_torch._storage.arena import DEFAULT_BUDGET_MB, Arena
from pytest_torch._storage.traces import INPUT_GRADIENTS, INPUTS, OUTPUT_GRADIENTS, OUTPUTS, Call
from pytest_torch._tensors.gradients import LossFn
from pytest_torch._tensors.inputs import to_device
from pytest_torch._tensors.models import float_dtype, model_device


def record_trace(
    model: torch.nn.Module,
    inputs: Any,
    path: str | os.PathLike[str],
    *,
    loss_fn: LossFn | None = None,
    memory_budget_mb: float = DEFAULT_BUDGET_MB,
) -> None:
    """Write what each module takes and gives, as a reference for `localize_divergence`.

    With ``loss_fn`` the gradients are kept too. Past the budget, tensors wait in a temporary file.
    """
    subject = Subject.of(model, to_device(inputs, model_device(model)), loss_fn)
    trace = record(subject, lambda call: True, memory_budget_mb, caches=True)
    trace.weights = weights.samples(model)
    traces.write(trace, Path(path))


def record(
    subject: Subject, wanted: Callable[[Call], bool], budget_mb: float, caches: bool
) -> traces.Trace:
    class Recording(Watch):
        final_caches = caches

        def see(self, call: Call, slot: str, tensors: Tensors) -> None:
            if wanted(call):
                call.tensors[slot] |= {path: arena.keep(t) for path, t in tensors.items()}

    with contextlib.closing(Arena(budget_mb)) as arena:
        (recording := Recording(subject)).run()
    for call in recording.calls:
        call.makes_nan = any(arena.measures(t).nans for t in call.tensors[OUTPUTS].values())
    return traces.Trace(recording.calls, float_dtype(subject.model), bool(subject.loss_fn))


class Comparison(Watch):
    """With ``resetting``, each layer gets the recorded tensors, so that no error accumulates."""

    def __init__(
        self, candidate: Subject, pairing: Pairing, judge: Judge, leaf_only: bool, resetting: bool
    ) -> None:
        super().__init__(candidate)
        self.pairing, self.judge = pairing, judge
        self.leaf_only, self.resetting = leaf_only, resetting
        self.final_caches = judge.mask is None and not resetting
        self._gaps: dict[Call, dict[str, Gap]] = {}
        self._wanted: tuple[Call, str] | None = None
        self._kept: tuple[torch.Tensor, torch.Tensor] | None = None

    def see(self, call: Call, slot: str, tensors: Tensors) -> Tensors | None:
        if not (theirs := self.pairing.reference_call(call)) or not self._counts_in(theirs):
            return None
        expected = theirs.tensors[slot]
        if not self.final_caches and slot == OUTPUTS:
            expected = {
                at: t for at, t in expected.items() if at in tensors or ".layers[" not in at
            }
        if self._wanted:
            self._keep(theirs, slot, tensors, expected)
        elif slot == OUTPUTS:
            gap = self.judge.measure_outputs(call, tensors, expected)
            self._gaps.setdefault(theirs, collections.defaultdict(Gap))[slot] = gap
        else:
            gaps = self._gaps.setdefault(theirs, collections.defaultdict(Gap))
            self.judge.measure(gaps[slot], tensors, expected)
        if not (self.resetting and call.parent):
            return None
        alike = (
            at for at, t in tensors.items() if at in expected and t.shape == expected[at].shape
        )
        return {
            at: _reset(tensors[at], expected[at]) for at in alike if tensors[at].is_floating_point()
        }

    def layers(self) -> list[LayerDiff]:
        calls = [call for call in self.pairing.calls if self._counts_in(call)]
        found = [
            self._verdict(call, INPUTS, OUTPUTS)
            if call in self._gaps
            else unpaired(call, "reference")
            for call in calls
        ]
        root = self.pairing.calls[-1]
        # The final output is a row of its own only where no layer accounts for it.
        if (
            self.leaf_only
            and root.calls_others
            and (not found[-1].diverged or any(row.diverged for row in found[:-1]))
        ):
            found.pop()
        found += [unpaired(call, "candidate") for call in self.pairing.extra(self.calls)]
        if self.subject.loss_fn:
            with_gradients = (
                c for c in backward_order(calls) if c in self._gaps and c.tensors[INPUT_GRADIENTS]
            )
            found += [
                self._verdict(call, OUTPUT_GRADIENTS, INPUT_GRADIENTS) for call in with_gradients
            ]
        return found

    def operands(self, call: Call, path: str) -> tuple[torch.Tensor, torch.Tensor] | None:
        """One output of the candidate and of the reference, from another run."""
        again = Comparison(self.subject, self.pairing, self.judge, self.leaf_only, self.resetting)
        again._wanted = call, path
        again.run()
        return again._kept

    def _keep(self, call: Call, slot: str, actual: Tensors, expected: Tensors) -> None:
        assert self._wanted
        if call is self._wanted[0] and slot == OUTPUTS:
            path = self._wanted[1]
            self._kept = lined_up(actual, expected)[path].detach().clone(), expected[path]

    def _counts_in(self, call: Call) -> bool:
        return call.is_layer or not self.leaf_only or not call.parent

    def _verdict(self, call: Call, given: str, made: str) -> LayerDiff:
        gaps, backward = self._gaps[call], made == INPUT_GRADIENTS
        row = self.judge.verdict(call, gaps[made], backward=backward)
        cut_off = (
            backward and row.diverged and bool(call.tensors[given]) and not gaps[given].numbers
        )
        row.inputs_diverged = cut_off or self.judge.differs(gaps[given], None, True, backward)
        row.diverged |= self.resetting and row.inputs_diverged
        return row


def _reset(tensor: torch.Tensor, recorded: torch.Tensor) -> torch.Tensor:
    """The recorded values, with the history of ``tensor``."""
    fresh = tensor.clone()
    fresh.detach().copy_(recorded)
    return fresh
