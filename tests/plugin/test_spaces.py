"""torch_parameterize and torch_analyze."""

import os

import pytest

import pytest_torch as pt

HEAD = """
import os, time, pytest
from pytest_torch import centered_parameter_space as centered, random_parameter_space as drawn
space, analyze = pytest.mark.torch_parameterize, pytest.mark.torch_analyze
"""

STUDY = """
@analyze(requires={requires!r})
@space("a", [1, 2, 3])
@space("b", ["x"])
@pytest.mark.parametrize("other", [10, 20])
def test(torch_case, a, other):
    if not torch_case.analyze:
        time.sleep(0.05 * a)
        (torch_case.working_directory / "out").write_text(str(a * other))
        assert a != int(os.environ.get("FAIL", 0))
        return
    assert torch_case.name == "test" and a == torch_case.parameters.a == (1, 2, 3)
    assert torch_case.parameters["a", "b"][1] == (2, "x")
    assert torch_case.get_dependency(a=2).name == "test.a=2.b=x"
    outputs = [(case.working_directory / "out").read_text() for case in torch_case.dependencies]
    assert outputs == [str(n * other) for n in a]
"""


def ids(run, markers, *options):
    result = run(f"{HEAD}{markers}\ndef test(): ...", "--collect-only", "-q", *options)
    return [line.partition("::test")[2].strip("[]") for line in result.outlines if "::test" in line]


def test_kinds_of_space():
    assert pt.list_parameter_space("a", [1, (2,), (3, 4)]) == [(1,), (2,), ((3, 4),)]
    rows = pt.centered_parameter_space("a,b", [(0, 5, 2), (0, 1, 1)])
    assert rows == [(0, 0), (-10, 0), (-5, 0), (5, 0), (10, 0), (0, -1), (0, 1)]
    first, *_, last = pt.random_parameter_space(["a", "b"], [(0, 5), (6, 10)], samples=4)
    assert (*first, *last) == pytest.approx((4.83227, 9.75708, 4.55488, 6.33575), rel=1e-5)


@pytest.mark.parametrize(
    ("markers", "expected"),
    [
        (
            "@space('b', [1e6, 1e5, 1e6])\n@space('a', [1, True])",
            "a=1.b=1e+06 a=True.b=1e+06 a=1.b=100000 a=True.b=100000",
        ),
        ("@space('a', [1.0000001, 1.0000002, 0.123456789])", "a=1.0000001 a=1.0000002 a=0.123457"),
        ("@space('a', [(0, 5)], type=drawn, samples=2)", "a=4.83227 a=2.20366"),
        (
            "@space('a', [1], when='platforms=\"not *\"')\n@space('b', [2], when='testname=t*')",
            "b=2",
        ),
        ("@space('a', [1, 2])\n@space('b', [3], when={'parameters': 'a > 1'})", "a=1 a=2.b=3"),
        ("@space('a', [1], when={'options': '(fast or x) and not slow'})", "a=1"),
        ("@space('a', [1], when='options=slow')", ""),
    ],
)
def test_ids_and_conditions(run, markers, expected):
    assert ids(run, markers, "--torch-option=fast") == expected.split(" ")


def test_filter(run):
    markers = "@space('a', [1, 2.5, 3])\n@space('m', ['fast', 'slow'])"
    assert ids(run, markers, "--torch-parameters=a>1 and a!=3 and m=f*") == ["a=2.5.m=fast"]
    assert "--torch-parameters: cannot read" in str(run("", "--torch-parameters=a>x or").stderr)


@pytest.mark.parametrize(
    ("markers", "cause"),
    [
        ("@space('a,b', [(1, 2), (3,)])", "each row needs 2 values"),
        ("@space('a', [])", "values is empty"),
        ("@space('a', {1, 2})", "must be a sequence"),
        ("@space('a b', [1])", "distinct identifiers"),
        ("@space('a', [1])\n@space('a', [2])", "declared twice"),
        ("@space('a', [(0, 1)], type=centered)", "(centre, step, n)"),
        ("@space('a', [(0, 1, 10**12)], type=centered)", "more than 100,000 cases"),
        ("@space('a', range(10**12))", "more than 100,000 cases"),
        ("@space('a', range(400))\n@space('b', range(400))", "more than 100,000 cases"),
        ("@space('a', [1], when='platform=linux')", "unknown key of when"),
        ("@space('a', [1], when={'options': '(a'})", "cannot read the expression"),
        ("@space('a', [1], kind=list)", "unexpected keyword argument 'kind'"),
        ("@space('cpus', [0])", "cpus must be an integer"),
        ("@space('c', [1])", "must have no default"),
        ("@analyze", "needs a torch_parameterize"),
    ],
)
def test_malformed_space(run, markers, cause):
    result = run(f"{HEAD}{markers}\ndef test(c=0): ...")
    result.assert_outcomes(errors=1)
    assert any(
        line.startswith("test_it.py::test: torch_parameterize") and cause in line
        for line in result.outlines
    )


def test_on_a_model_suite(run):
    source = """
import torch, pytest_torch

@space("width", [2, 3])
class TestIt(pytest_torch.ModelSuite):
    checks, output_spec = ["output_spec"], pytest_torch.TensorSpec(("B", 3))
    def make_model(self): return torch.nn.Linear(4, self.parameters.width)
    def make_inputs(self, make_tensor): return make_tensor(2, 4)
"""
    result = run(HEAD + source, "--torch-device=cpu")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED*test_output_spec?width=2-cpu?*"])


def test_analyze(run, monkeypatch):
    source, kept = HEAD + STUDY.format(requires="success"), "--torch-cases-dir=cases"
    run(source, kept, "-k", "not x").stdout.fnmatch_lines(["*2 skipped*"])
    run(source, kept).assert_outcomes(passed=8)
    run(source, kept, "test_it.py::test[10]").assert_outcomes(passed=1)
    result = run(source, kept, "-rs", "--deselect=test_it.py::test[a=2.b=x-10]")
    result.stdout.fnmatch_lines(
        ["*not every case passed: test.a=2.b=x (deselected)", "*6 passed, 1 skipped*"]
    )
    monkeypatch.setenv("FAIL", "3")
    run(source, kept).assert_outcomes(passed=4, failed=2, skipped=2)
    run(HEAD + STUDY.format(requires="always"), kept).assert_outcomes(passed=6, failed=2)


def test_analyze_under_xdist_even_if_a_worker_dies(pytester):
    crash = "@analyze\n@space('a', [0, 1])\ndef test_crash(a):\n    if a == 1: os._exit(1)"
    pytester.makepyfile(HEAD + STUDY.format(requires="success") + crash)
    pytester.runpytest_subprocess("-n2", timeout=200).assert_outcomes(passed=9, failed=1, skipped=1)


def test_slots_are_never_shared(pytester, monkeypatch):
    cores = len(os.sched_getaffinity(0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "40,70")
    pytester.makepyfile(
        HEAD
        + f"""
import torch

@space("np,gpus", [(1, 1), ({cores}, 0), (1, 2), ({cores + 1}, 0), (1, 3)])
@space("repeat", range(3))
def test(torch_case, np, gpus):
    assert torch.get_num_threads() == len(torch_case.cpu_ids) == np
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ",".join(torch_case.gpu_ids)
    assert gpus != 2 or torch_case.devices == ["cuda:0", "cuda:1"]
    slots = [f"cpu{{n}}" for n in torch_case.cpu_ids] + torch_case.gpu_ids
    for slot in slots: os.mkdir(slot)
    time.sleep(0.1)
    for slot in slots: os.rmdir(slot)
"""
    )
    result = pytester.runpytest_subprocess("-n3", "--torch-xdist-gpus=none", "-rs", timeout=200)
    result.assert_outcomes(passed=9, skipped=6)
    result.stdout.fnmatch_lines(["*needs 3 gpus, and has 2*"])
