"""pytest-torch info."""

import subprocess
import sysconfig
from pathlib import Path

import torch


def test_names_a_back_end_or_a_reason_for_each_device():
    command = Path(sysconfig.get_path("scripts"), "pytest-torch")
    lines = subprocess.check_output([command, "info"], text=True).splitlines()
    assert lines[1].startswith(f"torch {torch.__version__}")
    assert lines[2].startswith("cpu: native (")
    assert {line.partition(":")[0] for line in lines[2:]} == {"cpu", "cuda", "xpu", "mps"}
