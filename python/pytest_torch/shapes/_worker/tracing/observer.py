"""Follows a call line by line: how far it gets, its annotated locals and its callees' arguments."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

from pytest_torch.shapes._worker import project
from pytest_torch.shapes._worker.tracing.matching import Problem, Scope, mismatch
from pytest_torch.shapes._worker.tracing.naming import mark
from pytest_torch.shapes._worker.tracing.signatures import Annotated, annotated


class Observer:
    def __init__(self, target: Annotated, path: str) -> None:
        self._target, self._path = target, path
        self.scope: Scope | None = None  # Set once the arguments are made.
        self.lines: set[tuple[str, int]] = set()
        self.problems: list[Problem] = []
        self._frame: FrameType | None = None
        self._assigning: ast.AnnAssign | None = None
        self._introduced: dict[ast.AnnAssign, set[str]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if not project.owns(code.co_filename):
            return None
        if self.scope is not None:
            function = self._target.function
            is_target = code.co_filename == self._path and code.co_name == function.node.name
            if is_target and not self._frame and "overload" not in function.decorators:
                self._frame = frame
            elif self._frame and _nearest_project_frame(frame.f_back) is self._frame:
                self._check_callee(frame, self._frame.f_lineno)
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        line = frame.f_lineno
        self.lines.add((frame.f_code.co_filename, line))
        if frame is self._frame:
            holding = (
                n for n in self._target.function.locals if n.lineno <= line <= (n.end_lineno or 0)
            )
            now = next(holding, None) if event == "line" else None
            if self._assigning and now is not self._assigning and event != "exception":
                self._check_local(self._assigning, frame)
            self._assigning = now
        return self._on_line

    def _check_local(self, node: ast.AnnAssign, frame: FrameType) -> None:
        name, scope = ast.unparse(node.target), self.scope
        if scope is None or name not in frame.f_locals:
            return
        # In a loop, the names that a statement introduces may stand for new sizes each time.
        for introduced in self._introduced.get(node, ()):
            scope.sizes.pop(introduced, None)
        before, hint = set(scope.sizes), self._target.hints[node.annotation]
        problem = mismatch(frame.f_locals[name], hint, scope, name)
        self._introduced[node] = set(scope.sizes) - before
        if problem:
            span = project.source(self._path).span(node.annotation)
            self.problems.append(replace(problem, span=span))

    def _check_callee(self, frame: FrameType, line: int) -> None:
        callee = _annotated(frame.f_code, frame.f_globals.get("__name__", ""))
        if not callee or frame.f_lineno > callee.function.node.lineno:  # A generator resumes.
            return
        scope = Scope({}, values := dict(frame.f_locals))
        for parameter in callee.parameters:
            value, subject = (
                values.get(parameter.name),
                f"the argument {parameter.name} of {callee.function.name}",
            )
            if value is None or parameter.kind.name.startswith("VAR"):
                continue
            if problem := mismatch(value, parameter.hint, scope, subject):
                span = project.source(self._path).line_span(line)
                there = (
                    f", which is {mark(problem.sizes[1])} there"
                    if problem.rule == "shape-mismatch"
                    else ""
                )
                message = problem.message + there
                self.problems.append(replace(problem, message=message, span=span, suggestion=None))
                return


def _nearest_project_frame(frame: FrameType | None) -> FrameType | None:
    while frame and not project.owns(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


@functools.cache
def _annotated(code: CodeType, module: str) -> Annotated | None:
    for function in project.source(code.co_filename).functions if module in sys.modules else ():
        if function.first_line == code.co_firstlineno and function.node.name == code.co_name:
            return annotated(function, module, None)
    return None
