"""The tests that ``pytest --torch-shapes`` collects: one for each annotated function."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_torch.shapes import _formats
from pytest_torch.shapes._checker import Checker, Loader, source_text
from pytest_torch.shapes._common.findings import UNCHECKED_RULES, Finding
from pytest_torch.shapes._results import FileResult
from pytest_torch.shapes._settings import ToolError

_REST = "<module>"


class ShapeFile(pytest.File):
    def __init__(self, *, checker: Checker, loader: Loader, **node: Any) -> None:
        super().__init__(**node)
        self.checker, self._loader = checker, loader
        self.names: list[str] = []
        self.last = _REST

    def collect(self) -> Iterator[pytest.Item]:
        linted = self.checker.prepare(self.path, self._loader).result
        self.names = list(dict.fromkeys([*linted.targets, *linted.local]))
        errors = (f for f in self.checker.shown(self.path, linted) if f.severity == "error")
        rest = [_REST] if any(finding.function not in self.names for finding in errors) else []
        for name in (*self.names, *rest):
            self.last = name
            yield ShapeItem.from_parent(self, name=name)

    @functools.cached_property
    def outcome(self) -> tuple[FileResult, list[Finding], list[str]]:
        """Traced when its first test runs, so that a deselected file costs nothing."""
        result, text = self.checker.results([self.path])[self.path], source_text(self.path)
        return result, self.checker.shown(self.path, result, text), text.split("\n")


class ShapeItem(pytest.Item):
    parent: ShapeFile

    def runtest(self) -> None:
        try:
            result, shown, lines = self.parent.outcome
        except ToolError as error:
            raise pytest.fail.Exception(f"worker failed: {error}", pytrace=False) from None
        findings = [finding for finding in shown if self._owns(finding, result)]
        if errors := [finding for finding in findings if finding.severity == "error"]:
            pytest.fail("\n\n".join(_formats.block(f, lines) for f in errors), pytrace=False)
        if self.name not in result.checked:
            reasons = (f for f in (*result.linted, *result.found) if self._owns(f, result))
            why = [finding.message for finding in reasons if finding.rule in UNCHECKED_RULES]
            pytest.skip(why[0] if why else f"{self.name} was not traced")
        for finding in findings:
            if finding.severity == "warning":
                self.warn(pytest.PytestWarning(_formats.block(finding, lines)))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"shapes of {self.name}"

    def _owns(self, finding: Finding, result: FileResult) -> bool:
        if finding.function in self.parent.names:
            return finding.function == self.name
        # A file that fails to import, or hangs, fails the functions that it kept from being traced.
        kept_out = (
            finding.rule in ("import-error", "worker-error") and self.name not in result.checked
        )
        # What belongs to no test goes to the last, which is <module> if the lint pass foresaw it.
        return kept_out or self.name == self.parent.last
