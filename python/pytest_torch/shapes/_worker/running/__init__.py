"""Run mode: a script or a function, with every tensor on the meta device."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Sequence

from pytest_torch.shapes._common.findings import Finding, RunStatus, Span
from pytest_torch.shapes._common.jobs import Emit, Job
from pytest_torch.shapes._worker import meta, project, raising
from pytest_torch.shapes._worker.guard import BlockedEffect
from pytest_torch.shapes._worker.running import fake_gpu, guesses, loaders
from pytest_torch.shapes._worker.running.mode import Running

_RULES = {"error": "run-error", "stopped": "run-stopped", "unsupported": "run-unsupported"}
_ABSENT = ("LocalEntryNotFoundError", "OfflineModeIsEnabled", "HFValidationError")
_BUGS = (RuntimeError, NameError, AttributeError, TypeError, IndexError)


class _NotRun(Exception):
    def __init__(self, missing: Sequence[str], line: int) -> None:
        super().__init__(f"it needs the argument(s) {', '.join(missing)}")
        self.line = line


def run_entry(job: Job, emit: Emit) -> None:
    status = RunStatus("", "completed")
    meta.patch_torch()
    fake_gpu.install(status)
    loaders.install(job, status)
    guesses.install()
    try:
        with Running():
            if not _call(job):
                emit("missing", job.entry)
    except _NotRun as error:
        status.state, status.reason = "skipped", str(error)
        message = f"{job.entry} was not run: {error}"
        emit("finding", Finding("unresolved-arg", message, Span(error.line - 1), path=job.path))
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code not in (0, None):
            emit("finding", _finding(error, job, status))
    emit("status", status)


def _call(job: Job) -> bool:
    module = project.load(job, as_script=not job.entry)
    if not job.entry:
        return True
    if not callable(function := getattr(module, job.entry, None)):
        return False
    required = [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR")
    ]
    if required:
        code = getattr(inspect.unwrap(function), "__code__", None)
        raise _NotRun(required, code.co_firstlineno if code else 1)
    if inspect.iscoroutine(result := function()):
        asyncio.run(result)
    return True


def _finding(error: BaseException, job: Job, status: RunStatus) -> Finding:
    status.state, status.reason = _ending(error)
    places, rule = raising.places(error), _RULES[status.state]
    message = raising.message(error) if status.state == "error" else status.reason
    if not places:
        line = getattr(error, "lineno", None) or 1
        return Finding(
            rule, message, Span(line - 1), path=job.path, traceback=raising.formatted(error)
        )
    place, guess = places[-1], guesses.Guesses(error)
    status.path, status.line = place.path, place.line
    return Finding(
        rule,
        guess(message),
        project.source(place.path).line_span(place.line),
        place.function,
        hint=guess(place.tensors(lambda shape: f"({', '.join(map(str, shape))})")) or None,
        via=" → ".join(f"{p.function} (line {p.line})" for p in places) if places[1:] else None,
        traceback=raising.formatted(error),
        path=place.path,
    )


def _ending(error: BaseException) -> tuple[str, str]:
    if isinstance(error, SystemExit):
        return "stopped", f"it exited with {error.code}"
    # A bug in the project's own handler, such as a fallback for an absent file, is still a bug.
    links = [error] if isinstance(error, _BUGS) else raising.chain(error)
    for link in links:
        if isinstance(link, BlockedEffect | meta.NeedsValues):
            return "stopped", str(link)
        if isinstance(link, FileNotFoundError) or type(link).__name__ in _ABSENT:
            name = getattr(link, "filename", None)
            return "stopped", f"the file {name} is absent" if name else raising.message(error)
    if meta.needs_gpu(error) or meta.is_limit(error):
        return "unsupported", raising.message(error)
    return "error", "run-error"
