"""Runs both passes over files, and entries in run mode."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from pytest_torch.shapes import _suppressions
from pytest_torch.shapes._cache import Cache
from pytest_torch.shapes._client import Events, Worker
from pytest_torch.shapes._common.findings import (
    RULES,
    SEVERITIES,
    UNCHECKED_RULES,
    Finding,
    RunStatus,
    Span,
)
from pytest_torch.shapes._common.jobs import Job
from pytest_torch.shapes._common.outline import Source
from pytest_torch.shapes._lint import lint
from pytest_torch.shapes._lint.names import Names
from pytest_torch.shapes._results import FileResult, run_outcome
from pytest_torch.shapes._settings import Settings, ToolError

_UNREADABLE = (SyntaxError, ValueError, OSError, RecursionError, MemoryError)


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    files: int = 0
    checked: int = 0
    skipped: int = 0
    retried: list[str] = field(default_factory=list)
    runs: list[RunStatus] = field(default_factory=list)
    failure: str | None = None

    @property
    def status(self) -> int:
        return 2 if self.failure else int(any(f.severity == "error" for f in self.findings))


@dataclass
class Prepared:
    """A linted file, and the job that would trace it."""

    result: FileResult
    job: Job | None = None
    inputs: set[str] = field(default_factory=set)


class Checker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._worker: Worker | None = None

    def start(self) -> Worker:
        if not self._worker or self._worker.failure:
            self.close()
            self._worker = Worker(self.settings.interpreter)
        return self._worker

    def reconfigure(self, settings: Settings) -> None:
        if settings.interpreter != self.settings.interpreter:
            self.close()
        self.settings = settings

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def check(self, files: Sequence[Path]) -> Report:
        report, settings = Report(files=len(files)), self.settings
        try:
            entries = [e for e in settings.entries if _entry_file(e[0], settings.root) in files]
            results = self.results(files)
            for entry, arguments in entries:
                status, findings = self._run(entry, settings.root, arguments)
                report.runs.append(status)
                for finding in findings:
                    results.setdefault(Path(finding.path), FileResult(complete=False)).found.append(
                        finding
                    )
        except ToolError as error:
            return Report(failure=str(error))
        for path, result in results.items():
            report.findings += self.shown(path, result)
            report.checked += len(result.checked)
            report.skipped += result.skipped
            report.retried += [traced.function for traced in result.traced if traced.retried]
        report.findings.sort(key=lambda f: (f.path, f.span.line, f.span.column, f.rule))
        return report

    def run(self, entry: str, arguments: Sequence[str]) -> Report:
        status, findings = self._run(entry, Path.cwd(), arguments)
        results = ((Path(f.path), FileResult(found=[f], complete=False)) for f in findings)
        shown = [finding for path, result in results for finding in self.shown(path, result)]
        return Report(shown, files=1, runs=[status])

    def results(self, files: Iterable[Path]) -> dict[Path, FileResult]:
        settings = self.settings
        neutral = replace(settings, severity="info", ignore=(), enable=(), strict=False)
        cache = Cache(settings.root, (neutral, settings.interpreter)) if settings.cache else None
        results: dict[Path, FileResult] = {}
        fresh: dict[Path, tuple[Prepared, Future[Events] | None]] = {}
        loader = Loader({})
        for path in files:
            if cache and (stored := cache.get(path)):
                results[path] = FileResult.load(stored)
            else:
                prepared = self.prepare(path, loader)
                fresh[path] = prepared, self.start().submit(prepared.job) if prepared.job else None
        for path, (prepared, future) in fresh.items():
            result = results[path] = prepared.result
            if future and prepared.job:
                result.take(events := future.result(), prepared.job)
                prepared.inputs.update(dict(events).get("done", ()))
            if cache and result.complete:
                cache.put(path, dataclasses.asdict(result), prepared.inputs)
        return results

    def prepare(self, path: Path, loader: Loader, **options: Any) -> Prepared:
        try:
            names = loader.require(path)
            module, roots = self.settings.locate(path, names.source.relative_levels)
            loader.asked = {str(path)}
            linted = lint(names, roots)
        except _UNREADABLE as error:
            line, column = getattr(error, "lineno", None) or 1, getattr(error, "offset", None) or 1
            message = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
            finding = Finding("worker-error", message, Span(line - 1, max(column - 1, 0)))
            return Prepared(FileResult([finding], complete=False))
        result = FileResult(
            [f for f in linted.findings if self.settings.einops or not f.rule.startswith("einops")],
            targets=[function.name for function in linted.targets if not function.local],
            local=[function.name for function in linted.targets if function.local],
        )
        job = self._job(
            path, module, roots, shaped=linted.shaped, unsaved=loader.unsaved, **options
        )
        return Prepared(result, job if result.targets else None, loader.asked)

    def shown(self, path: Path, result: FileResult, text: str | None = None) -> list[Finding]:
        """The findings that comments and settings leave, with their paths and severities."""
        settings = self.settings
        # Both passes, or two callers of one helper, may say the same of a place.
        found = {(finding.rule, finding.span): finding for finding in result.found[::-1]}
        for finding in result.linted:
            found.pop((finding.rule, finding.span), None)
        findings = [*result.linted, *found.values()]
        findings = _suppressions.apply(
            findings, source_text(path) if text is None else text, result.complete
        )
        shown = []
        for finding in findings:
            promoted = settings.strict and finding.rule in UNCHECKED_RULES
            severity = "error" if promoted else RULES[finding.rule][0]
            loud_enough = SEVERITIES.index(severity) <= SEVERITIES.index(settings.severity)
            if loud_enough and settings.is_on(finding.rule):
                shown.append(replace(finding, path=settings.relative(path), severity=severity))
        return shown

    def _run(
        self, entry: str, base: Path, arguments: Sequence[str]
    ) -> tuple[RunStatus, list[Finding]]:
        path = _entry_file(entry, base)
        try:
            levels = Source(path.read_bytes()).relative_levels
        except _UNREADABLE:
            levels = 0  # The run reports it.
        job = self._job(path, *self.settings.locate(path, levels), entry=entry.partition("::")[2])
        job = replace(job, timeout=self.settings.run_timeout, arguments=list(arguments))
        events = self.start().submit(job).result()
        if missing := dict(events).get("missing"):
            raise ToolError(f"{entry}: the file has no function {missing}")
        status, findings = run_outcome(events, job, entry)
        status.path = status.path and self.settings.relative(status.path)
        return status, findings

    def _job(self, path: Path, module: str, roots: list[Path], **options: Any) -> Job:
        settings = self.settings
        return Job(
            str(path),
            module,
            str(settings.root),
            list(map(str, roots)),
            settings.timeout,
            settings.allow_effects,
            dict(settings.path_map),
            variadic_rank=settings.variadic_rank,
            factories=dict(settings.factories),
            **options,
        )


class Loader:
    """Parses each file once, from an editor's buffer if there is one."""

    def __init__(self, unsaved: Mapping[str, str]) -> None:
        self.unsaved = dict(unsaved)
        self.asked: set[str] = set()
        self.require = functools.cache(self._parse)

    def _parse(self, path: Path) -> Names:
        text = self.unsaved.get(str(path))
        return Names(path, Source(path.read_bytes() if text is None else text.encode()), self._find)

    def _find(self, path: Path) -> Names | None:
        self.asked.add(str(path))
        try:
            return self.require(path)
        except _UNREADABLE:
            return None


def source_text(path: Path) -> str:
    try:
        return decode_source(path.read_bytes())
    except _UNREADABLE:
        return ""


def _entry_file(entry: str, base: Path) -> Path:
    path = (base / entry.partition("::")[0]).resolve()
    if not path.is_file():
        raise ToolError(f"the entry {entry} names no file")
    return path
