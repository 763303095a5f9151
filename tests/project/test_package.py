"""A wheel, built from the sdist, in an environment that has no other copy of the package."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]

MODEL = """
import torch
from jaxtyping import Float

def build():
    return torch.nn.Linear(4, 2)

def wrong(x: Float[torch.Tensor, "a b"]) -> Float[torch.Tensor, "a b"]:
    return x.T
"""


def test_wheel(tmp_path):
    def run(*command, status=0, **environment):
        environment = {**os.environ, **environment}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    cpu_only = {"PYTEST_TORCH_CUDA": "OFF", "PYTEST_TORCH_XPU": "OFF"}
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir=dist", ROOT, **cpu_only)
    (wheel,) = tmp_path.glob("dist/*.whl")
    names = {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}
    assert {"py.typed", "_cpu.pyi", "_cuda.pyi", "_xpu.pyi", "LICENSE"} <= names

    # The dependencies come from this environment, whose own .pth files are then not read.
    run(sys.executable, "-m", "venv", "env")
    site = Path(sysconfig.get_path("purelib", vars={"base": str(tmp_path / "env")}))
    run("env/bin/pip", "install", "--no-deps", wheel)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert str(site) in run("env/bin/python", "-c", "import pytest_torch as p; print(p.__file__)")

    (tmp_path / "model.py").write_text(MODEL)
    testing = "env/bin/python", "-m", "pytest", "--torch-model=model.py:build"
    assert " passed" in run(*testing, "--torch-require-native")
    for name in "ab":
        torch.save({"weight": torch.full([3], float(ord(name)))}, tmp_path / name)
    assert "weight" in run("env/bin/pytest-torch", "diff", "a", "b", status=1)
    assert "shape-mismatch" in run("env/bin/torchtyc", "check", "model.py", status=1)

    (site / "pytest_torch-1.1.1.dist-info").mkdir()
    (site / "pytest_torch-1.1.1.dist-info" / "METADATA").write_text(
        "Name: pytest-torch\nVersion: 1.1.1"
    )
    assert "pytest-torch 1.1.1 is installed beside" in run(*testing, status=4)
    assert "Uninstall both" in run("env/bin/pytest-torch", "info", status=2)
