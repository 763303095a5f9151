"""What is known of each open buffer, and when it is traced again."""

from __future__ import annotations

import asyncio
import difflib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_torch.shapes._checker import Checker, Loader, Prepared
from pytest_torch.shapes._common.findings import Finding
from pytest_torch.shapes._results import FileResult
from pytest_torch.shapes._settings import Settings, ToolError


@dataclass
class Buffer:
    path: Path
    text: str = ""
    result: FileResult = field(default_factory=FileResult)
    findings: list[Finding] = field(default_factory=list)
    tracing: asyncio.Task[None] | None = None


class Buffers:
    """``publish`` is told of each change of a buffer's findings, and whether a trace made it."""

    def __init__(
        self, load: Callable[[Path], Settings], publish: Callable[[str, bool], None]
    ) -> None:
        self.open: dict[str, Buffer] = {}
        self._load, self._publish = load, publish
        self._checkers: dict[Path, Checker] = {}

    def update(self, uri: str, path: Path, text: str, delay: float) -> None:
        buffer = self.open.setdefault(uri, Buffer(path))
        if buffer.tracing:
            buffer.tracing.cancel()
        before, buffer.text = buffer.text, text
        try:
            settings = self._load(path)
            checker = self._checkers.setdefault(settings.root, Checker(settings))
            checker.reconfigure(settings)
        except ToolError as error:
            self._fail(uri, error)
            return
        unsaved = {str(other.path): other.text for other in self.open.values()}
        prepared = checker.prepare(path, Loader(unsaved), describe=True)
        last = buffer.result
        kept = _moved(last.found, before, text)
        traced = prepared.job or not prepared.result.complete
        buffer.result = (
            replace(prepared.result, found=kept, traced=last.traced, complete=False)
            if traced
            else prepared.result
        )
        buffer.findings = checker.shown(path, buffer.result, text)
        self._publish(uri, False)
        if prepared.job:
            buffer.tracing = asyncio.ensure_future(self._trace(uri, checker, prepared, delay))

    def close(self, uri: str) -> None:
        if (buffer := self.open.pop(uri, None)) and buffer.tracing:
            buffer.tracing.cancel()

    def shut_down(self) -> None:
        for checker in self._checkers.values():
            checker.close()

    async def _trace(self, uri: str, checker: Checker, prepared: Prepared, delay: float) -> None:
        assert prepared.job
        await asyncio.sleep(delay)
        try:
            events = await asyncio.wrap_future(checker.start().submit(prepared.job))
        except ToolError as error:
            self._fail(uri, error)
            return
        buffer = self.open[uri]
        buffer.result = prepared.result
        buffer.result.take(events, prepared.job)
        buffer.findings = checker.shown(buffer.path, buffer.result, buffer.text)
        self._publish(uri, True)

    def _fail(self, uri: str, error: ToolError) -> None:
        self.open[uri].findings = [Finding("worker-error", str(error), severity="error")]
        self._publish(uri, False)


def _moved(findings: list[Finding], before: str, after: str) -> list[Finding]:
    """Follows the lines that an edit put in or took out above them."""
    if not findings:
        return []
    blocks = difflib.SequenceMatcher(None, before.split("\n"), after.split("\n")).get_opcodes()
    moved = []
    for finding, (kind, start, end, new_start, new_end) in itertools.product(findings, blocks):
        span = finding.span
        if start <= span.line < end and kind != "delete":
            shift = min(new_start + span.line - start, new_end - 1) - span.line
            last = None if span.end_line is None else span.end_line + shift
            # A suggestion replaces the span, which an edit of its line may have left stale.
            intact = kind == "equal" and (span.end_line or 0) < end
            suggestion = finding.suggestion if intact else None
            span = span._replace(line=span.line + shift, end_line=last)
            moved.append(replace(finding, span=span, suggestion=suggestion))
    return moved
