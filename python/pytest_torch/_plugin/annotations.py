"""``--torch-github-annotations``: each failure as an annotation of GitHub Actions."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pytest

from pytest_torch._core.annotations import github_annotation


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("torch").addoption(
        "--torch-github-annotations", action="store_true", help="annotate each failure on GitHub"
    )


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Here the reports of xdist's workers are in, and a line can start at its first column."""
    if config.getoption("--torch-github-annotations"):
        for report in terminalreporter.getreports("failed") + terminalreporter.getreports("error"):
            terminalreporter.write_line(_annotation(report, config.rootpath))


def _annotation(report: Any, root: Path) -> str:
    name, index, _ = report.location
    path, line = root / name, None if index is None else index + 1
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash and Path(crash.path) == path:
        line = crash.lineno
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or root)
    inside = Path(os.path.normpath(path)).is_relative_to(workspace)
    return github_annotation(
        title=report.nodeid,
        message=crash.message if crash else report.longreprtext,
        file=os.path.relpath(path, workspace) if inside else None,
        line=line if inside else None,
    )
