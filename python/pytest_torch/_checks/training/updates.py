"""One update made in two ways, which must come to the same."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import nn

from pytest_torch._checks.training.probe import Probe
from pytest_torch._checks.training.records import StepRecord
from pytest_torch._checks.training.setup import Step, TrainingSetup
from pytest_torch._checks.training.telemetry import Telemetry
from pytest_torch._core import messages
from pytest_torch._core.options import Options
from pytest_torch._core.records import OutputsDiff, TensorDiff
from pytest_torch._kernels.meter import Meter, joined
from pytest_torch._tensors import pipeline, values
from pytest_torch._tensors.gradients import compare_at_scale, roundoff
from pytest_torch._tensors.inputs import copy_inputs, plain_copy, to_device
from pytest_torch._tensors.models import model_device
from pytest_torch._tensors.modes import matmul_precision
from pytest_torch._tensors.trees import Entry, pair_up
from pytest_torch._tensors.wrappers import plain_parameters

Tensors = dict[str, torch.Tensor]

# Adam divides a gradient by its own size, and so magnifies one that is only rounding. A weight is
# compared where its two gradients are within the first share, to the second of the largest update.
_SETTLED, _OF_THE_UPDATE = 0.01, 0.02
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


@dataclass
class Update:
    """``moments`` is the optimizers' state beforehand. ``stepped`` numbers the calls in which
    an optimizer stepped."""

    gradients: Tensors
    before: Tensors
    moments: dict[str, Tensors]
    after: Tensors
    rates: dict[str, list[float]]
    stepped: list[int]
    rounding: float
    inputs: tuple[str, ...]


class Updater(Telemetry):
    def __init__(self, setup: TrainingSetup, disable_dropout: bool) -> None:
        super().__init__(setup, track_updates=False)
        self._disable_dropout = disable_dropout
        self._applied: Tensors = {}

    def applying(self, gradients: Tensors, scale: float) -> None:
        self._applied |= {name: t / scale for name, t in plain_copy(gradients).items()}

    def update(self, step: Step, batches: list[Any]) -> Update:
        setup, probe, before, self._applied = self.setup, Probe(self.setup), self._weights(), {}
        moments = plain_copy(self._moments())
        with contextlib.ExitStack() as scopes:
            for scope in (self.watching(), probe.watching(), matmul_precision("highest")):
                scopes.enter_context(scope)
            if self._disable_dropout:
                scopes.enter_context(_without_dropout(setup.model))
            placed = (copy_inputs(to_device(batch, model_device(setup.model))) for batch in batches)
            records: list[StepRecord] = [
                self.run(step, batch, setup.step_index) for batch in placed
            ]
        gradients = {k: self._applied.get(k, torch.zeros_like(w)) for k, w in before.items()}
        rates = {name: lrs for record in records for name, lrs in record.lrs.items()}
        stepped = [number for number, record in enumerate(records, 1) if not record.skipped]
        given = next(iter(probe.inputs.values()), ())
        return Update(
            gradients, before, moments, self._weights(), rates, stepped, probe.rounding, given
        )

    def start_as(self, other: Update) -> None:
        """So that the rounding of one update does not add to that of the next."""
        weights: Tensors = {**plain_parameters(self.setup.model)}
        pairs = [(weights[name], theirs) for name, theirs in other.before.items()]
        for name, own in self._moments().items():
            theirs = other.moments.get(name, {})
            pairs += [(tensor, theirs[key]) for key, tensor in own.items() if key in theirs]
        with torch.no_grad():
            for target, source in pairs:
                target.copy_(values.laid_out_like(source.to(target.device), target))

    def _moments(self) -> dict[str, Tensors]:
        return {
            name: {key: t for key, t in optimizer.state[weight].items() if torch.is_tensor(t)}
            for optimizer in self.setup.optimizers.values()
            for name, weight in plain_parameters(self.setup.model).items()
            if weight in optimizer.state
        }

    def _weights(self) -> Tensors:
        weights = plain_parameters(self.setup.model).items()
        return plain_copy({name: weight for name, weight in weights if weight.requires_grad})  # type: ignore[no-any-return]


def difference(actual: Update, expected: Update, options: Options) -> str | None:
    if not expected.stepped or not any(t.any() for t in expected.gradients.values()):
        raise ValueError(
            "the step on the whole batch applied no gradient, so nothing would be compared"
        )
    rounding = max(actual.rounding, expected.rounding)
    title, diffs = (
        "Gradients differ",
        compare_at_scale(actual.gradients, expected.gradients, options, rounding),
    )
    if not diffs:
        title, diffs = "Weights differ", list(_weight_diffs(actual, expected, options))
    if diffs:
        shown = tuple(dataclasses.replace(diff, worst=diff.worst[:1]) for diff in diffs)
        return messages.describe_outputs(OutputsDiff(len(expected.gradients), shown), title)
    return "The learning rates differ" if _rates_differ(actual, expected) else None


def common_causes(actual: Update, expected: Update, parts: int) -> tuple[int, str | None]:
    """1 if the gradients are ``parts`` times too big, -1 if too small; and any change of lr."""
    meter, direction = Meter(), 0
    for power in (1, -1):
        pairs = (
            (actual.gradients.get(k, t) / parts**power, t) for k, t in expected.gradients.items()
        )
        total = joined(
            [meter[number] for number in [meter.add(ours, theirs) for ours, theirs in pairs]]
        )
        if total.distance <= 0.05 * math.sqrt(total.expected_squares):
            direction = power
    rates = actual.rates and _rates_differ(actual, expected)
    return direction, f"the lr is {actual.rates}, and not {expected.rates}" if rates else None


def _rates_differ(actual: Update, expected: Update) -> bool:
    return bool(pipeline.compare(pair_up(actual.rates, expected.rates), Options(1e-6, 0)))


def _weight_diffs(actual: Update, expected: Update, options: Options) -> Iterator[TensorDiff]:
    for name, theirs in expected.after.items():
        ours, gradient = actual.after[name].to(theirs.device), expected.gradients[name]
        settled = (
            actual.gradients[name].to(gradient.device) - gradient
        ).abs() <= _SETTLED * gradient.abs()
        if not settled.any():
            continue
        rule = options.rule("float32", "float32", theirs.device.type)
        slack = _OF_THE_UPDATE * float(
            (theirs - expected.before[name]).abs().nan_to_num(0, 0).max()
        )
        own = Options(
            max(rule.rtol, 4 * roundoff(theirs.dtype)),
            max(rule.atol, slack),
            equal_nan=False,
            mask=settled,
        )
        yield from pipeline.compare([Entry(name, ours, theirs)], own)


@contextlib.contextmanager
def _without_dropout(model: nn.Module) -> Iterator[None]:
    """Also where it is a function call, drops whole layers, or is part of an attention."""
    attend: Any = nn.functional.scaled_dot_product_attention

    def attend_to_all(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 4:
            return attend(*args[:4], 0.0, *args[5:], **kwargs)
        return attend(*args, **{**kwargs, "dropout_p": 0.0})

    patches: list[Any] = [
        mock.patch.object(nn.functional, "scaled_dot_product_attention", attend_to_all)
    ]
    for name in (name + in_place for name in _DROPOUTS for in_place in ("", "_")):
        patches.append(mock.patch.object(torch._VF, name, lambda x, *_: x, create=True))
    for part in model.modules():
        is_dropout = re.search("Drop|StochasticDepth", type(part).__name__)
        for name, value in vars(part).items():
            if (
                type(value) is float
                and 0 < value < 1
                and ("drop" in name or (is_dropout and name == "p"))
            ):
                patches.append(mock.patch.object(part, name, 0.0))
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield
