import subprocess
import sys

import pytest

WRONG = 'def f(x: Float[Tensor, "... d"]) -> Float[Tensor, "b d"]: return x'


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('severity = "loud"', "severity in"),
        ("timeout = -1", "must be a positive number, not -1"),
        ("variadic-rank = true", "variadic-rank in"),
        ('ignore = "unused-dim"', "must be a list of strings"),
        ('ignore = ["unused-dims"]', "did you mean 'unused-dim'?"),
        ("extra_paths = []", "did you mean 'extra-paths'?"),
        ('run = [{entry = "model.py", arg = []}]', "run in"),
        ('run = ["absent.py"]', "absent.py names no file"),
        ('python = "absent/python"', "no interpreter at absent/python"),
        ("timeout =", "cannot read [tool.torchtyc]"),
    ],
)
def test_a_wrong_value_is_named(project, table, cause):
    project.code(WRONG)
    project.configure(table)
    status, printed = project.command("check")
    assert status == 2 and printed.startswith("worker failed: ") and cause in printed


def test_flags_win_and_ignores_add_up(project):
    project.code(f"{WRONG}\ndef g(x: Float[Tensor, 'd']): ...; return x")
    project.configure('variadic-rank = 1\nignore = ["anonymous-return"]')
    assert project.rules() == []
    assert project.rules("--variadic-rank=2") == ["rank-mismatch"]
    assert project.rules("--variadic-rank=2", "--ignore=rank-mismatch") == []
    assert "--timeout must be" in project.report("check", "--timeout=0")["worker_error"]


def test_exclude_compares_whole_components_beneath_the_path(project):
    for name in ("build/a.py", "build/dist/b.py", "builder/c.py", "old/d.py"):
        project.write(name, "")
    assert project.report("check", ".")["checked_files"] == 2
    assert project.report("check", "build")["checked_files"] == 1
    project.configure('exclude = ["old"]')
    assert project.report("check", ".")["checked_files"] == 3
    assert project.report("check", "pyproject.toml")["status"] == 2


def test_files_as_editors_save_them(project):
    path = project.code(f"# é\n{WRONG}")
    clean = project.report()
    for file in (path, project.root / "pyproject.toml"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert project.report() == clean and not clean["ok"]


def test_factories_and_extra_paths(project):
    project.code("""
        class M(nn.Module):
            def __init__(self, layer, act: typing.Callable):
                super().__init__()
                self.layer = layer
            def forward(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
                return self.layer(x)
    """)
    makers = """
        from torch import nn
        def layer(d: int): return nn.Linear(d, 2 * d)
        def act(): return abs
        def whole(d: int): return __import__("model").M(nn.Linear(d, d), abs)
    """
    project.write("tools/makers.py", makers)
    assert project.rules() == ["uninstantiable"]
    table = 'extra-paths = ["tools"]\nfactories = {%s}'
    project.configure(table % '"model.M" = "makers:whole"')
    assert project.rules() == []
    project.configure(table % 'layer = "makers:layer", act = "makers:act"')
    assert project.rules() == ["shape-mismatch"]


def test_a_projects_venv_without_torch_is_a_failure_of_the_tool(cold_project):
    cold_project.code(WRONG)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    report = cold_project.report()
    assert report["status"] == 2 and "No module named 'torch'" in report["worker_error"]
