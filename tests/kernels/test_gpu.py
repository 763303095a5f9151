"""What only a real GPU can show: streams, transfers, scratch and device errors."""

import subprocess
import sys

import pytest
import torch

from pytest_torch import (
    NativeBackendWarning,
    assert_finite,
    assert_outputs_close,
    assert_tensors_close,
    compare_outputs,
    diff_outputs,
    diff_tensors,
)
from pytest_torch._kernels import backends
from pytest_torch._kernels.native import GpuBackend
from support.backends import gpu_device
from support.failures import differ
from support.tensors import SPARSE, nested, sparse


def extra_bytes(gpu, action):
    runtime = getattr(torch, gpu.type)
    runtime.reset_peak_memory_stats()
    before = runtime.memory_allocated()
    action()
    return runtime.max_memory_allocated() - before


@pytest.mark.parametrize("on_side_stream", [True, False])
def test_waits_for_work_on_the_current_stream(gpu, on_side_stream):
    runtime = getattr(torch, gpu.type)
    actual, expected = torch.zeros(2, 2**20, device=gpu)
    busy = torch.rand(4096, 4096, device=gpu)
    runtime.synchronize()
    with runtime.stream(runtime.Stream() if on_side_stream else runtime.current_stream()):
        for step in range(1, 4):
            for _ in range(10):
                busy @ busy
            actual[:step] = 1
            assert diff_tensors(actual, expected).mismatched == step
            for _ in range(10):
                busy @ busy
            actual[0] = 10 * step
            assert compare_outputs(expected, actual).max_abs_error == 10 * step


def test_a_tree_is_one_call_with_little_scratch(gpu, monkeypatch):
    dtypes = [torch.float32, torch.bfloat16, torch.int64]
    expected = [torch.ones(i * 37 + 1, dtype=dtypes[i % 3], device=gpu) for i in range(2500)]
    actual = [tensor.clone() for tensor in expected]
    calls, call = [], GpuBackend._call
    monkeypatch.setattr(GpuBackend, "_call", lambda *args: calls.append(1) or call(*args))
    assert extra_bytes(gpu, lambda: assert_outputs_close(actual, expected)) < 1e6
    assert len(calls) == 1

    spoiled = [0, 1023, 1024, 1025, 2499]
    for i in spoiled:
        actual[i][-1] = 3
    found = [(diff.path, diff.worst[0].index) for diff in diff_outputs(actual, expected).problems]
    assert found == [(f"output[{i}]", (i * 37,)) for i in spoiled]


def test_against_a_cpu_tensor_in_bounded_chunks(gpu):
    on_cpu = torch.randn(3000, 3000)
    on_gpu = on_cpu.t().to(gpu).contiguous().t()
    assert "Device mismatch" in differ(on_gpu, on_cpu)
    on_gpu[2999, 17] += 1
    for pair in ((on_gpu, on_cpu), (on_cpu, on_gpu)):
        diffs = []
        extra = extra_bytes(gpu, lambda: diffs.append(diff_tensors(*pair, check_device=False)))  # noqa: B023
        assert [element.index for element in diffs[0].worst] == [(2999, 17)] and extra < 16e6
    assert compare_outputs(on_cpu, on_gpu).max_abs_error == pytest.approx(1, rel=1e-6)


def test_patterns_and_a_mask_from_the_cpu(gpu):
    expected = torch.randn(512, 512, device=gpu)
    assert "transposed" in differ(expected.t(), expected)
    actual = expected.clone()
    actual[:, 7] *= 2
    message = differ(actual, expected)
    assert "confined to column 7" in message and "expected * 2" in message
    assert_tensors_close(actual, expected, mask=torch.arange(512) != 7)


@pytest.mark.gpu
def test_sparse_and_nested_tensors():
    gpu = gpu_device("cuda")
    for make in (
        *(lambda x, kind=kind: sparse(x * torch.eye(4), kind).to(gpu) for kind in SPARSE),
        lambda x: nested([[x, 2], [3]], "jagged").to(gpu),
    ):
        assert_tensors_close(make(1), make(1))
        assert_finite(make(1))
        assert "at index (0, 0)" in differ(make(2), make(1))


def test_wrong_kernels_are_replaced_by_the_portable_path(gpu, monkeypatch):
    monkeypatch.setattr(backends, "_choices", {})
    monkeypatch.setattr(backends, "_native_required", False)
    monkeypatch.setattr(GpuBackend, "compare", lambda self, jobs: [None] * len(jobs))
    with pytest.warns(NativeBackendWarning, match="known-answer run disagrees"):
        differ(torch.ones(3, device=gpu), torch.zeros(3, device=gpu))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_graph_capture_is_refused():
    ones = torch.ones(3, device=gpu_device("cuda"))
    assert_tensors_close(ones, ones)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="captured"):
        assert_tensors_close(ones, ones)


@pytest.mark.gpu
def test_device_error_is_an_exception():
    """In a process of its own, since a failed device-side assertion ends the CUDA context."""
    gpu_device("cuda")
    script = """
import torch, pytest_torch
ones, index = torch.ones(3, device="cuda"), torch.tensor([5], device="cuda")
pytest_torch.assert_tensors_close(ones, ones)
ones[index]
try:
    pytest_torch.assert_tensors_close(ones, ones)
except RuntimeError as error:
    print(error, flush=True)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "CUDA error" in output
