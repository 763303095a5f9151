"""Tensors of every dtype and kind."""

import math

import pytest
import torch
from torch.utils._pytree import tree_map_only

NAN, INF = math.nan, math.inf
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
EXACT = {"rtol": 0.0, "atol": 0.0}
FLOATS = ["float64", "float32", "float16", "bfloat16"]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
COMPLEX = ["complex32", "complex64", "complex128"]
INTS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
SPARSE = ["coo", "csr", "csc", "bsr", "bsc"]


def dtype_named(name):
    if not hasattr(torch, name):
        pytest.skip(f"this torch has no {name}")
    return getattr(torch, name)


def tensor(values, name="float32"):
    if name in FLOAT8:
        return torch.tensor(values, dtype=torch.float32).to(dtype_named(name))
    if name == "complex32":
        return torch.tensor(values, dtype=torch.complex64).to(dtype_named(name))
    return torch.tensor(values, dtype=dtype_named(name))


def ramp(*shape):
    return torch.arange(math.prod(shape), dtype=torch.float32).reshape(shape)


def sparse(x, kind):
    if kind == "coo":
        return x.to_sparse()
    return getattr(x, f"to_sparse_{kind}")(*([(2, 2)] if kind[0] == "b" else []))


def nested(rows, layout):
    return torch.nested.nested_tensor([tensor(r) for r in rows], layout=getattr(torch, layout))


class Wrapper(torch.Tensor):
    """Owns no memory, like DTensor: the values live in ``inner``."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    def __repr__(self):
        return f"Wrapper({self.inner})"

    @classmethod
    def __torch_dispatch__(cls, func, _types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda w: w.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, func(*args, **kwargs))
