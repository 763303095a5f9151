"""Tolerances from pyproject.toml and from markers."""

import pytest

PRELUDE = """
import pytest, torch
from pytest_torch import diff_tensors, tolerance_overrides

def in_force(dtype=torch.float32):
    diff = diff_tensors(torch.ones(1, dtype=dtype), torch.ones(1, dtype=dtype))
    return diff.rtol, diff.atol
"""
TABLE = "[tool.pytest_torch.tolerance]\n"


def test_layers_stack_and_unwind(run, pytester):
    pytester.makepyprojecttoml(TABLE + "float32 = [1, 1]\nfloat16 = {atol = 5}")
    source = """
pytestmark = pytest.mark.torch_tolerance(float32={"rtol": 2})

@pytest.mark.torch_tolerance(float32={"atol": 3})
class TestClass:
    @pytest.mark.torch_tolerance(float32={"rtol": 4})
    def test_own_marker(self):
        assert in_force() == (4, 3)
        with tolerance_overrides(float32={"atol": 6}):
            assert in_force() == (4, 6)

    def test_class_marker(self):
        assert in_force() == (2, 3)

def test_module_marker():
    assert in_force() == (2, 1) and in_force(torch.float16) == (1e-3, 5)
"""
    run(PRELUDE + source).assert_outcomes(passed=3)
    pytester.makepyprojecttoml("")
    run(PRELUDE + "def test(): assert in_force() == (1.3e-6, 1e-5)").assert_outcomes(passed=1)


def test_prefix_matches_the_tests_device_before_the_datas(run, pytester):
    pytester.makepyprojecttoml(TABLE + '"cpu.float32" = [1, 1]\ncuda.float32 = [2, 2]')
    source = """
def test_without_a_device():
    assert in_force() == (1, 1)

@pytest.mark.parametrize("torch_device", ["cuda:1"])
def test_with_one(torch_device):
    assert in_force() == (2, 2)
"""
    run(PRELUDE + source).assert_outcomes(passed=2)


def test_file_with_crlf(run, pytester):
    (pytester.path / "pyproject.toml").write_bytes(
        f"{TABLE}float32 = [1, 2]\n".replace("\n", "\r\n").encode()
    )
    run(PRELUDE + "def test(): assert in_force() == (1, 2)").assert_outcomes(passed=1)


def test_file_with_a_bom(run, pytester):
    settings = pytester.makeini("[pytest]")  # Pytest refuses the file if it reads it itself.
    (pytester.path / "pyproject.toml").write_text(TABLE + "float32 = [1, 2]", encoding="utf-8-sig")
    run(PRELUDE + "def test(): assert in_force() == (1, 2)", "-c", settings).assert_outcomes(
        passed=1
    )


@pytest.mark.parametrize(
    "text, cause",
    [
        (TABLE + "Float32 = [1, 1]", "did you mean 'float32'"),
        (TABLE + "float32 = [-1, 1]", "non-negative"),
        (TABLE + "float32 = {atol = nan}", "non-negative"),
        (TABLE + "float32 = {atol = '1e-3'}", "non-negative"),
        ("[tool.pytest_torch.tolerances]\nfloat32 = [1, 1]", "unknown key 'tolerances'"),
        ("[tool.pytest-torch.tolerance]\nfloat32 = [1, 1]", "must be spelt"),
        ("[tool.pytest_torch]\ntolerance = 1", "must be a table"),
    ],
)
def test_bad_table_is_a_usage_error(run, pytester, text, cause):
    pytester.makepyprojecttoml(text)
    result = run("def test(): ...")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "pyproject.toml" in str(result.stderr) and cause in str(result.stderr)


@pytest.mark.parametrize("arguments", ["1e-3", "atol=1e-3"])
def test_bad_marker_is_an_error(run, arguments):
    result = run(f"import pytest\n@pytest.mark.torch_tolerance({arguments})\ndef test(): ...")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["torch_tolerance: *"])
