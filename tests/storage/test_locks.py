"""FileLock."""

import subprocess
import sys

import pytest

from pytest_torch import FileLock

HOLDER = """
import sys, pytest_torch
with pytest_torch.FileLock(sys.argv[1]):
    print(flush=True)
    input()
"""


def test_lock_excludes_until_its_holder_dies(tmp_path):
    path, pipes = tmp_path / "it.lock", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(TimeoutError, match=r"it\.lock"):
            FileLock(path, timeout=0.1).acquire()
        holder.kill()
    for _ in range(2):
        with FileLock(path, timeout=5):
            pass
