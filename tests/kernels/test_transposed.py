"""Operands stored in different orders, where the kernels read blocks both ways."""

import numpy as np
import pytest
import torch

from pytest_torch import diff_outputs

PAIRS = ["float32 float32", "bfloat16 bfloat16", "float16 float32", "float32 bfloat16"]


@pytest.mark.parametrize("names", [*PAIRS, "float64 float64"])
@pytest.mark.parametrize("shape", [(64, 128), (32, 512), (1024, 16), (2, 200, 136)], ids=str)
def test_a_lone_failure_is_found_anywhere(device, names, shape):
    generator = torch.Generator().manual_seed(0)
    first, second = (getattr(torch, name) for name in names.split())
    # Constant, so that a screen which paired the wrong elements would still pass the rest.
    expected = torch.ones(shape, dtype=second).mT.contiguous().mT.to(device)
    places = torch.randint(expected.numel(), (60,), generator=generator).tolist()
    places += [0, expected.numel() - 1]
    actual = torch.ones(len(places), *shape, dtype=first)
    actual.flatten(1)[range(len(places)), places] = 2

    diff = diff_outputs(list(actual.to(device)), [expected] * len(places), check_dtype=False)
    found = [(item.mismatched, item.worst[0].index) for item in diff.diffs]
    indices = np.stack(np.unravel_index(places, shape), 1).tolist()
    assert found == [(1, tuple(index)) for index in indices]


@pytest.mark.parametrize("names", PAIRS)
def test_blocks_are_transposed_before_they_are_compared(device, names):
    first, second = (getattr(torch, name) for name in names.split())
    values = torch.arange(16.0).view(4, 4).repeat(32, 32)
    # The same bytes, read the other way.
    diff = diff_outputs(values.to(device, first), values.to(device, second).T, check_dtype=False)
    assert diff.diffs[0].mismatched == values.numel() * 3 // 4
