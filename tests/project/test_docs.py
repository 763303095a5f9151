"""Runs the Python blocks of the docs. snippets.txt defines the names that they take for granted."""

import re
import textwrap
from pathlib import Path

import pytest_torch

ROOT = Path(__file__).parents[2]
GIVEN = Path(__file__).with_name("snippets.txt").read_text()
CONTEXT = dict(re.findall(r"^=== (.+)\n((?:(?!===).*\n)*)", GIVEN, re.M))


def test_snippets(pytester):
    modules = 0
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
        for number, block in enumerate(blocks, 1):
            given = "".join(CONTEXT.get(key, "") for key in (page.stem, f"{page.stem} {number}"))
            if re.search(r"^(def test|class Test)", block, re.M):
                source = given + block
            else:
                body = textwrap.indent(f"global model\n{given}{block}", "    ")
                source = f"def test(make_batch):\n{body}"
            pytester.makepyfile(**{f"test_{page.stem}_{number}": CONTEXT["all"] + source})
            modules += 1
    updating = ("--torch-update-golden", "--torch-update-metrics", "--torch-update-perf")
    options = ("--torch-benchmark", "--torch-autoseed", "--torch-device=cpu", "-k", "not compile")
    outcomes = pytester.runpytest_subprocess(*updating, *options).parseoutcomes()
    assert outcomes["passed"] >= modules and not {"failed", "errors"} & set(outcomes)


def test_every_public_name_has_a_docstring_for_the_reference():
    documented = (getattr(pytest_torch, name).__doc__ or "" for name in pytest_torch.__all__)
    pairs = zip(pytest_torch.__all__, documented, strict=True)
    assert not [name for name, text in pairs if not text or text.startswith(f"{name}(")]
