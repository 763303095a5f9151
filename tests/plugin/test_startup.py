"""What loading the plugin costs, and what the header says."""

import importlib.metadata

import pytest_torch
from pytest_torch import _native
from pytest_torch._kernels import backends

COMPARES = """
import torch, pytest_torch

def test():
    pytest_torch.assert_tensors_close(torch.ones(2), torch.ones(2))
"""


def test_neither_torch_nor_an_extension_is_imported(pytester):
    pytester.makepyfile("""
        import sys, pytest_torch

        def test():
            heavy = ("torch", "numpy", "pytest_torch._native._")
            assert not [name for name in sys.modules if name.startswith(heavy)]
    """)
    result = pytester.runpytest_subprocess("-p", "no:jaxtyping")  # That plugin imports NumPy.
    result.assert_outcomes(passed=1)
    version = importlib.metadata.version("torch")
    result.stdout.fnmatch_lines(
        [f"pytest-torch: torch {version}", "pytest-torch: cpu: native*cuda:*"]
    )


def test_header_tries_the_devices_that_are_asked_for(run):
    result = run(COMPARES, "--torch-device=cpu", "--torch-device=xpu:9")
    best = _native.load("cpu").INSTRUCTION_SETS[0]
    result.stdout.fnmatch_lines([f"pytest-torch: cpu: native ({best}, *", "*xpu:9: not available"])


def test_require_native(run, monkeypatch):
    run(COMPARES, "--torch-require-native").assert_outcomes(passed=1)
    monkeypatch.setattr(backends, "_choices", {})
    monkeypatch.setattr(_native, "absence", lambda name: "no compiler was found")
    result = run(COMPARES, "--torch-require-native")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*cpu: portable (no compiler was found)", "*NativeBackendError*"])
    run(COMPARES).assert_outcomes(passed=1)


def test_under_xdist(pytester):
    pytester.makepyfile("""
        import pytest

        @pytest.mark.torch_seed(11)
        def test(make_tensor):
            assert make_tensor(2).sum() > 100
    """)
    result = pytester.runpytest_subprocess("-n", "1", "--torch-device=cpu")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["torch seed: 11"])


def test_public_names_and_version():
    listed = " ".join(pytest_torch._NAMES_BY_MODULE.values()).split()
    assert sorted(listed) == sorted(pytest_torch.__all__)
    assert all(getattr(pytest_torch, name).__doc__ for name in listed)
    assert not hasattr(pytest_torch, "assert_nothing")
    assert pytest_torch.__version__ == importlib.metadata.version("pytest-torch-native")
