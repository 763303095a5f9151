"""What nvcc makes of the GPU kernels. Needs no GPU."""

import re
import subprocess

import pytest

from support.replay import ROOT, require_programs

pytestmark = pytest.mark.toolchain

# The kernels that read every element. The others run on suspect stretches and on summaries.
HOT_KERNELS = ["ScreenIf", "ScreenId", "SumRows", "CapturePieces"]


@pytest.fixture(scope="module", params=["sm_75", "sm_90"])
def compiled(request, tmp_path_factory):
    """The PTX, and what the assembler reports."""
    require_programs("nvcc")
    folder = tmp_path_factory.mktemp(request.param)
    command = ["nvcc", f"-arch={request.param}", "-std=c++17", "--fmad=false", "-cubin", "--keep"]
    command += ["--expt-relaxed-constexpr", "-Xptxas=-v", f"-I{ROOT}/csrc"]
    run = subprocess.run(
        [*command, ROOT / "csrc/cuda/launcher.cu"], cwd=folder, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return (folder / "launcher.ptx").read_text(), run.stderr


@pytest.mark.parametrize("kernel", [*HOT_KERNELS, "Resample"])
def test_no_register_spills(compiled, kernel):
    (report,) = re.findall(rf"Function properties for \w*run\w*{kernel}\w*\n(.*)", compiled[1])
    assert ", 0 bytes spill stores, 0 bytes spill loads" in report


@pytest.mark.parametrize("kernel", [*HOT_KERNELS, "ExamineIf"])
def test_loads_are_128_bits_wide(compiled, kernel):
    (body,) = (part for part in compiled[0].split(".entry ") if kernel in part.partition("(")[0])
    assert len(re.findall(r"ld\.global[\w.]*\.(v4\.[ubf]32|v2\.[ubf]64)", body)) >= 4
