"""Words what happened in a trial, with sizes as names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pytest_torch.shapes._common.findings import Finding, Traced
from pytest_torch.shapes._common.paths import relative
from pytest_torch.shapes._worker import project, raising
from pytest_torch.shapes._worker.meta import dtype_name
from pytest_torch.shapes._worker.tracing import naming
from pytest_torch.shapes._worker.tracing.failures import Failure
from pytest_torch.shapes._worker.tracing.matching import Problem
from pytest_torch.shapes._worker.tracing.trial import Target, Trial
from pytest_torch.shapes._worker.tracing.world import Plan

Texts = Callable[[Trial], list[str | None]]

_UNRESOLVED_HINT = "annotate it, or name a function that builds it in [tool.torchtyc.factories]"


class Reporter:
    def __init__(self, target: Target, attempt: Callable[[Plan], Trial]) -> None:
        self._target, self._function, self._attempt = target, target.written.function, attempt
        self._source = project.source(target.job.path)
        self._signature = self._source.span(self._function.node)

    def findings(self, trial: Trial, variant: str) -> list[Finding]:
        problems, retried = self._problems(trial), _retried_sizes(trial)
        names = self._names(trial, self.texts if problems else None)
        notes = (variant, retried and f"traced with {retried}", names.note)
        note = "; ".join(filter(None, notes)) or None
        found = [self._finding(problem, names, note) for problem in (*problems, *trial.warnings)]
        if retried and not problems and not variant:
            message = f"primes did not fit {self._function.name}, so it was traced with {retried}"
            found.append(self._finding(Problem("trace-retried", message, self._signature), names))
        return found

    def unchecked(self, trial: Trial, variant: str, cut_short: bool) -> Finding:
        failure, owner = trial.failure, self._target.written.owner
        rule, what = "unresolved-arg", f"{self._function.name} was not traced {variant}".strip()
        if failure and failure.kind == "gpu":
            rule = "run-unsupported"
        elif owner and not trial.called:
            rule, what = "uninstantiable", f"{owner.__qualname__} could not be built"
        if not failure:
            reason, hint = trial.problems[0].message, None
        elif failure.kind == "unresolved":
            reason, hint = str(failure.error), _UNRESOLVED_HINT
        else:
            reason = naming.marked(raising.message(failure.error))
            hint = self._where(failure.places[-1]) if failure.places else None
        traceback = raising.formatted(failure.error) if failure else None
        problem = Problem(
            rule, f"{what}: {reason}", self._signature, hint=hint, traceback=traceback
        )
        note = "the search for sizes used up its share of the timeout" if cut_short else None
        return self._finding(problem, self._names(trial, None), note)

    def out_of_time(self, variant: str) -> Finding:
        message = f"{self._function.name} was not traced {variant}: the file's timeout is near"
        return Finding("unresolved-arg", message, self._signature, self._function.name)

    def traced(self, trial: Trial) -> Traced:
        def texts(of: Trial) -> list[str | None]:
            return [_described(of.result)]

        names = self._names(trial, texts if self._target.job.describe else None)
        given = {name: value for name, value in trial.arguments.items() if value is not None}
        arguments = {name: names(_described(value, dtype=False)) for name, value in given.items()}
        returns, line = names(_described(trial.result)), self._signature.line
        return Traced(self._function.name, line, arguments, returns, _retried_sizes(trial))

    def texts(self, trial: Trial) -> list[str | None]:
        return [text for p in self._problems(trial) for text in (p.message, p.got, p.hint)]

    def _problems(self, trial: Trial) -> list[Problem]:
        return [*trial.problems, self._raised(trial.failure)] if trial.failure else trial.problems

    def _raised(self, failure: Failure) -> Problem:
        path, places = self._target.job.path, failure.places
        own = next((p for p in places if p.path == path and self._function.holds(p.line)), None)
        hint = None
        if places:
            hint = own.tensors(naming.shape) if own is places[-1] else self._where(places[-1])
        return Problem(
            "trace-error",
            naming.marked(raising.message(failure.error)),
            self._source.line_span(own.line) if own else self._signature,
            hint=hint or None,
            traceback=raising.formatted(failure.error),
        )

    def _where(self, place: raising.Place) -> str:
        job, tensors = self._target.job, place.tensors(naming.shape)
        file = f" of {relative(place.path, job.root)}" if place.path != job.path else ""
        where = f", where {tensors}" if tensors else ""
        return f"raised in {place.function}, line {place.line}{file}{where}"

    def _names(self, trial: Trial, texts: Texts | None) -> naming.Names:
        dims = self._target.written.names
        ordered = sorted(trial.world.invented.items(), key=lambda item: item[0] not in dims)
        names = naming.Names(dict(ordered), self._source.integers)
        if texts:

            def when_doubled(name: str) -> list[int]:
                return naming.sizes_in(texts(self._attempt(trial.plan.multiplied(name, 2))))

            names.explain(naming.sizes_in(texts(trial)), when_doubled, trial.built_sizes)
        return names

    def _finding(self, problem: Problem, names: naming.Names, note: str | None = None) -> Finding:
        suggestion = problem.suggestion
        return Finding(
            problem.rule,
            names(problem.message),
            problem.span,
            self._function.name,
            expected=problem.expected,
            got=problem.got and names(problem.got),
            hint=problem.hint and names(problem.hint),
            note=note,
            suggestion=names(suggestion) if suggestion and names.all_named(suggestion) else None,
            traceback=problem.traceback,
        )


def _retried_sizes(trial: Trial) -> str | None:
    plan = trial.plan
    if plan.factor == 1 and not (plan.pins or plan.multiples or plan.small):
        return None
    return ", ".join(f"{naming.label(name)}={size}" for name, size in trial.world.invented.items())


def _described(value: Any, dtype: bool = True) -> str:
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        shape = naming.shape(value.shape)
        return f"{dtype_name(value)}[{shape}]" if dtype else shape
    if isinstance(value, tuple | list):
        items = ", ".join(_described(item, dtype) for item in value)
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    return "None" if value is None else type(value).__name__
