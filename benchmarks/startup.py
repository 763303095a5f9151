"""What the plugin adds to a pytest run that does not use it."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

import harness

TARGET_MS = 30


def main() -> None:
    # Other plugins would add only noise. Both runs look for plugins, as a user's run does.
    others = {entry.name for entry in entry_points(group="pytest11")} - {"pytest_torch"}
    environment = dict(os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text("def test(): ...")
        run = functools.partial(
            subprocess.run, cwd=folder, env=environment, check=True, capture_output=True
        )
        command = [sys.executable, "-m", "pytest", *(f"-pno:{name}" for name in others)]
        actions = {
            "without": lambda: run([*command, "-pno:pytest_torch"]),
            "with": lambda: run(command),
        }
        ms = {name: 1e3 * s for name, s in harness.median_seconds(actions, rounds=41).items()}
    added = ms["with"] - ms["without"]
    cells = [f"{ms['without']:.0f} ms", harness.judged(f"{added:.0f} ms", added < TARGET_MS)]
    harness.print_table(["A run of one empty test", "The plugin adds"], [cells])


if __name__ == "__main__":
    main()
