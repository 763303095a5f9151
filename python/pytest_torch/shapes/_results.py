"""What is known of one file, put together from the worker's events."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field
from typing import Any

from pytest_torch.shapes._client import Events
from pytest_torch.shapes._common.findings import Finding, RunStatus, Span, Traced
from pytest_torch.shapes._common.jobs import Job


@dataclass
class FileResult:
    linted: list[Finding] = field(default_factory=list)
    found: list[Finding] = field(default_factory=list)  # By the worker.
    targets: list[str] = field(default_factory=list)
    local: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    traced: list[Traced] = field(default_factory=list)
    complete: bool = True  # The file was imported and traced to its end.

    @property
    def skipped(self) -> int:
        return len(self.targets) + len(self.local) - len(self.checked)

    @classmethod
    def load(cls, fields: dict[str, Any]) -> FileResult:
        findings = {name: list(map(Finding.load, fields[name])) for name in ("linted", "found")}
        return cls(**{**fields, **findings, "traced": [Traced(**t) for t in fields["traced"]]})

    def take(self, events: Events, job: Job) -> None:
        told, function = dict(events[::-1]), None
        for kind, value in events:
            if kind == "finding":
                self.found.append(Finding.load(value))
            elif kind == "traced":
                self.traced.append(Traced(**value))
            elif kind == "checked":
                self.checked.append(value)
            elif kind == "begun":
                function = value
        self.targets = told.get("targets", self.targets)
        self.complete = "done" in told and "targets" in told
        if "done" not in told:
            doing = f"tracing {function}" if function else "importing the file"
            message, place = f"{doing} {_ending(told, job)}", told.get("timeout")
            span = Span(place[1] - 1) if place and place[0] == job.path else Span()
            self.found.append(Finding("worker-error", message, span, traceback=told.get("broken")))


def run_outcome(events: Events, job: Job, entry: str) -> tuple[RunStatus, list[Finding]]:
    """Paths are absolute."""
    told = dict(events[::-1])
    if "status" in told:
        findings = [Finding.load(value) for kind, value in events if kind == "finding"]
        return RunStatus(**{**told["status"], "entry": entry}), findings
    path, line = told.get("timeout") or (None, None)
    state, rule = ("timeout", "run-stopped") if "timeout" in told else ("crashed", "worker-error")
    reason = _ending(told, job)
    finding = Finding(rule, f"the run {reason}", Span((line or 1) - 1), path=path or job.path)
    return RunStatus(entry, state, path, line, reason.removeprefix("timed out ")), [finding]


def _ending(told: dict[str, Any], job: Job) -> str:
    if "timeout" in told:
        return f"timed out after {job.timeout:g} s"
    if "broken" in told:
        return f"broke the checker: {told['broken'].strip().splitlines()[-1]}"
    if (status := told["exit"]) < 0:
        return f"killed its process ({signal.strsignal(-status)})"
    return f"ended its process with status {status}"
