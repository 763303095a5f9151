"""Finds the torch operation at which two runs part, in the code between layers.

Operations are matched by their results, so the two need not be written alike. From the tensor that
differs, the search goes back through every result that the other run never has.
"""

from __future__ import annotations

import inspect
import linecache
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

import pytest_torch._core
from pytest_torch._checks.divergence.judging import Gap, Judge
from pytest_torch._checks.divergence.report import Operation, shown
from pytest_torch._checks.divergence.watching import Subject, Tensors, Watch
from pytest_torch._checks.divergence.weights import sample
from pytest_torch._storage.traces import Call
from pytest_torch._tensors import values

_SAMPLE = 2**14
_OURS = os.path.dirname(os.path.dirname(pytest_torch._core.__file__))
_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, _OURS + os.sep)

# A module's name, the number of its call, and one of its slots.
Target = tuple[str, int, str]


@dataclass(eq=False)
class _Step:
    number: int
    operation: Operation
    call: Call
    shape: torch.Size
    sample: torch.Tensor
    sources: list[_Step]


def first_operations(
    sides: list[tuple[Subject, Target]], judge: Judge, limit: float | None
) -> list[Operation | None]:
    """That of each of the two sides. ``limit`` is of the L2 error, in place of the tolerance."""

    def same(one: _Step, other: _Step) -> bool:
        if one.shape != other.shape:
            return False
        measures = judge.totals(judge.measure(Gap(), {"": one.sample}, {"": other.sample}))
        return not measures.beyond if limit is None else measures.distance <= limit * measures.norm

    runs = [_Tracing(subject, target, judge) for subject, target in sides]
    for run in runs:
        run.run()
    return [_earliest(run, other, same) for run, other in (runs, runs[::-1])]


def _earliest(
    run: _Tracing, other: _Tracing, same: Callable[[_Step, _Step], bool]
) -> Operation | None:
    seen, unmatched, pending = set(), [], list(run.ends)
    while pending:
        if (step := pending.pop()) in seen:
            continue
        seen.add(step)
        if not any(same(step, candidate) for candidate in reversed(other.steps)):
            unmatched.append(step)
            pending += step.sources
    first = min(unmatched, key=lambda step: step.number, default=None)
    # One inside a layer has only been handed the wrong tensor.
    return first.operation if first and (first.call.calls_others or not first.call.parent) else None


class _Tracing(Watch):
    final_caches = False

    def __init__(self, subject: Subject, target: Target, judge: Judge) -> None:
        super().__init__(
            Subject(subject.model, subject.modules, subject.arguments, None, subject.root)
        )
        self.steps: list[_Step] = []
        self.ends: list[_Step] = []
        self._target, self._judge, self._reached = target, judge, False
        self._makers: WeakIdKeyDictionary = WeakIdKeyDictionary()

    def run(self) -> None:
        note = self._note

        class Mode(TorchFunctionMode):
            def __torch_function__(
                self, func: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                result = func(*args, **(kwargs or {}))
                note(func, args, kwargs, result)
                return result

        with Mode():
            super().run()

    def see(self, call: Call, slot: str, tensors: Tensors) -> None:
        if (*call.key, slot) == self._target:
            self.ends, self._reached = self._makers_of(list(tensors.values())), True

    def _makers_of(self, tree: Any) -> list[_Step]:
        tensors = filter(torch.is_tensor, pytree.tree_flatten(tree)[0])
        return [self._makers[tensor] for tensor in tensors if tensor in self._makers]

    def _note(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        name = getattr(func, "__name__", str(func))
        results = pytree.tree_flatten(args[0] if name == "__setitem__" else result)[0]
        made = [tensor for tensor in results if values.is_ordinary(tensor)]
        if self._reached or not self.stack or not made:
            return
        call, sources = self.stack[-1], self._makers_of((args, kwargs))
        name = func.__self__.__name__ if name == "__get__" else name.strip("_")
        operation = Operation(name, shown(call.name), *_source_line())
        for tensor in made:
            kept = sample(self._judge.masked(tensor), _SAMPLE)
            self.steps.append(_Step(len(self.steps), operation, call, tensor.shape, kept, sources))
            self._makers[tensor] = self.steps[-1]


def _source_line() -> tuple[str, int, str]:
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    assert frame is not None
    file, line = frame.f_code.co_filename, frame.f_lineno
    return file, line, linecache.getline(file, line).strip()
