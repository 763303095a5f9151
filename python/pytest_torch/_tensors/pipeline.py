"""The one comparison pipeline: paired leaves in, records out.

Tensors are queued, so that a whole tree reaches each device in one call.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from pytest_torch._core import messages
from pytest_torch._core.exact import Rule
from pytest_torch._core.messages import mismatch
from pytest_torch._core.options import Options
from pytest_torch._core.paths import Path, format_path
from pytest_torch._core.records import OutputsDiff, Pattern, TensorDiff
from pytest_torch._kernels import dispatch
from pytest_torch._kernels.findings import Findings, Pair
from pytest_torch._kernels.memory import dtype_name
from pytest_torch._tensors import patterns, values
from pytest_torch._tensors.elements import with_elements
from pytest_torch._tensors.masks import Mask
from pytest_torch._tensors.scalars import leaf_problem
from pytest_torch._tensors.trees import Entry, pair_up

_SAME_BITS = Rule(rtol=0.0, atol=0.0, max_ulps=0, equal_nan=True)

# Converted copies, such as dequantized weights, are compared and freed once this many wait.
_MAX_CONVERTED_ELEMENTS = 2**20


class _Queued(NamedTuple):
    path: Path
    pair: Pair
    elements: int  # As the user counts them: a sparse pair holds fewer.
    locate: values.Locator | None = None


def require_close(actual: Any, expected: Any, options: Options, title: str) -> None:
    """Raises AssertionError, headed by ``title``, unless the two trees agree."""
    __tracebackhide__ = True
    entries = pair_up(actual, expected)
    if diffs := compare(entries, options, detailed=messages.MAX_ITEMS):
        diff = OutputsDiff(len(entries), tuple(diffs))
        if not diff.ok:
            raise AssertionError(messages.describe_outputs(diff, title))


def compare(
    entries: Iterable[Entry],
    options: Options,
    *,
    detailed: float = math.inf,
    with_passing: bool = False,
) -> list[TensorDiff]:
    """A record for each entry with a mismatch, in order.

    Only the first ``detailed`` problems get their worst elements and patterns.
    """
    comparison = _Comparison(options, detailed, with_passing)
    for path, actual, expected, problem in entries:
        if problem:
            comparison.add_problem(path, problem)
        else:
            comparison.add_leaves(path, actual, expected)
    return comparison.finish()


class _Comparison:
    def __init__(self, options: Options, detailed: float, with_passing: bool) -> None:
        self._options = options
        self._detailed = detailed
        self._with_passing = with_passing
        self._mask = None if options.mask is None else Mask(options.mask)
        self._rules: dict[tuple[torch.dtype, torch.dtype, torch.device], Rule] = {}
        self._queue: list[_Queued | TensorDiff] = []
        self._pairs: list[Pair] = []
        self._converted = 0
        self._diffs: list[TensorDiff] = []

    def add_problem(self, path: Path, problem: str, hints: tuple[Pattern, ...] = ()) -> None:
        record = TensorDiff(ok=False, path=format_path(path), problem=problem, patterns=hints)
        self._queue.append(record)

    def add_leaves(self, path: Path, actual: Any, expected: Any) -> None:
        if values.is_ordinary(actual) and values.is_ordinary(expected):
            self._add_ordinary(path, actual, expected)
        elif isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor):
            self._add_converted(path, actual, expected)
        elif isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
            self._add_converted(path, values.as_tensor(actual), values.as_tensor(expected))
        elif problem := leaf_problem(path, actual, expected, self._options):
            self.add_problem(path, problem)

    def finish(self) -> list[TensorDiff]:
        self._flush()
        if self._mask and all(diff.ok or not diff.problem for diff in self._diffs):
            self._mask.require_used()
        return self._diffs

    def _add_ordinary(self, path: Path, actual: torch.Tensor, expected: torch.Tensor) -> None:
        shape = actual.shape
        if shape != expected.shape:
            hints = patterns.of_other_shape(actual, expected, self._rule(actual, expected))
            self.add_problem(path, mismatch("Shape", tuple(shape), tuple(expected.shape)), hints)
        elif problem := self._attribute_problem(actual, expected):
            self.add_problem(path, problem)
        else:
            mask = self._mask.over(shape, actual.device) if self._mask else None
            pair = Pair(actual, expected, mask, self._rule(actual, expected))
            self._enqueue(_Queued(path, pair, actual.numel()))

    def _add_converted(self, path: Path, actual: torch.Tensor, expected: torch.Tensor) -> None:
        problem = self._attribute_problem(actual, expected)
        if problem and (actual.is_meta or expected.is_meta):
            return self.add_problem(path, problem)
        packed = values.is_packed(actual.dtype) or values.is_packed(expected.dtype)
        if packed and actual.dtype is not expected.dtype:
            problem = mismatch("Dtype", actual.dtype, expected.dtype)
        actual, expected = values.readable(actual, path), values.readable(expected, path)
        if problem := values.shape_problem(actual, expected) or problem:
            return self.add_problem(path, problem)

        mask = self._mask.over(values.shape_of(actual), actual.device) if self._mask else None
        a, e, mask, locate = values.align(actual, expected, mask)
        pair = Pair(a, e, mask, _SAME_BITS if packed else self._rule(a, e))
        self._enqueue(
            _Queued(path, pair, a.numel() if actual.is_nested else actual.numel(), locate)
        )
        self._converted += a.numel()
        if self._converted > _MAX_CONVERTED_ELEMENTS:
            self._flush()

    def _attribute_problem(self, actual: torch.Tensor, expected: torch.Tensor) -> str | None:
        if actual.dtype is not expected.dtype and self._options.check_dtype:
            return mismatch("Dtype", actual.dtype, expected.dtype)
        if actual.device != expected.device and self._options.check_device:
            return mismatch("Device", actual.device, expected.device)
        return None

    def _rule(self, actual: torch.Tensor, expected: torch.Tensor) -> Rule:
        key = actual.dtype, expected.dtype, actual.device
        if (rule := self._rules.get(key)) is None:
            device_type = (expected if actual.is_cpu else actual).device.type
            rule = self._options.rule(dtype_name(key[0]), dtype_name(key[1]), device_type)
            self._rules[key] = rule
        return rule

    def _enqueue(self, queued: _Queued) -> None:
        if queued.pair.actual.numel():
            self._queue.append(queued)
            self._pairs.append(queued.pair)
        elif self._with_passing:
            self._queue.append(self._record(queued, None))

    def _flush(self) -> None:
        results = iter(dispatch.compare(self._pairs))
        for queued in self._queue:
            if isinstance(queued, TensorDiff):
                diff = queued
            elif (found := next(results)) or self._with_passing:
                diff = self._record(queued, found)
            else:
                continue
            self._diffs.append(diff)
            self._detailed -= not diff.ok
        self._queue, self._pairs, self._converted = [], [], 0

    def _record(self, queued: _Queued, found: Findings | None) -> TensorDiff:
        path, pair, compared, locate = queued
        if self._mask and pair.mask is not None:
            compared = self._mask.selected_among(compared)
        fraction = self._options.max_mismatch_fraction
        # No fraction excuses a NaN or an Inf.
        ok = not found or (
            found.total == found.beyond and found.beyond / compared <= (fraction or 0)
        )
        diff = TensorDiff(
            ok=ok,
            path=format_path(path),
            rtol=pair.rule.rtol,
            atol=pair.rule.atol,
            max_ulps=self._options.max_ulps,
            max_mismatch_fraction=fraction,
            compared=compared,
            mismatched=found.total if found else 0,
        )
        if not found or self._detailed <= 0:
            return diff
        return with_elements(diff, pair, found, locate)
