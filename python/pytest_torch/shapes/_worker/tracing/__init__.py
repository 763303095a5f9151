"""The trace pass: imports a file, and calls each of its annotated functions."""

from __future__ import annotations

import ast
import inspect
import math
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from pytest_torch.shapes._common.findings import Finding, Span
from pytest_torch.shapes._common.jobs import Emit, Job
from pytest_torch.shapes._common.outline import Function
from pytest_torch.shapes._common.paths import relative
from pytest_torch.shapes._worker import meta, project, raising
from pytest_torch.shapes._worker.tracing.signatures import annotated
from pytest_torch.shapes._worker.tracing.trial import Target
from pytest_torch.shapes._worker.tracing.verdicts import judge

_SEARCHING_SHARE = 0.7  # Of the timeout. Past it, a search ends in a warning, not in an error.


def trace_file(job: Job, emit: Emit) -> None:
    end = time.monotonic() + _SEARCHING_SHARE * job.timeout
    meta.patch_torch()
    try:
        module = project.load(job)
    except BaseException as error:
        emit("finding", _import_error(error, job))
        return
    # The simple ones first, which leaves their unused time to the rest.
    targets = sorted(_targets(module, job), key=lambda t: len(t.written.function.parameters))
    emit("targets", [target.written.function.name for target in targets])
    for done, target in enumerate(targets):
        name = target.written.function.name
        emit("begun", name)
        unreadable = list(_unreadable(target))
        for finding in unreadable:
            emit("finding", finding)
        hints = target.written.hints
        if not any(hint.arrays for hint in hints.values()) or (
            unreadable
            and any(hints[p.annotation].error for p in target.written.function.parameters)
        ):
            continue
        now = time.monotonic()
        verdict = judge(target, now + (end - now) / math.sqrt(len(targets) - done), end)
        for finding in verdict.findings:
            emit("finding", finding)
        if verdict.traced:
            emit("traced", verdict.traced)
        if verdict.checked:
            emit("checked", name)


def _import_error(error: BaseException, job: Job) -> Finding:
    places = raising.places(error)
    own = next((place for place in places if place.path == job.path), None)
    span = project.source(job.path).line_span(own.line) if own else Span()
    hint = None
    if places and places[-1] is not own:
        hint = f"raised in {relative(places[-1].path, job.root)}, line {places[-1].line}"
    traceback = raising.formatted(error)
    return Finding("import-error", raising.message(error), span, hint=hint, traceback=traceback)


def _targets(module: ModuleType, job: Job) -> Iterator[Target]:
    functions = project.source(job.path).functions
    for function in functions:
        if function.local or function.is_stub or job.only not in (None, function.name):
            continue
        *classes, name = function.name.split(".")
        owner: Any = module
        for inner in classes:
            owner = getattr(owner, inner, None)
        if classes and name.startswith("__") and not name.endswith("__"):
            name = f"_{classes[-1].lstrip('_')}{name}"
        live = getattr(owner, "__dict__", {}).get(name)
        namesakes = [other for other in functions if other.name == function.name]
        if live is None or not _is_live(function, live, namesakes, job.path):
            continue
        written = annotated(function, module.__name__, owner if classes else None)
        if any(hint.arrays or _seemed_shaped(node, job) for node, hint in written.hints.items()):
            yield Target(written, live, job)


def _is_live(function: Function, live: Any, namesakes: list[Function], path: str) -> bool:
    """Of the definitions with one name, in the branches of an ``if`` or a ``try``, one ran."""
    if "overload" in function.decorators:
        return True
    for wrapper in ("fget", "func", "__func__"):
        live = getattr(live, wrapper, live)
    code = getattr(inspect.unwrap(live), "__code__", None)
    lines = [other.first_line for other in namesakes]
    if code and code.co_filename == path and code.co_firstlineno in lines:
        return bool(code.co_firstlineno == function.first_line)
    # A decorator or a later assignment may have replaced it with something that calls it.
    return function is namesakes[-1] and (bool(function.decorators) or not function.node.col_offset)


def _unreadable(target: Target) -> Iterator[Finding]:
    function, source = target.written.function, project.source(target.job.path)
    for node, hint in target.written.hints.items():
        if node and not hint.arrays and _seemed_shaped(node, target.job):
            message = (
                f"cannot read {ast.unparse(node)}: {hint.error or 'its shapes are out of reach'}"
            )
            yield Finding("unsupported-annotation", message, source.span(node), function.name)


def _seemed_shaped(node: ast.expr | None, job: Job) -> bool:
    return node is not None and [node.lineno, node.col_offset] in job.shaped
