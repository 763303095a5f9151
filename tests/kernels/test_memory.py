"""Tensors whose pointer does not lead to their values."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from pytest_torch import assert_finite, assert_tensors_close
from support.failures import differ
from support.tensors import ramp


@pytest.mark.parametrize("kept_bytes", [0, 8, 39])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[3:], lambda x: x[1::4]])
def test_freed_or_shrunk_storage_is_refused(view, kept_bytes):
    spoiled = view(ramp(10))
    spoiled.untyped_storage().resize_(kept_bytes)
    with pytest.raises(ValueError, match="storage was freed or shrunk"):
        assert_tensors_close(spoiled, view(ramp(10)))
    with pytest.raises(ValueError, match="storage was freed or shrunk"):
        assert_finite(spoiled)


def test_fake_and_lazy_tensors_are_refused():
    fake = FakeTensorMode().from_tensor(ramp(3))
    with pytest.raises(ValueError, match="fake"):
        assert_tensors_close(fake, ramp(3))
    with pytest.raises(ValueError, match=r"tensor\.weight .* lazy module"):
        assert_finite(torch.nn.LazyLinear(2))


@pytest.mark.parametrize(
    "make",
    [torch._efficientzerotensor, lambda size: torch._to_functional_tensor(torch.zeros(size))],
    ids=["zero", "functional"],
)
def test_tensors_without_memory_are_read_through_torch(make):
    assert_tensors_close(make(4), torch.zeros(4))
    assert "4/4 elements differ" in differ(make(4), torch.ones(4))


def test_denormals_count_when_torch_flushes_them(set_threads):
    tiny = torch.ones(300_000, dtype=torch.int32).view(torch.float32)
    set_threads(1)  # Pool threads would keep the setting.
    torch.set_flush_denormal(True)
    try:
        message = differ(tiny, torch.zeros_like(tiny), rtol=0, atol=0)
        still_flushing = (tiny[:1] * 2).view(torch.int32).item() == 0
    finally:
        torch.set_flush_denormal(False)
    assert "300000/300000" in message and still_flushing


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.grad], ids=["vmap", "grad"])
def test_tensors_inside_a_transform_are_refused(transform):
    with pytest.raises(ValueError, match=r"torch\.func transform"):
        transform(lambda x: assert_tensors_close(x, x + 1))(ramp(3))
