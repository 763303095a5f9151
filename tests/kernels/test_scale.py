"""More than 2^31 elements, and memory that does not grow with the operands."""

import re
from pathlib import Path

import pytest
import torch

from pytest_torch import assert_finite, assert_tensors_close, compare_outputs, diff_tensors
from support import backends
from support.failures import not_finite
from support.tensors import NAN, Wrapper

NATIVE = [backends.INSTRUCTION_SETS[0], *backends.GPUS]


def peak_extra_bytes(action):
    """How far the resident set grows while `action` runs."""

    def high_water_mark():
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        pytest.skip("the peak resident set size cannot be reset here")
    before = high_water_mark()
    action()
    return high_water_mark() - before


@pytest.mark.parametrize("backend", NATIVE)
def test_offsets_beyond_2_31(monkeypatch, backend):
    device, size = backends.install(monkeypatch, backend), 2**31 + 70
    actual = torch.zeros(size, dtype=torch.bfloat16, device=device)
    expected = actual.clone()
    actual[-3] = 2
    diff = diff_tensors(actual, expected)
    assert (diff.mismatched, diff.worst[0].index, diff.worst[0].actual) == (1, (size - 3,), 2)
    assert compare_outputs(expected, actual).mean_abs_error == 2 / size
    actual[-1] = NAN
    assert f"1 NaN and 0 Inf values (first at index ({size - 1},))" in not_finite(actual)


@pytest.mark.parametrize("backend", [*NATIVE, backends.SYCL_ON_CPU[0]])
def test_counts_and_indices_beyond_2_32(monkeypatch, backend):
    """Broadcast operands need no memory."""
    device, rows, columns = backends.install(monkeypatch, backend), 2**16 + 1, 2**16
    actual = torch.ones(rows, 1, device=device)
    actual[-1] = 5
    expected = torch.zeros(columns, device=device)
    diff = diff_tensors(actual.expand(rows, columns), expected.expand(rows, columns))
    assert diff.mismatched == rows * columns
    assert [element.index for element in diff.worst] == [(rows - 1, i) for i in range(8)]


def test_passing_comparison_needs_less_memory_than_its_inputs():
    expected = torch.empty(4096, 4096, dtype=torch.float16).uniform_(1, 2)
    actual = expected * 1.0005
    assert_tensors_close(actual[:2], expected[:2], rtol=1e-2, atol=0)  # Loads the lazy imports.

    extra = peak_extra_bytes(lambda: assert_tensors_close(actual, expected, rtol=1e-2, atol=0))

    assert extra < actual.nbytes + expected.nbytes


VIEWS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.t(),
    "negated": torch._neg_view,
    "wrapped": Wrapper,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("backend", [NATIVE[0], "portable"])
def test_failing_checks_need_bounded_memory(monkeypatch, backend, view):
    backends.install(monkeypatch, backend)
    actual, expected = view(torch.rand(4096, 4096)), torch.rand(4096, 4096).bfloat16()

    def check(rows):
        assert not diff_tensors(actual[:rows], expected[:rows], check_dtype=False).ok
        assert compare_outputs(expected[:rows], actual[:rows]).max_abs_error > 0.5
        assert_finite(actual[:rows])

    check(rows=64)
    assert peak_extra_bytes(lambda: check(rows=4096)) < 16e6
