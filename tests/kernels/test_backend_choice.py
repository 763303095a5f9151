"""What happens when a module is absent, cannot load or gives wrong answers."""

import warnings

import pytest
import torch

from pytest_torch import NativeBackendError, NativeBackendWarning, _native, assert_tensors_close
from pytest_torch._kernels import backends, known_answer
from pytest_torch._kernels.chunks import CPU
from pytest_torch._kernels.native import CpuBackend
from support.backends import SyclOnCpu
from support.failures import differ
from support.tensors import ramp


@pytest.fixture
def without_modules(monkeypatch):
    monkeypatch.setattr(backends, "_choices", {})
    monkeypatch.setattr(backends, "_native_required", False)
    monkeypatch.setattr(_native, "absence", lambda name: "no compiler was found")


def test_absent_module_warns_once_and_still_compares(without_modules):
    with pytest.warns(NativeBackendWarning, match="cpu: no compiler was found"):
        assert_tensors_close(ramp(4), ramp(4))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "4/4 elements differ" in differ(ramp(4), ramp(4) + 1)


def test_absent_module_is_an_error_when_required(without_modules):
    with backends.requiring_native(), pytest.raises(NativeBackendError, match="no compiler"):
        assert_tensors_close(ramp(4), ramp(4))


def test_devices_with_no_module_say_so(monkeypatch):
    monkeypatch.setattr(backends, "_choices", {})
    monkeypatch.setattr(torch.version, "hip", "6.0")
    assert "portable (there is no module for mps)" in str(backends.choice_for(torch.device("mps")))
    assert "no module for ROCm" in str(backends.choice_for(torch.device("cuda", 0)))


@pytest.mark.skipif(bool(_native.absence("cuda")), reason="the CUDA module is not built")
def test_cuda_module_loads_anywhere_and_raises_on_a_bad_device():
    module = _native.load("cuda")
    job = ((1,), (16, module.DTYPE_CODES["float32"], (1,)), None, None, (0.0, 0.0, 0, True))
    with pytest.raises(RuntimeError, match="CUDA error"):
        module.compare([job], (999, 0, 0, 0))


def test_known_answer_run_accepts_right_kernels():
    known_answer.verify(CpuBackend(_native.load("cpu")))


@pytest.mark.sycl
@pytest.mark.parametrize("has_float64", [True, False])
def test_known_answer_run_accepts_the_gpu_kernels(has_float64):
    known_answer.verify(SyclOnCpu(32, has_float64))


class PassesEverything(CpuBackend):
    def compare(self, jobs):
        return [None] * len(jobs)


class LosesAFailure(CpuBackend):
    def compare(self, jobs):
        return [s and (s[0], s[1] - 1, *s[2:]) for s in super().compare(jobs)]


class WrongSums(CpuBackend):
    def agreement(self, job, full_range):
        return super().agreement(job, full_range)._replace(cosine_sum=0.0)


@pytest.mark.parametrize("faulty", [PassesEverything, LosesAFailure, WrongSums])
def test_known_answer_run_rejects_wrong_kernels(faulty):
    backend = faulty(_native.load("cpu"))
    assert backend.device == CPU
    with pytest.raises(RuntimeError, match="disagrees with the CPU"):
        known_answer.verify(backend)
