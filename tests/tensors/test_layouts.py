"""Shapes, strides and offsets."""

import pytest
import torch

from pytest_torch import assert_tensors_close
from support.failures import differ
from support.tensors import FLOATS, NAN, dtype_named, ramp, tensor


@pytest.mark.parametrize(
    "a, e",
    [((3,), (1, 3)), ((3, 1), (3, 3)), ((), (1,)), ((0, 3), (0, 4)), ((2, 3), (3, 2))],
    ids=str,
)
def test_shapes_never_broadcast(a, e):
    differ(torch.ones(a), torch.ones(e))


def test_zero_dim():
    assert_tensors_close(tensor(1.0), tensor(1.0))
    differ(tensor(1.0), tensor(2.0))
    differ(tensor(1, "int64"), tensor(2, "int64"))


def test_empty():
    assert_tensors_close(torch.empty(2, 0), torch.empty(2, 0))
    differ(torch.empty(0), torch.empty(0, dtype=torch.int64))


def test_expanded():
    wide = ramp(3, 1).expand(3, 50)
    dense = wide.contiguous()
    assert_tensors_close(wide, dense)
    dense[2, 49] += 1
    differ(wide, dense)
    differ(dense, wide)


def test_transposed():
    x = ramp(4, 4)
    assert_tensors_close(x.t(), x.t().contiguous())
    differ(x.t(), x)  # same pointer and shape, other strides


@pytest.mark.parametrize(
    "shape, layout",
    [((2, 3, 4, 5), torch.channels_last), ((2, 3, 2, 4, 5), torch.channels_last_3d)],
    ids=["2d", "3d"],
)
def test_channels_last(shape, layout):
    x = ramp(*shape)
    y = x.contiguous(memory_format=layout)
    assert_tensors_close(y, x)
    y[1, 2, 1] += 1
    differ(y, x)


def test_storage_offset():
    x = ramp(10)
    assert_tensors_close(x[3:6], tensor([3, 4, 5]))
    differ(x[1:], x[:-1])


def test_gaps_between_strided_elements_are_not_read():
    assert_tensors_close(tensor([1, NAN, 2, NAN])[::2], tensor([1, 7, 2, 7])[::2])


def test_overlapping_windows():
    assert_tensors_close(ramp(4).unfold(0, 2, 1), tensor([[0, 1], [1, 2], [2, 3]]))


def test_unaligned_buffer():
    raw = bytearray(b"\0" + ramp(64).numpy().tobytes())
    assert_tensors_close(torch.frombuffer(raw, dtype=torch.float32, offset=1), ramp(64))


def test_many_dimensions():
    shape = (1,) * 38 + (2, 2)
    differ(ramp(*shape).transpose(-1, -2), ramp(*shape))


@pytest.mark.parametrize("name", [*FLOATS, "int8", "int64"])
def test_one_mismatch_is_found_at_every_position(name):
    for size in (1, 7, 16, 33, 67):
        for i in range(size):
            x = torch.zeros(size, dtype=dtype_named(name))
            x[i] = 1
            differ(x, torch.zeros_like(x))


def test_last_element_of_a_large_tensor():
    x = torch.zeros(2**20 + 3)
    y = x.clone()
    y[-1] = 1
    differ(y, x)


@pytest.mark.parametrize("shapes", [((6,), (6, 1)), ((2, 5), (3, 2, 5)), ((0,), ())], ids=str)
def test_broadcastable_shapes_are_a_mismatch(shapes):
    differ(torch.ones(shapes[0]), torch.ones(shapes[1]))
