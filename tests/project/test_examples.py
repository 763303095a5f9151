"""Each example passes, and fails on the bug that the examples' README suggests."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = [
    re.findall(r"`(.+?)`", line)
    for line in (EXAMPLES / "README.md").read_text().splitlines()
    if line.startswith("| `")
]


def test_every_example_has_a_row():
    assert {row[0] for row in ROWS} == {p.parent.name for p in EXAMPLES.glob("*/pyproject.toml")}


@pytest.mark.parametrize(("name", "file", "right", "wrong", "said"), ROWS, ids=[r[0] for r in ROWS])
def test_example(tmp_path, name, file, right, wrong, said):
    folder = shutil.copytree(EXAMPLES / name, tmp_path / name)

    def run(*options):
        command = [sys.executable, "-B", "-m", "pytest", "-x", "--tb=short", *options]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    healthy = run("--torch-update-perf")
    assert healthy.returncode == 0, healthy.stdout
    source = (folder / file).read_text()
    assert source.count(right) == 1
    (folder / file).write_text(source.replace(right, wrong))
    faulty = run()
    assert faulty.returncode == 1 and re.search(rf"^E .*{said}", faulty.stdout, re.M), faulty.stdout
