"""The one comparison pipeline: paired leaves in, records out.

Tensors are queued, so that a whole tree reaches each device in one call.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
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
from pytest_torch._kernels.memory import PLAIN_TYPES, device_type, dtype_name
from pytest_torch._tensors import patterns, values
from pytest_torch._tensors.elements import with_elements
from pytest_torch._tensors.masks import Mask
from pytest_torch._tensors.scalars import leaf_problem
from pytest_torch._tensors.trees import Entry, pair_up

_SAME_BITS = Rule(rtol=0.0, atol=0.0, max_ulps=0, equal_nan=True)

# Converted copies, such as dequantized weights, are compared and freed once this many wait.
_MAX_CONVERTED_ELEMENTS = 2**20

# Each sees the operands of a detailed failure, while they are still alive.
observers: list[Callable[[TensorDiff, Pair], None]] = []


class _Queued(NamedTuple):
    path: Path
    elements: int  # As the user counts them: a sparse pair holds fewer.
    locate: values.Locator | None


def require_close(actual: Any, expected: Any, options: Options, title: str) -> None:
    """Raises AssertionError, headed by ``title``, unless the two trees agree."""
    __tracebackhide__ = True
    entries = pair_up(actual, expected)
    if diffs := compare(entries, options, detailed=messages.MAX_ITEMS):
        diff = OutputsDiff(len(entries), tuple(diffs))
        if not diff.ok:
            raise AssertionError(messages.describe_outputs(diff, title))


class Tally:
    """Several comparisons that end in one message."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._diffs: list[TensorDiff] = []
        self.count = 0

    def add(self, entries: Sequence[Entry], mask: torch.Tensor | None = None) -> Tally:
        if mask is None or mask.any():
            options = dataclasses.replace(self._options, mask=mask)
            self.count += len(entries)
            self._diffs += compare(entries, options, detailed=messages.MAX_ITEMS - len(self._diffs))
        return self

    def message(self, title: str) -> str | None:
        """None if everything agreed."""
        if not self.count:
            raise ValueError("the output holds nothing that this check can compare")
        diff = OutputsDiff(self.count, tuple(self._diffs))
        return None if diff.ok else messages.describe_outputs(diff, title)

    def require(self, title: str) -> None:
        __tracebackhide__ = True
        if message := self.message(title):
            raise AssertionError(message)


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
        elif not comparison.add_in_place(path, actual, expected):
            comparison.add_leaves(path, actual, expected)
    return comparison.finish()


class _Comparison:
    def __init__(self, options: Options, detailed: float, with_passing: bool) -> None:
        self._options = options
        self._detailed = detailed
        self._with_passing = with_passing
        self._mask = None if options.mask is None else Mask(options.mask)
        self._rules: dict[tuple[torch.dtype, torch.dtype, torch.device], Rule] = {}
        self._batch = dispatch.Batch()
        # In order: finished records, and what to say of each pair in the batch.
        self._queue: list[TensorDiff | _Queued | Path] = []
        self._converted = 0
        self._diffs: list[TensorDiff] = []

    def add_problem(self, path: Path, problem: str, hints: tuple[Pattern, ...] = ()) -> None:
        record = TensorDiff(ok=False, path=format_path(path), problem=problem, patterns=hints)
        self._queue.append(record)

    def add_in_place(self, path: Path, actual: Any, expected: Any) -> bool:
        """The short way, for two plain tensors that are alike and that the kernels can read."""
        if type(actual) not in PLAIN_TYPES or type(expected) not in PLAIN_TYPES or self._mask:
            return False
        dtype, device = actual.dtype, actual.device
        if dtype is not expected.dtype:
            return False
        pair = Pair(actual, expected, None, self._rule(dtype, dtype, device))
        if not self._batch.add_in_place(pair, device):
            return False
        self._queue.append(path)
        return True

    def add_leaves(self, path: Path, actual: Any, expected: Any) -> None:
        if isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor):
            self._add_tensors(path, actual, expected)
        elif isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
            self._add_tensors(path, values.as_tensor(actual), values.as_tensor(expected))
        elif problem := leaf_problem(path, actual, expected, self._options):
            self.add_problem(path, problem)

    def finish(self) -> list[TensorDiff]:
        self._flush()
        if self._mask and all(diff.ok or not diff.problem for diff in self._diffs):
            self._mask.require_used()
        return self._diffs

    def _add_tensors(self, path: Path, actual: torch.Tensor, expected: torch.Tensor) -> None:
        packed = values.is_packed(actual.dtype) or values.is_packed(expected.dtype)
        problem = None
        if actual.dtype is not expected.dtype and (self._options.check_dtype or packed):
            problem = mismatch("Dtype", actual.dtype, expected.dtype)
        elif actual.device != expected.device and self._options.check_device:
            problem = mismatch("Device", actual.device, expected.device)
        if problem and (actual.is_meta or expected.is_meta):
            return self.add_problem(path, problem)

        if not problem and self._shards_agree(actual, expected):
            return None

        ordinary = values.is_ordinary(actual) and values.is_ordinary(expected)
        if not ordinary:
            actual, expected = values.readable(actual, path), values.readable(expected, path)
        device = expected.device if actual.is_cpu else actual.device
        rule = _SAME_BITS if packed else self._rule(actual.dtype, expected.dtype, device)
        if other_shape := values.shape_problem(actual, expected):
            hints = patterns.of_other_shape(actual, expected, rule) if ordinary else ()
            return self.add_problem(path, other_shape, hints)
        if problem:
            return self.add_problem(path, problem)

        mask = self._mask.over(values.shape_of(actual), actual.device) if self._mask else None
        a, e, mask, locate = values.align(actual, expected, mask)
        pair = Pair(a, e, mask, rule)
        queued = _Queued(path, a.numel() if actual.is_nested else actual.numel(), locate)
        if a.numel():
            self._batch.add(pair)
            self._queue.append(queued)
        elif self._with_passing:
            self._queue.append(self._record(queued, pair, None))
        self._converted += 0 if ordinary else a.numel()
        if self._converted > _MAX_CONVERTED_ELEMENTS:
            self._flush()
            self._batch, self._queue, self._converted = dispatch.Batch(), [], 0

    def _shards_agree(self, actual: Any, expected: Any) -> bool:
        """Two DTensors that are laid out alike are gathered only if some rank finds a mismatch."""
        if (
            self._mask
            or self._with_passing
            or not all(map(values.is_distributed, (actual, expected)))
        ):
            return False
        ours, theirs = ((t.device_mesh, t.placements, t.shape) for t in (actual, expected))
        if ours != theirs or any(placement.is_partial() for placement in actual.placements):
            return False
        shards = Entry("", actual.to_local(), expected.to_local())
        found = torch.tensor(
            len(compare([shards], self._options, detailed=0)), device=actual.device
        )
        for dim in range(actual.device_mesh.ndim):
            torch.distributed.all_reduce(found, group=actual.device_mesh.get_group(dim))
        return not found

    def _rule(self, actual: torch.dtype, expected: torch.dtype, device: torch.device) -> Rule:
        key = actual, expected, device
        if (rule := self._rules.get(key)) is None:
            rule = self._options.rule(dtype_name(actual), dtype_name(expected), device_type(device))
            self._rules[key] = rule
        return rule

    def _flush(self) -> None:
        results = self._batch.run()
        if len(results) == len(self._queue) and not (any(results) or self._with_passing):
            return
        outcomes = zip(self._batch.pairs, results, strict=True)
        for queued in self._queue:
            if not isinstance(queued, TensorDiff):
                pair, found = next(outcomes)
                if not (found or self._with_passing):
                    continue
                if not isinstance(queued, _Queued):
                    queued = _Queued(queued, pair.actual.numel(), None)
                queued = self._record(queued, pair, found)
            self._diffs.append(queued)
            self._detailed -= not queued.ok

    def _record(self, queued: _Queued, pair: Pair, found: Findings | None) -> TensorDiff:
        path, compared, locate = queued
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
        diff = with_elements(diff, pair, found, locate)
        for observe in observers:
            observe(diff, pair)
        if pair.rule is _SAME_BITS:  # No tolerance applies to packed elements, nor any arithmetic.
            return dataclasses.replace(diff, passing_rtol=None, passing_atol=None, patterns=())
        return diff
