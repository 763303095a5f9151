"""The golden file."""

import errno
import signal
import subprocess
import sys
import types

import numpy as np
import pytest
import torch

from pytest_torch import Golden
from support.failures import rejects

X = torch.arange(6.0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "it.pt"


def record(path, output):
    Golden(path, update=True).check(output)


def check(path, output, **options):
    Golden(path, update=False).check(output, **options)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"x": X + 0.1}, "output['x']: 6/6 elements differ"),
        ({"x": X.double()}, "Dtype mismatch"),
        ({"rest": [1, "b", None]}, "output['rest'][1]"),
        ({"new": 1}, "output['new']: unexpected in actual"),
        ({"none": {}}, "output['none']"),
        ({"array": np.ones(2)}, "output['array']"),
        ({"object": types.SimpleNamespace(y=-X)}, "output['object'].y"),
    ],
)
def test_every_change_is_named(path, change, named):
    output = {"x": X, "rest": [1, "a", None], "none": [], "array": np.zeros(2)}
    output["object"] = types.SimpleNamespace(y=X)
    record(path, output)
    check(path, {**output, "x": X + 0.1}, atol=0.2)
    message = rejects(check, path, output | change)
    assert message.startswith("Golden mismatch") and named in message


def test_missing_file_fails(path):
    assert "--torch-update-golden" in rejects(check, path, X)
    assert not path.exists()


def test_each_call_has_its_own_file(path):
    for update in (True, False):
        golden = Golden(path, update)
        golden.check(X)
        golden.check(-X)
    assert sorted(file.name for file in path.parent.iterdir()) == ["it.2.pt", "it.pt"]
    assert rejects(check, path, -X)


def test_view_is_saved_at_its_own_size(path):
    record(path, torch.zeros(1_000_000)[:2])
    assert path.stat().st_size < 5000


def test_recording_nan_warns(path):
    with pytest.warns(UserWarning, match="output has 1 NaN"):
        record(path, X / X)


def test_what_cannot_be_stored(path):
    with pytest.raises(TypeError, match=r"output\[1\]"):
        record(path, [X, len])
    with pytest.raises(ValueError, match="nothing would be compared"):
        record(path, None)
    assert not path.exists()


@pytest.mark.parametrize("kept", [0, 100])
def test_damaged_file_is_named_and_can_be_recorded_again(path, kept):
    record(path, X)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"it\.pt.*--torch-update-golden"):
        check(path, X)
    record(path, X)
    check(path, X)


def test_newer_format_is_neither_read_nor_replaced(path):
    torch.save({"format": 3, "leaves": {"output": X}}, path)
    for action in (check, record):
        with pytest.raises(ValueError, match="format 3; upgrade"):
            action(path, X)


def test_link_and_permissions_are_kept(path):
    record(target := path.with_name("target.pt"), X)
    target.chmod(0o640)
    path.symlink_to(target)
    record(path, -X)
    check(target, -X)
    assert path.is_symlink() and target.stat().st_mode & 0o777 == 0o640


def test_full_disk_leaves_the_old_file(path, monkeypatch):
    def fill(content, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    record(path, X)
    monkeypatch.setattr(torch, "save", fill)
    with pytest.raises(OSError, match="No space"):
        record(path, -X)
    check(path, X)
    assert list(path.parent.iterdir()) == [path]


def test_kill_during_a_write_leaves_the_old_file(path):
    record(path, X)
    script = """
import resource, signal, sys, torch, pytest_torch
golden = pytest_torch.Golden(sys.argv[1], True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
golden.check(torch.ones(2**20))
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGXFSZ
    check(path, X)
    record(path, -X)
