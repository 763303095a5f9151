"""The four output formats."""

from __future__ import annotations

import collections
import dataclasses
import functools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_torch._core.annotations import github_annotation
from pytest_torch.shapes._checker import Report, source_text
from pytest_torch.shapes._common.findings import SEVERITIES, Finding, RunStatus, Traced

FORMATS = ("full", "concise", "json", "github")

_COLOURS = {"error": 31, "warning": 33, "info": 36}
_WORDS = {
    "completed": "ran to completion",
    "timeout": "timed out",
    "crashed": "crashed",
    "skipped": "not run",
}


def render(report: Report, style: str, root: Path) -> str:
    if style == "json":
        return json.dumps(_as_json(report), indent=2)
    if style == "github":
        return "\n".join(_annotations(report))
    colour = wants_colour()
    ending = "\n".join([*map(status_line, report.runs), summary(report)])
    if style == "concise":
        return "\n".join([*(f"{_heading(f, colour)} {f.message}" for f in report.findings), ending])
    lines = functools.cache(lambda path: source_text(root / path).split("\n"))
    return "\n\n".join([*(block(f, lines(f.path), colour) for f in report.findings), ending])


def wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or sys.stdout.isatty()


def block(finding: Finding, lines: list[str], colour: bool = False) -> str:
    source = "".join(lines[finding.span.line : finding.span.line + 1]).strip()
    parts = {
        "  ": finding.message,
        "    Expected: ": finding.expected,
        "    Got:      ": finding.got,
        f"    {finding.span.line + 1} | ": source,
        "  via: ": finding.via,
        "  try:  ": finding.suggestion,
        "  hint: ": finding.hint,
        "  note: ": finding.note,
    }
    return "\n".join(
        [_heading(finding, colour), *(key + text for key, text in parts.items() if text)]
    )


def explained(finding: Finding) -> str:
    """For a reader who already sees the place."""
    parts = {
        "try": finding.suggestion,
        "hint": finding.hint,
        "note": finding.note,
        "via": finding.via,
    }
    return "\n".join([finding.message, *(f"{key}: {text}" for key, text in parts.items() if text)])


def shapes(traced: Traced) -> str:
    sizes = f"retried with {traced.retried}" if traced.retried else "traced with distinct primes"
    arguments = (f"  {name} : {shape}" for name, shape in traced.arguments.items())
    return "\n".join([traced.function, *arguments, f"  return -> {traced.returns}", f"({sizes})"])


def status_line(run: RunStatus) -> str:
    place = f" at {run.path}:{run.line}" if run.path else ""
    reason = f" ({run.reason})" if run.reason else ""
    return f"run {run.entry}: {_WORDS.get(run.state, 'stopped')}{place}{reason}"


def summary(report: Report) -> str:
    if report.failure:
        return f"worker failed: {report.failure}"
    counts = collections.Counter(finding.severity for finding in report.findings)
    found = ", ".join(f"{counts[level]} {level}(s)" for level in SEVERITIES if counts[level])
    skipped = f" ({report.skipped} skipped)" if report.skipped else ""
    scope = f"in {report.checked} function(s){skipped} across {report.files} file(s)"
    return f"Found {found} {scope}" if found else f"No problems {scope}"


def _heading(finding: Finding, colour: bool) -> str:
    label = f"{finding.severity}[{finding.rule}]"
    label = f"\x1b[1;{_COLOURS[finding.severity]}m{label}\x1b[0m" if colour else label
    return f"{finding.path}:{finding.span.line + 1}:{finding.span.column + 1}: {label}"


def _annotations(report: Report) -> Iterator[str]:
    for finding in report.findings:
        yield github_annotation(
            title=f"torchtyc[{finding.rule}]",
            message=explained(finding),
            file=finding.path,
            line=finding.span.line + 1,
            column=finding.span.column + 1,
            level="notice" if finding.severity == "info" else finding.severity,
        )
    for run in report.runs:
        if run.state != "completed":
            yield github_annotation(title="torchtyc run", message=status_line(run), level="notice")
    if report.failure:
        yield github_annotation(title="torchtyc", message=report.failure)


def _as_json(report: Report) -> dict[str, Any]:
    def diagnostic(finding: Finding) -> dict[str, Any]:
        fields = {name: value for name, value in vars(finding).items() if name != "span"}
        return {"path": finding.path, **finding.span._asdict(), **fields}

    def status(run: RunStatus) -> dict[str, Any]:
        return {**dataclasses.asdict(run), "line": run.line and run.line - 1}

    return {
        "diagnostics": list(map(diagnostic, report.findings)),
        "hovers": {},
        "checked_files": report.files,
        "checked_functions": report.checked,
        "skipped_functions": report.skipped,
        "worker_error": report.failure,
        "run_status": list(map(status, report.runs)),
        "ok": report.status == 0,
        "retried": report.retried,
    }
