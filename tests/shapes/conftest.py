import contextlib
import json
import os
import sys
import textwrap
from pathlib import Path

import pytest

from pytest_torch.shapes import _checker, _cli, _client

HEADER = """\
import dataclasses, enum, math, os, typing
from dataclasses import dataclass
from typing import Literal, NamedTuple, Optional, Union
import einops, numpy as np, torch, torch.nn.functional as F
from jaxtyping import BFloat16, Bool, Float, Float16, Int, Shaped
from torch import Tensor, nn
"""


@pytest.fixture(scope="session")
def _worker():
    """One for all the tests that do not need their own, since it starts by importing torch."""
    with contextlib.closing(_client.Worker(sys.executable)) as worker:
        yield worker


class Project:
    header_lines = HEADER.count("\n")

    def __init__(self, root, capsys):
        self.root, self._capsys = root, capsys
        self.configure("")

    def configure(self, table):
        self.write("pyproject.toml", f"[tool.torchtyc]\n{textwrap.dedent(table)}")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def code(self, text, name="model.py"):
        return self.write(name, HEADER + textwrap.dedent(text).lstrip("\n"))

    def command(self, *arguments):
        status = _cli.main(list(map(str, arguments)))
        return status, self._capsys.readouterr().out

    def report(self, command="check", *arguments):
        status, printed = self.command(command, "--format=json", *arguments)
        return {**json.loads(printed), "status": status}

    def rules(self, *arguments):
        return [found["rule"] for found in self.report("check", *arguments)["diagnostics"]]


@pytest.fixture
def cold_project(tmp_path, monkeypatch, capsys):
    pytest.importorskip("jaxtyping")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return Project(Path(os.path.realpath(tmp_path)), capsys)


@pytest.fixture
def project(cold_project, _worker, monkeypatch):
    monkeypatch.setattr(_checker.Checker, "start", lambda self: _worker)
    return cold_project
