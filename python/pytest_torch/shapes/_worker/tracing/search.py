"""Looks for arguments that the code accepts, keeping each change that takes it further."""

from __future__ import annotations

import itertools
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from pytest_torch.shapes._common.outline import constants
from pytest_torch.shapes._worker import project
from pytest_torch.shapes._worker.tracing import signatures
from pytest_torch.shapes._worker.tracing.rechoosing import Rechoosing
from pytest_torch.shapes._worker.tracing.resizing import EVERY_ORIGIN, Resizing
from pytest_torch.shapes._worker.tracing.trial import GRADIENTS, Target, Trial, attempt
from pytest_torch.shapes._worker.tracing.world import Plan, Primes, Variable

_MOST_TRIALS = 150
_MOST_AT_ONE_FAILURE = 50
_MOST_FOR_A_MISMATCH = 16
_MOST_REPAIRS = 4

# What it took to build each class, for its other methods to start from.
_built: dict[type | None, tuple[Plan, dict[str, Variable]]] = {}


@dataclass(frozen=True)
class Variant:
    """A departure from a trial that passed, such as an optional argument that is now given."""

    label: str = ""
    key: str = ""  # The size or choice that the search must leave as it is.
    known: Collection[str] = ()  # The sizes of the trial that passed.
    is_union_member: bool = False


class Search:
    def __init__(self, target: Target, deadline: float) -> None:
        self._target, self._deadline = target, deadline
        owner = self._owner = target.written.owner
        self.start, variables = _built.get(owner, (Plan(), {}))
        self._primes = Primes(project.source(target.job.path).integers, variables.values())
        self._methods = [method.function for method in signatures.methods(owner)] if owner else []
        self.cut_short = False  # The last climb ran out of time.

    def attempt(self, plan: Plan) -> Trial:
        return attempt(self._target, plan, self._primes)

    def climb(self, start: Plan, variant: Variant) -> Trial:
        """The trial that got furthest."""
        best, tried = self.attempt(start), [start]
        self.cut_short = False

        def trials(plans: Iterator[Plan], most: int) -> Iterator[Trial]:
            new = (p for p in plans if p not in tried and p.setting(variant.key) == fixed)
            for plan in itertools.islice(new, max(min(most, _MOST_TRIALS - len(tried)), 0)):
                self.cut_short = plan.real == best.plan.real and time.monotonic() > self._deadline
                if self.cut_short:
                    return
                tried.append(plan)
                yield self.attempt(plan)

        def repaired(trial: Trial) -> Trial:
            """A new choice may be turned down until the fields that go with it are set too."""
            for _ in range(_MOST_REPAIRS):
                if not _is_setback(trial, best):
                    break
                further = trials(self._rechoosing(trial).at_failure(), _MOST_REPAIRS)
                if not (found := next((t for t in further if t.progress > trial.progress), None)):
                    break
                trial = found
            return trial

        fixed = start.setting(variant.key)
        while not best.passed:
            candidates = map(repaired, trials(self._moves(best, variant), _MOST_AT_ONE_FAILURE))
            if not (better := next((t for t in candidates if _is_better(t, best)), None)):
                break
            if better.called and not best.called and self._owner:
                _built[self._owner] = better.plan, dict(self._primes.variables)
            best = better
        return best

    def _rechoosing(self, trial: Trial) -> Rechoosing:
        return Rechoosing(trial, self._target.written.function, self._methods)

    def _moves(self, trial: Trial, variant: Variant) -> Iterator[Plan]:
        plan, kind = trial.plan, trial.failure.kind if trial.failure else None
        if kind == "limit":
            yield replace(plan, real=True, factor=1)
        elif kind == "large":
            yield replace(plan, small=EVERY_ORIGIN)
            yield replace(plan, factor=1)
        elif kind == "gradient":
            yield plan.choosing(GRADIENTS.key, 1)
        elif kind == "bug":  # An optional tensor may be needed once another is given.
            yield from self._rechoosing(trial).missing_tensors()
        else:
            yield from self._guesses(trial, variant)

    def _guesses(self, trial: Trial, variant: Variant) -> Iterator[Plan]:
        failure, choices = trial.failure, self._rechoosing(trial)
        literals = {n for f in choices.running for n in constants(f.node) if type(n) is int}
        numbers = failure.numbers if failure else [n for p in trial.problems for n in p.sizes]
        added = set(trial.world.sizes) - set(variant.known) if variant.key else set()
        sizes = Resizing(trial, self._target.written.names, numbers, literals, added)
        resized: Iterator[Plan] = itertools.chain(
            sizes.solved(), sizes.divisible(), sizes.bounded(), sizes.rest()
        )
        if not failure:
            if min(numbers, default=0) > 1 and max(numbers) % min(numbers) == 0:
                resized = sizes.solved()  # A whole multiple is no matter of rounding or bounds.
            yield from itertools.islice(resized, _MOST_FOR_A_MISMATCH if numbers else 0)
            yield from sizes.positions() if numbers else ()
            yield from choices.guessed()
        elif failure.kind == "shape":
            # Another setting could go round the fault, so only a union's member may ask for one.
            yield from choices.to_suit(variant.key) if variant.is_union_member else ()
            yield from itertools.islice(sizes.divisible(), 2)
            yield from itertools.islice(resized, _MOST_AT_ONE_FAILURE // 2)
            yield from choices.guessed()
            yield from resized
        else:
            yield from choices.tensors() if trial.called and not variant.key else ()
            yield from choices.subclasses() if isinstance(failure.error, AttributeError) else ()
            yield from choices.at_failure()
            yield from choices.guessed() if isinstance(failure.error, TypeError) else ()
            yield from sizes.positions() if failure.kind == "range" else ()
            yield from sizes.bounded() if failure.bounds or failure.kind == "range" else ()
            numeric = isinstance(failure.error, ArithmeticError | IndexError)
            yield from resized if numeric or failure.kind in ("range", "rejection") else ()
            yield from choices.nearby()
            yield from itertools.chain(choices.guessed(), sizes.divisible(), sizes.rest())


def _is_setback(trial: Trial, best: Trial) -> bool:
    if not trial.failure or not best.failure or trial.plan.choices == best.plan.choices:
        return False
    return trial.failure.kind == "rejection" and trial.progress < best.progress


def _is_better(trial: Trial, best: Trial) -> bool:
    was = best.failure.kind if best.failure else None
    now = trial.failure.kind if trial.failure else None
    if was in ("limit", "large"):
        return now != was
    # Going round the faulty code is not mending it.
    if not was and not best.lines <= trial.lines:
        return False
    if best.failure and was == "shape" and trial.plan.choices == best.plan.choices:
        reached = all((place.path, place.line) in trial.lines for place in best.failure.places)
        return reached and now != "large" and trial.progress > best.progress
    return now != "large" and trial.progress > best.progress
