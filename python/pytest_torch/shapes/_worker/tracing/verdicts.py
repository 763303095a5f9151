"""Traces one target in each of its variants, and decides whose fault each failure is."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pytest_torch.shapes._common.findings import Finding, Traced
from pytest_torch.shapes._worker.tracing import naming
from pytest_torch.shapes._worker.tracing.reporter import Reporter
from pytest_torch.shapes._worker.tracing.search import Search, Variant
from pytest_torch.shapes._worker.tracing.tensors import INTEGERS
from pytest_torch.shapes._worker.tracing.trial import Target, Trial
from pytest_torch.shapes._worker.tracing.world import Pin, Plan


@dataclass
class Verdict:
    checked: bool = False
    findings: list[Finding] = field(default_factory=list)
    traced: Traced | None = None


def judge(target: Target, deadline: float, last_start: float) -> Verdict:
    """No search goes on past ``deadline``, and no variant begins after ``last_start``."""
    search = Search(target, deadline)
    reporter = Reporter(target, search.attempt)
    trial = search.climb(search.start, Variant())
    if _may_be_our_doing(trial, Variant(), search, reporter):
        return Verdict(findings=[reporter.unchecked(trial, "", search.cut_short)])
    findings = reporter.findings(trial, "")
    for variant, plan in _variants(trial, target) if trial.passed else ():
        if time.monotonic() > last_start:
            findings.append(reporter.out_of_time(variant.label))
            break
        other = search.climb(plan, variant)
        if not _may_be_our_doing(other, variant, search, reporter):
            findings += reporter.findings(other, variant.label)
        elif not other.failure or other.failure.kind != "rejection":
            findings.append(reporter.unchecked(other, variant.label, search.cut_short))
    unique = {(finding.rule, finding.span): finding for finding in findings[::-1]}
    return Verdict(True, list(unique.values()), None if trial.failure else reporter.traced(trial))


def _variants(trial: Trial, target: Target) -> Iterator[tuple[Variant, Plan]]:
    plan, world = trial.plan, trial.world
    for key, choice in world.choices.items():
        chosen = plan.choices.get(key, 0)
        for index, option in enumerate(choice.options) if choice.varies else ():
            if index != chosen:
                label = f"with {choice.name}{' ' if key.endswith('#') else '='}{option}"
                yield Variant(label, key, world.sizes, choice.arrays > 1), plan.choosing(key, index)
    results = target.written.returns.arrays
    if plan.factor % 2 and any("//" in array.type.dim_str for array in results):
        yield (
            Variant("with even sizes"),
            replace(plan, factor=2 * plan.factor),
        )  # Primes round down.
    for name, variable in world.variables.items() if trial.squeezed else ():
        if variable.is_batch or (variable.is_sequence and not variable.built):
            variant = Variant(f"with {naming.label(name)}=1", name, world.sizes)
            yield variant, plan.pinned(name, Pin(1))


def _may_be_our_doing(trial: Trial, variant: Variant, search: Search, reporter: Reporter) -> bool:
    failure, choices = trial.failure, trial.world.choices
    if not failure and not any(problem.sizes for problem in trial.problems):
        return False
    if failure and failure.kind == "bug" and trial.called:
        return False
    if search.cut_short or not trial.called or trial.invented_objects:
        return True
    # A flag that we turned, or a union's member, may go with settings that nothing asks for.
    flags = {key for key, c in choices.items() if c.origin == "field" and "True" in c.options}
    if failure and (flags if variant.is_union_member else flags & trial.plan.choices.keys()):
        return True
    if failure and _holds_a_batch(trial):
        return True
    if failure and failure.kind == "other":
        # With nothing made up but tensors and sizes, no state or setting can be missing.
        return any(
            c.origin == "field" or (c.guessed and c.origin != "input") for c in choices.values()
        )
    if failure and failure.kind != "shape":
        return True
    if INTEGERS.key in choices:  # A size may have come from the values that we made up.
        others = (search.attempt(trial.plan.choosing(INTEGERS.key, option)) for option in (1, 3))
        return any(reporter.texts(other) != reporter.texts(trial) for other in others)
    return False


def _holds_a_batch(trial: Trial) -> bool:
    """Whether an object was built for one batch, which a variadic argument may have to match."""
    variables = trial.world.variables
    sized = any(name == "batch" and variable.built for name, variable in variables.items())
    return sized and any(name.startswith("*") for name in variables)
