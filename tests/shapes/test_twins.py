"""Each check both ways. A line marked `#! text` is replaced by that text in the faulty twin."""

import json
import re
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CASES = dict(re.findall(r"^=== (.+)\n((?:(?!===).*\n)*)", (HERE / "twins.txt").read_text(), re.M))
FAULT = re.compile(r"^( *).*  #! (.*)$", re.M)


def loud(report):
    return [found for found in report["diagnostics"] if found["severity"] != "info"]


@pytest.mark.parametrize("case", CASES)
def test_healthy(project, case):
    project.code(CASES[case])
    report = project.report()
    assert not loud(report)
    assert report["checked_functions"] and not report["skipped_functions"]


@pytest.mark.parametrize("case", CASES)
def test_faulty(project, case):
    project.code(FAULT.sub(r"\1\2", CASES[case]))
    findings = loud(project.report())
    assert {found["rule"] for found in findings} == {case.rpartition(": ")[2]}, findings


def test_files(project):
    shutil.copytree(HERE / "twins", project.root, dirs_exist_ok=True)
    report = project.report()
    assert report["checked_functions"] == 18
    for name, expected in json.loads((project.root / "expected.json").read_text()).items():
        rules = {found["rule"] for found in loud(report) if found["path"] == name}
        assert rules <= set(expected["any_of"]) and bool(rules) == bool(expected["any_of"]), name
