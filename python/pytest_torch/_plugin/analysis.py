"""The folder and the outcome of each case, which the analyze case reads from any worker."""

from __future__ import annotations

import collections
import contextlib
import json
import shutil
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

import pytest

from pytest_torch._core.arguments import one_of
from pytest_torch._core.messages import listed
from pytest_torch._core.tolerances import non_negative
from pytest_torch._plugin import markers
from pytest_torch._plugin.baselines import base_id
from pytest_torch._plugin.spaces import point_of
from pytest_torch._spaces.cases import Case
from pytest_torch._storage import files

_POLL_SECONDS = 0.05

# On an analyze item: each of its cases, and whether this run has selected it.
_cases_key = pytest.StashKey[dict[pytest.Item, bool]]()
_run_key = pytest.StashKey[str]()


def requirement(requires: str = "success", timeout: float = 1800) -> tuple[str, float]:
    one_of("requires", requires, ("success", "always"))
    return requires, non_negative("timeout", timeout)


def arrange(config: pytest.Config, collected: list[pytest.Item], items: list[pytest.Item]) -> None:
    """Each set of the test's other parameters, such as each device, has an analyze case."""
    groups, selected = collections.defaultdict(list), {item.nodeid: item for item in items}
    for item in collected:
        groups[_group(item)].append(selected.get(item.nodeid, item))
    for group in groups.values():
        cases = {item: item.nodeid in selected for item in group if point_of(item).id is not None}
        for last in (item for item in group if item not in cases and item.nodeid in selected):
            last.stash[_cases_key] = cases
            if any(cases.values()):
                items.remove(last)
                items.insert(max(at for at, item in enumerate(items) if item in cases) + 1, last)
    config.pluginmanager.register(
        _Outcomes(config, {item.nodeid for g in groups.values() for item in g})
    )


def start(item: pytest.Item, keeps_files: bool) -> Case:
    case = _case_of(item)
    if case.analyze:
        case.dependencies = _dependencies(item)
    if keeps_files or item.get_closest_marker("torch_analyze"):
        shutil.rmtree(case.working_directory.parent, ignore_errors=True)
        case.working_directory.mkdir(parents=True)
    return case


def note_crash(config: pytest.Config, nodeid: str) -> None:
    if _folder(config, nodeid).exists():
        _record(config, nodeid, "failed")


class _Outcomes:
    def __init__(self, config: pytest.Config, nodeids: set[str]) -> None:
        self._config, self._outcomes = config, dict.fromkeys(nodeids, "passed")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.nodeid in self._outcomes:
            if not report.passed:
                self._outcomes[report.nodeid] = report.outcome
            if report.when == "teardown":
                _record(self._config, report.nodeid, self._outcomes[report.nodeid])


def _group(item: Any) -> tuple[str, str]:
    point, text = point_of(item), item.callspec.id
    own = (
        "analyze" if point.id is None else (point.id or "default").encode("unicode_escape").decode()
    )
    if point.id is not None or not hasattr(pytest, "HIDDEN_PARAM"):
        text = text.replace(own, "", 1)
    return base_id(item), "-".join(filter(None, text.split("-")))


def _case_of(item: Any) -> Case:
    point = point_of(item)
    name = ".".join(filter(None, [item.originalname, point.id]))
    return Case(
        name, point.parameters, _folder(item.config, item.nodeid) / "work", point.id is None
    )


def _dependencies(item: pytest.Item) -> list[Case]:
    """Run alone, the analyze case takes the outcomes that were kept."""
    marker, cases = item.get_closest_marker("torch_analyze"), item.stash[_cases_key]
    assert marker is not None
    requires, timeout = markers.call(marker, requirement)
    deadline = time.monotonic() + (timeout if hasattr(item.config, "workerinput") else 0)
    alone, found = not any(cases.values()), []
    for other, selected in cases.items():
        case = _case_of(other)
        while (selected or alone) and not (outcome := _outcome(other, this_run=selected)):
            if alone or time.monotonic() >= deadline:
                break
            time.sleep(_POLL_SECONDS)
        if selected and not outcome:
            pytest.fail(f"{case.name} did not finish within timeout={timeout:g}", pytrace=False)
        case.outcome = (outcome or "not run") if selected or alone else "deselected"
        found.append(case)
    unmet = [f"{case.name} ({case.outcome})" for case in found if case.outcome != "passed"]
    if unmet and requires == "success":
        pytest.skip(f"not every case passed: {listed(unmet)}")
    return found


def _outcome(item: pytest.Item, this_run: bool) -> str | None:
    try:
        stored = json.loads((_folder(item.config, item.nodeid) / "outcome.json").read_bytes())
        current = stored["version"] == 1 and (not this_run or stored["run"] == _run_id(item.config))
        return str(stored["outcome"]) if current else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _record(config: pytest.Config, nodeid: str, outcome: str) -> None:
    # Without the file, the analyze case reports that this one did not finish.
    with (
        contextlib.suppress(OSError),
        files.replacing(_folder(config, nodeid) / "outcome.json") as path,
    ):
        path.write_text(json.dumps({"version": 1, "run": _run_id(config), "outcome": outcome}))


def _run_id(config: Any) -> str:
    if hasattr(config, "workerinput"):
        return str(config.workerinput["testrunuid"])
    if controller := config.pluginmanager.get_plugin("dsession"):
        return str(controller.nodemanager.testrunuid)
    return str(config.stash.setdefault(_run_key, uuid.uuid4().hex))


def _folder(config: pytest.Config, nodeid: str) -> Path:
    if given := config.getoption("--torch-cases-dir"):
        root = config.invocation_params.dir / given
    elif cache := getattr(config, "cache", None):
        root = cache.mkdir("torch-cases")
    else:
        root = Path(
            tempfile.gettempdir(), f"pytest-torch-cases-{files.short_hash(str(config.rootpath))}"
        )
    return Path(root, f"{files.slug(nodeid)}.{files.short_hash(nodeid)}")
