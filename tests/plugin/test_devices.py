"""torch_device and torch_dtype."""

import pytest

from pytest_torch import available_devices

USES_BOTH = """
import torch

def test_it(torch_dtype, torch_device):
    assert isinstance(torch_device, str) and isinstance(torch_dtype, torch.dtype)
"""


def collected(run, source, *options):
    lines = run(source, "--collect-only", "-q", *options).outlines
    return [line.partition("::")[2] for line in lines if "::" in line]


def test_every_available_device_and_float32_by_default(run):
    assert available_devices()[0] == "cpu"
    assert collected(run, USES_BOTH) == [f"test_it[{d}-float32]" for d in available_devices()]


def test_options_repeat_and_an_unavailable_device_skips(run):
    devices = ["--torch-device=cpu", "--torch-device=cuda:99", "--torch-device=cpu"]
    result = run(USES_BOTH, *devices, "--torch-dtype=bfloat16", "--torch-dtype=float64", "-rs")
    result.assert_outcomes(passed=2, skipped=2)
    result.stdout.fnmatch_lines(["*device cuda:99 is not available*"])


def test_marker_replaces_the_option(run):
    source = """
        import pytest, torch

        @pytest.mark.torch_dtypes(torch.float16, "float64")
        def test_it(torch_dtype): ...
    """
    names = collected(run, source, "--torch-device=cpu", "--torch-dtype=bfloat16")
    assert names == ["test_it[cpu-float16]", "test_it[cpu-float64]"]


def test_users_own_parametrization_stands(run):
    source = """
        import pytest, torch

        @pytest.mark.parametrize("torch_device, n", [("cpu", 1)])
        def test_direct(torch_device, n, make_tensor):
            assert make_tensor(n).device.type == "cpu"

        @pytest.mark.parametrize("torch_dtype", ["float64"], indirect=True)
        def test_indirect(torch_dtype):
            assert torch_dtype is torch.float64

        class TestOverride:
            @pytest.fixture(params=["cpu", "meta"])
            def torch_device(self, request):
                return request.param

            def test_it(self, torch_device, make_tensor):
                assert make_tensor(1).device.type == torch_device
    """
    run(source, "--torch-device=cpu").assert_outcomes(passed=4)


@pytest.mark.parametrize(
    "option", ["--torch-device=gpu", "--torch-device=cpu,cuda", "--torch-dtype=fp16"]
)
def test_misspelt_option_is_a_usage_error(run, option):
    result = run(USES_BOTH, option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*{option.replace('=', ':*')}*"])


@pytest.mark.parametrize("arguments", ["", "'int8'"])
def test_bad_marker_is_an_error(run, arguments):
    result = run(
        f"import pytest\n@pytest.mark.torch_dtypes({arguments})\ndef test(torch_dtype): ..."
    )
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*torch_dtypes: choose from*"])
