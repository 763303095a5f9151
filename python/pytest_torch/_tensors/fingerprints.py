"""Hashes of the bytes of tensors."""

from __future__ import annotations

import hashlib
from typing import Any

import torch

from pytest_torch._kernels.chunks import CPU, chunk_indices, materialize
from pytest_torch._tensors import values

_CHUNK = 2**20


def feed(digest: Any, tensor: torch.Tensor) -> None:
    """Its bytes in row-major order, read in pieces."""
    tensor = values.dense(tensor)
    for index, _ in chunk_indices(tensor.shape, _CHUNK) if tensor.numel() else ():
        digest.update(materialize(tensor, index, CPU).view(-1).view(torch.uint8).numpy())


def fingerprint(tensor: torch.Tensor) -> str:
    digest = hashlib.sha256(f"{tensor.dtype}|{values.shape_of(tensor)}|".encode())
    feed(digest, tensor)
    return digest.hexdigest()
