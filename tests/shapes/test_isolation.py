"""Bad files, effects and the cache."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pytest_torch.shapes import _checker

HEALTHY = 'def f(x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:\n    return x\n'


@pytest.mark.parametrize(
    ("code", "rule", "cause"),
    [
        ("def (", "worker-error", "SyntaxError"),
        ("x = '\0'", "worker-error", "null bytes"),
        ("import absent_module", "import-error", "absent_module"),
        ("raise SystemExit(3)", "import-error", "SystemExit: 3"),
        ("input()", "import-error", "EOFError"),
        ("os._exit(0)", "worker-error", "ended its process with status 0"),
        ("os.kill(os.getpid(), 9)", "worker-error", "killed its process"),
        ("import time; time.sleep(99)", "worker-error", "importing the file timed out after 2 s"),
        ("def g(x: Float[Tensor, 'd']) -> None:\n    while True: x", "worker-error", "tracing g"),
        ("import signal; signal.alarm(0)\nwhile True: 0", "worker-error", "timed out"),
    ],
)
def test_a_bad_file_costs_only_itself(project, code, rule, cause):
    project.code(f"{code}\n{HEALTHY}", "bad.py")
    project.code(HEALTHY)
    report = project.report("check", "--timeout=2")
    (found,) = report["diagnostics"]
    assert (found["path"], found["rule"]) == ("bad.py", rule) and cause in found["message"]
    assert (report["status"], report["checked_functions"]) == (1, 1)


def is_gone(pid):
    for _ in range(100):
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
        if state.stdout.strip()[:1] in ("", "Z"):
            return True
        time.sleep(0.05)
    return False


def test_no_process_outlives_a_killed_command(cold_project):
    cold_project.code(f"""
import pathlib, subprocess, time
pids = os.getppid(), os.getpid(), subprocess.Popen(["sleep", "99"]).pid
pathlib.Path("new").write_text(" ".join(map(str, pids)))
os.rename("new", "pids")
time.sleep(99)
{HEALTHY}""")
    command = [sys.executable, "-m", "pytest_torch.shapes", "check", "--allow-effects"]
    with subprocess.Popen(command) as process:
        while not Path("pids").exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert all(map(is_gone, Path("pids").read_text().split()))


@pytest.mark.parametrize(
    ("act", "named"),
    [
        ("open('made', 'w')", "writing to made"),
        ("os.makedirs('made/inner')", "writing to made"),
        ("os.rename('kept', 'made')", "writing to kept"),
        ("__import__('shutil').copy('kept', 'made')", "writing to made"),
        ("torch.save({}, 'made')", "writing to made"),
        ("from safetensors.torch import save_file; save_file({}, 'made')", "writing to made"),
        ("import subprocess; subprocess.run(['touch', 'made'])", "starting a process (touch)"),
        ("os.system('touch made')", "starting a process"),
    ],
)
def test_effects_are_blocked_unless_allowed(project, act, named):
    project.write("kept", "")
    project.code(f"{act}\n{HEALTHY}")
    (found,) = project.report()["diagnostics"]
    assert found["rule"] == "import-error" and named in found["message"]
    assert not os.path.exists("made")
    assert project.rules("--allow-effects") == [] and os.path.exists("made")


def test_the_network_is_blocked_in_a_call(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"socket.socket().connect({server.getsockname()})"
        project.code("import socket\n" + HEALTHY.replace("return x", f"{connect}; return x"))
        (found,) = project.report()["diagnostics"]
        assert found["rule"] == "trace-error" and "using the network" in found["message"]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        assert project.rules("--allow-effects") == []
        server.accept()[0].close()


def test_temporary_files_are_allowed(project):
    use = "with tempfile.TemporaryDirectory() as d: open(d + '/a', 'w'); os.mkdir(d + '/b')"
    project.code(f"import tempfile\n{use}\nos.makedirs('.', exist_ok=True)\n{HEALTHY}")
    assert project.rules() == []


def test_a_file_may_have_the_name_of_a_library_that_another_imported(project):
    project.code(f"import yaml\n{HEALTHY}", "a/m.py")
    assert project.rules("a") == []
    project.write("b/yaml.py", "OURS = 1")
    project.code(f"from yaml import OURS\n{HEALTHY}", "b/m.py")
    assert project.rules("b") == []


def test_the_cache_notices_imported_and_opened_files(project, monkeypatch):
    project.write("axis.txt", "0")
    project.write("helper.py", "SHIFT = 0")
    project.code("""
        from helper import SHIFT
        def f(x: Float[Tensor, "a b"]) -> Float[Tensor, "b"]:
            return x.sum(int(open("axis.txt").read()) - SHIFT)
    """)
    for name, text, rules in [
        ("axis.txt", "1", ["shape-mismatch"]),
        ("helper.py", "SHIFT = 1", []),
        ("helper/__init__.py", "SHIFT = 0", ["shape-mismatch"]),
        (".torchtyc_cache/unrelated", "", ["shape-mismatch"]),
    ]:
        project.rules()
        project.write(name, text)
        assert project.rules() == rules
    with monkeypatch.context() as patch:
        patch.delattr(_checker.Checker, "start")
        assert project.rules() == ["shape-mismatch"]
    for entry in Path(".torchtyc_cache").glob("*.json"):
        entry.write_text('["cut')
    assert project.rules() == ["shape-mismatch"]


@pytest.mark.skipif(not os.environ.get("OTHER_PYTHON"), reason="needs make toolchain")
def test_a_worker_under_another_python_that_lacks_this_package(cold_project):
    python = os.environ["OTHER_PYTHON"]
    probe = (
        "import sys, importlib.util as u; print(sys.version_info[:2], u.find_spec('pytest_torch'))"
    )
    version, _, found = subprocess.check_output([python, "-c", probe], text=True).rpartition(" ")
    assert version != str(sys.version_info[:2]) and found == "None\n"
    cold_project.write(
        "model.py",
        """
        from jaxtyping import Float
        from torch import Tensor
        def f(x: Float[Tensor, "a b"]) -> Float[Tensor, "a b"]: return x.T
        """,
    )
    assert cold_project.rules("--python", python) == ["shape-mismatch"]
