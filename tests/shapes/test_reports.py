"""The commands, the wording and the four formats."""

import pytest

from pytest_torch import __version__

SWAPPED = """
def f(x: Float[Tensor, "a b"]) -> Float[Tensor, "a b"]:
    return x.T
"""
DERIVED = """
class Inner(nn.Module):
    def __init__(self, d: int):
        super().__init__()
        self.up = nn.Linear(d, int(d * 8 / 3))
    def forward(self, x):
        return self.up(self.up(x))
class M(nn.Module):
    def __init__(self, d: int):
        super().__init__()
        self.inner = Inner(d)
    def forward(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
        return self.inner(x)
"""


def test_full(project):
    project.code(SWAPPED)
    assert project.command("check", ".") == (
        1,
        """\
model.py:7:35: error[shape-mismatch]
  axis 0 of the result is b, not a
    Expected: (a, b)
    Got:      (b, a)
    7 | def f(x: Float[Tensor, "a b"]) -> Float[Tensor, "a b"]:
  try:  Float[Tensor, "b a"]

Found 1 error(s) in 1 function(s) across 1 file(s)
""",
    )


def test_concise_github_and_json(project, monkeypatch):
    project.code(SWAPPED, "a,b%.py")
    message = "axis 0 of the result is b, not a"
    printed = project.command("check", "--format=concise")[1]
    assert printed.splitlines()[0] == f"a,b%.py:7:35: error[shape-mismatch] {message}"
    assert project.command("check", "--format=github")[1] == (
        "::error file=a%2Cb%25.py,line=7,col=35,title=torchtyc[shape-mismatch]::"
        f'{message}%0Atry: Float[Tensor, "b a"]\n'
    )
    report = project.report()
    (found,) = report.pop("diagnostics")
    place = [found[key] for key in ("line", "column", "end_line", "end_column", "function")]
    assert place == [6, 34, 6, 54, "f"] and found["hint"] is None and len(found) == 16
    assert report == {
        "hovers": {},
        "checked_files": 1,
        "checked_functions": 1,
        "skipped_functions": 0,
        "worker_error": None,
        "run_status": [],
        "ok": False,
        "retried": [],
        "status": 1,
    }
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[1;31merror" in project.command("check")[1]
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in project.command("check")[1]


def test_an_exception_sits_on_the_targets_line_and_speaks_in_names(project):
    project.code(DERIVED)
    (found,) = [f for f in project.report()["diagnostics"] if f["severity"] == "error"]
    assert found["line"] == project.header_lines + 11
    assert "<from d>" in found["message"] and "the constructor derived" in found["note"]
    hint = "raised in forward, line 12, where self.up.weight is (<from d>, d), x is (..., d)"
    assert found["hint"] == hint


def test_trace(project):
    project.code("""
        class M:
            def f(self, x: Float[Tensor, "*b s d"], n: int) -> Int[Tensor, "..."]:
                return x.flatten(-2).repeat(1, 1, 2).long()
        def halves(x: Float[Tensor, "d"]) -> Float[Tensor, "2 d//2"]:
            return x.view(2, -1)
        def opaque(x: Float[Tensor, "d"], y: Tensor): return x
    """)
    assert project.command("trace", "model.py::M.f") == (
        0,
        "M.f\n  x : (*b, s, d)\n  return -> int64[(*b, 2*d*s)]\n(traced with distinct primes)\n",
    )
    assert "(retried with d=202)" in project.command("trace", "model.py::halves")[1]
    assert project.report()["retried"] == ["halves"]
    for name, why in (("opaque", "unresolved-arg"), ("absent", "no such annotated function")):
        status, printed = project.command("trace", f"model.py::{name}")
        assert status == 1 and why in printed
    assert project.command("trace", "model.py")[0] == 2


def test_what_is_not_checked_is_counted_and_fails_under_strict(project):
    project.code("""
        def bare(x: Float[Tensor, "d"], y: Tensor) -> Float[Tensor, "d"]: return x
        def unreadable(x: 'Float[Tensor, "a, b"]') -> Float[Tensor, "d"]: return x
        def outer():
            def inner(x: Float[Tensor, "d"]) -> Float[Tensor, "d"]: return x
        def never(x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
            assert 0 < len(x) < 0
        class Picky:
            def __init__(self, mode: str):
                if len(mode) < 3: raise ValueError("no such mode")
            def f(self, x: Float[Tensor, "d"]) -> Float[Tensor, "d"]: return x
    """)
    rules = "unresolved-arg unsupported-annotation local-definition unresolved-arg uninstantiable"
    assert project.rules() == rules.split()
    assert project.command("check", "--severity=error") == (
        0,
        "No problems in 0 function(s) (5 skipped) across 1 file(s)\n",
    )
    status, printed = project.command("check", "--strict")
    assert status == 1 and "Found 5 error(s)" in printed


def test_sizes_from_invented_values_are_no_error(project):
    project.code("""
        def f(x: Float[Tensor, "n"], lengths: Int[Tensor, "k"]) -> Float[Tensor, "k"]:
            return torch.stack([part.sum() for part in x.split(lengths.tolist())])
    """)
    assert project.report()["ok"]


def test_rules_and_version(project):
    assert len(project.command("rules")[1].splitlines()) == 25
    assert project.command("version") == (0, f"torchtyc {__version__}\n")
    with pytest.raises(SystemExit, match="2"):
        project.command("check", "--format=xml")
