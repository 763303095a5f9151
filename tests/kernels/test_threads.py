"""The CPU kernels borrow torch's threads, and start none."""

import concurrent.futures
import subprocess
import sys
import textwrap

import pytest
import torch

from pytest_torch import diff_tensors

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

WARM_POOL = """
import os, torch
torch.set_num_threads(2)
a = torch.ones(2**22)
e = a + 1
"""


def run_script(body):
    script = WARM_POOL + textwrap.dedent(body)
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@linux_only
def test_no_thread_is_started():
    run_script("""
        from pytest_torch import diff_tensors
        from pytest_torch._kernels.backends import choice_for
        before = os.listdir("/proc/self/task")
        assert diff_tensors(a, e).mismatched == 2**22
        assert choice_for(a.device).backend.threaded
        assert os.listdir("/proc/self/task") == before
    """)


@linux_only
@pytest.mark.parametrize("loaded_before_fork", [True, False])
def test_forked_child_does_not_hang(loaded_before_fork):
    run_script(f"""
        import signal
        import pytest_torch
        if {loaded_before_fork}:
            pytest_torch.diff_tensors(a, e)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            signal.alarm(60)
            os._exit(pytest_torch.diff_tensors(a, e).mismatched != 2**22)
    """)


def test_calls_from_several_threads_keep_apart():
    def count(failures):
        actual = torch.zeros(2**20)
        actual[:failures] = 1
        return diff_tensors(actual, torch.zeros(2**20)).mismatched

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(40))) == list(range(40))
