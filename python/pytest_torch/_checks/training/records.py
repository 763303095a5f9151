"""What happened in a training run, and the assertions on that."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pytest_torch._checks.training.setup import TrainingSetup
from pytest_torch._core import messages
from pytest_torch._core.arguments import at_least
from pytest_torch._core.tolerances import non_negative
from pytest_torch._tensors.finite import nonfinite_problems


@dataclass
class StepRecord:
    """The dicts after ``losses`` are by optimizer, and are sampled when it steps."""

    step: int
    losses: dict[str, float] = field(default_factory=dict)
    optimizer_steps: dict[str, int] = field(default_factory=dict)
    grad_norm: dict[str, float] = field(default_factory=dict)
    update_norm: dict[str, float] = field(default_factory=dict)
    lrs: dict[str, list[float]] = field(default_factory=dict)
    nonfinite_grads: list[str] = field(default_factory=list)
    loss_scale: float | None = None
    amp_problems: list[str] = field(default_factory=list)

    @property
    def loss(self) -> float | None:
        return self.losses.get("loss", next(iter(self.losses.values()), None))

    @property
    def skipped(self) -> bool:
        return not any(self.optimizer_steps.values())


@dataclass
class TrainingRun:
    """Each assertion returns the run. ``stuck`` names the parameters that got real gradients and
    never moved."""

    losses: list[float] = field(default_factory=list)
    records: list[StepRecord] = field(default_factory=list)
    setup: TrainingSetup | None = None
    coverage_problems: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)

    @property
    def initial(self) -> float:
        return self.losses[0]

    @property
    def final(self) -> float:
        return self.losses[-1]

    def summary(self, points: int = 6) -> str:
        """The loss at evenly spaced steps."""
        last, gaps = len(self.losses) - 1, max(at_least("points", points, 1) - 1, 1)
        steps = sorted({round(n * last / gaps) for n in range(gaps + 1)}) if self.losses else []
        return " -> ".join(f"step {step}: {self.losses[step]:.4g}" for step in steps)

    def table(self, highlight: Iterable[int] = (), limit: int = 12) -> str:
        """A long run keeps both ends, and the steps around those to highlight."""
        marked, count = sorted(highlight), len(self.records)
        kept = {near for step in marked[:3] for near in range(step - 1, step + 2)}
        kept |= {*range(limit // 2), *range(count - (limit + 1) // 2, count)}
        rows = []
        for at, record in enumerate(self.records):
            if at in kept:
                rows.append([f"{'> ' * (record.step in marked)}{record.step}", *_cells(record)])
            elif at - 1 in kept:
                rows.append(["...", *[""] * 5])
        return messages.table(["step", "loss", "grad norm", "update", "lr", "opt steps"], rows, 0)

    def assert_finite(self) -> TrainingRun:
        """The losses, the gradients that were applied, and the final weights."""
        __tracebackhide__ = True
        for record in self.records:
            if bad := [f"{k} is {v}" for k, v in record.losses.items() if not math.isfinite(v)]:
                self._fail(f"Non-finite loss at step {record.step}: {bad[0]}", [record.step])
            if names := messages.listed(record.nonfinite_grads):
                self._fail(
                    f"Non-finite gradients applied at step {record.step}: {names}", [record.step]
                )
        if not all(map(math.isfinite, self.losses)):
            self._fail(f"Non-finite loss: {self.summary()}")
        if self.setup and (problems := nonfinite_problems(self.setup.model.named_parameters())):
            self._fail(messages.itemize("Non-finite weights after training", problems))
        return self

    def assert_no_skipped_updates(self, *, every: int = 1, max_skipped: int = 0) -> TrainingRun:
        """Each ``every``-th step moves the weights."""
        __tracebackhide__ = True
        due = self.records[at_least("every", every, 1) - 1 :: every]
        if not due:
            raise ValueError(f"the run has no step at which an update is due (every={every})")
        reasons = {record.step: why for record in due if (why := _why_still(record))}
        if len(reasons) > at_least("max_skipped", max_skipped, 0):
            header = (
                f"{len(reasons)} of {len(due)} updates were skipped (max_skipped={max_skipped})"
            )
            self._fail(
                messages.itemize(header, [f"step {k}: {v}" for k, v in reasons.items()]), reasons
            )
        return self

    def assert_grad_norm_below(self, max_norm: float) -> TrainingRun:
        """As the optimizer saw it, and so after any clipping."""
        __tracebackhide__ = True
        limit = non_negative("max_norm", max_norm) * (1 + 1e-5)  # Clipping itself rounds.
        norms = [(r.step, norm) for r in self.records for norm in r.grad_norm.values()]
        if not norms:
            self._fail("No optimizer stepped, so there is no gradient norm")
        if over := [(step, norm) for step, norm in norms if not norm <= limit]:
            header = f"Gradient norm {over[0][1]:.4g} exceeds {max_norm:g} at step {over[0][0]}"
            self._fail(header, [step for step, _ in over])
        return self

    def assert_lr(
        self,
        expected: Sequence[float] | Callable[[int], float],
        *,
        optimizer: str | None = None,
        group: int = 0,
        rtol: float = 1e-6,
    ) -> TrainingRun:
        """The rate of each update. A sequence has one for each step, or for each update."""
        __tracebackhide__ = True
        names = list(dict.fromkeys(name for record in self.records for name in record.lrs))
        if not names:
            self._fail("No optimizer stepped, so there is no learning rate")
        if optimizer not in names and (optimizer or len(names) > 1):
            raise ValueError(f"pass optimizer=, one of {names}")
        name = optimizer or names[0]
        updates = [record for record in self.records if name in record.lrs]
        if not -len(updates[0].lrs[name]) <= group < len(updates[0].lrs[name]):
            raise ValueError(f"{name} has no group {group}")
        if callable(expected):
            wanted = [expected(record.step) for record in updates]
        elif len(expected) == len(self.records):
            wanted = [expected[record.step] for record in updates]
        elif len(wanted := list(expected)) != len(updates):
            raise ValueError(f"got {len(wanted)} rates for a run of {len(updates)} updates")
        for record, rate in zip(updates, wanted, strict=True):
            if not math.isclose(used := record.lrs[name][group], rate, rel_tol=rtol, abs_tol=1e-15):
                text = f"Learning rate at step {record.step} is {used:.6g}, expected {rate:.6g}"
                self._fail(text, [record.step])
        return self

    def assert_loss_decreases(self, min_relative_decrease: float = 0.1) -> TrainingRun:
        """The mean of the last quarter against that of the first."""
        __tracebackhide__ = True
        quarter = max(at_least("the number of losses", len(self.losses), 2) // 4, 1)
        start, end = map(statistics.fmean, (self.losses[:quarter], self.losses[-quarter:]))
        if problem := too_little_decrease(start, end, min_relative_decrease):
            self._fail(problem)
        return self

    def assert_healthy(
        self,
        *,
        max_grad_norm: float | None = None,
        min_relative_decrease: float | None = None,
        every: int = 1,
        max_skipped: int = 0,
    ) -> TrainingRun:
        """Coverage, finiteness, updates, no stuck parameter, and the limits that are given."""
        __tracebackhide__ = True
        if self.coverage_problems:
            self._fail(messages.itemize("Optimizer coverage problems", self.coverage_problems))
        self.assert_finite().assert_no_skipped_updates(every=every, max_skipped=max_skipped)
        if self.stuck:
            header = f"{len(self.stuck)} parameter(s) got gradients and never moved"
            self._fail(messages.itemize(header, self.stuck))
        if max_grad_norm is not None:
            self.assert_grad_norm_below(max_grad_norm)
        if min_relative_decrease is not None:
            self.assert_loss_decreases(min_relative_decrease)
        return self

    def _fail(self, message: str, steps: Iterable[int] = ()) -> None:
        __tracebackhide__ = True
        raise AssertionError(f"{message}\n{self.table(steps)}" if self.records else message)


def too_little_decrease(start: float, end: float, least: float) -> str | None:
    if end < start and start - end >= non_negative("min_relative_decrease", least) * abs(start):
        return None
    return f"Loss did not decrease by {least:.0%}: it went from {start:.4g} to {end:.4g}"


def _why_still(record: StepRecord) -> str | None:
    if record.skipped:
        return "no optimizer stepped"
    if record.lrs and not any(rate for rates in record.lrs.values() for rate in rates):
        return "the lr is 0"
    if record.update_norm and not any(record.update_norm.values()):
        return "the weights did not move"
    # Without update norms, this is all there is to go by.
    no_gradient = record.grad_norm and not record.update_norm and not any(record.grad_norm.values())
    return "every gradient is zero" if no_gradient else None


def _cells(record: StepRecord) -> list[str]:
    rates = (rates[0] for rates in record.lrs.values() if rates)
    columns = (
        [] if record.loss is None else [record.loss],
        record.grad_norm.values(),
        record.update_norm.values(),
        rates,
    )
    texts = ["/".join(f"{value:.4g}" for value in column) or "-" for column in columns]
    return [*texts, str(sum(record.optimizer_steps.values()))]
