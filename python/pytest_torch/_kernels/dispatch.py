"""Sends each pair to its device's kernels: in place if they can read it, or else in chunks."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from pytest_torch._kernels import portable, portable_agreement
from pytest_torch._kernels.backends import has_float64, native_backend
from pytest_torch._kernels.chunks import CPU, materialize, pair_chunks, row_chunks
from pytest_torch._kernels.findings import FINITE, Agreement, Findings, Pair
from pytest_torch._kernels.native import Job, NativeBackend

_CHUNK_BYTES = 2**21


def compare(pairs: Sequence[Pair]) -> list[Findings | None]:
    """None for each pair that is close everywhere. A device gets all its pairs in one call."""
    results: list[Findings | None] = [None] * len(pairs)
    batches: dict[NativeBackend, dict[int, Job]] = {}
    for position, pair in enumerate(pairs):
        backend = native_backend(pair.actual.device)
        if backend and (job := backend.job(pair)):
            batches.setdefault(backend, {})[position] = job
        else:
            results[position] = _compare_in_chunks(pair)
    for backend, jobs in batches.items():
        for position, summary in zip(jobs, backend.compare([*jobs.values()]), strict=True):
            if summary is not None:
                undecided, *found = summary
                pair = pairs[position]
                results[position] = _compare_in_chunks(pair) if undecided else Findings(*found)
    return results


def agreement(actual: torch.Tensor, expected: torch.Tensor) -> Agreement:
    """The tensors have one shape, with at least one dim and one element."""
    pair = Pair(actual, expected, None, FINITE)
    device = _meeting_device(pair)
    device = device if has_float64(device) else CPU
    backend = native_backend(device)
    if backend and (sums := _native_agreement(backend, pair)):
        return sums
    limit = _chunk_elements(pair)
    if backend is None or actual.shape[-1] > limit:
        return portable_agreement.agreement(actual, expected, device)

    def sum_rows(a: torch.Tensor, e: torch.Tensor) -> Agreement:
        a, e = a.reshape(-1, a.shape[-1]), e.reshape(-1, e.shape[-1])
        sums = _native_agreement(backend, Pair(a, e, None, FINITE))
        return sums or portable_agreement.agreement(a, e, device)

    parts = (
        sum_rows(materialize(actual, index, device), materialize(expected, index, device))
        for index, _ in row_chunks(actual, limit)
    )
    return functools.reduce(Agreement.joined, parts)


def _native_agreement(backend: NativeBackend, pair: Pair) -> Agreement | None:
    job = backend.job(pair)
    full_range = any(t.dtype in (torch.float64, torch.complex128) for t in _operands(pair))
    return backend.agreement(job, full_range) if job else None


def _compare_in_chunks(pair: Pair) -> Findings | None:
    device = _meeting_device(pair)
    backend = native_backend(device)
    if not _knows(backend, pair) and not has_float64(device):
        device, backend = CPU, native_backend(CPU)
    if backend is None or not _knows(backend, pair):
        return portable.compare(pair, device)

    total = None
    for chunk, offset in pair_chunks(pair, _chunk_elements(pair), device):
        job = backend.job(chunk)
        assert job is not None, "a chunk is plain, flat and on the device"
        if summary := backend.compare([job])[0]:
            undecided, *fields = summary
            if found := portable.compare(chunk, device) if undecided else Findings(*fields):
                total = found.after(total, offset)
    return total


def _operands(pair: Pair) -> list[torch.Tensor]:
    return [tensor for tensor in pair[:2] if tensor is not None]


def _knows(backend: NativeBackend | None, pair: Pair) -> bool:
    return backend is not None and all(backend.knows(t.dtype) for t in _operands(pair))


def _meeting_device(pair: Pair) -> torch.device:
    """The CPU if either operand is there: the transfer costs the same, and GPU memory is scarce."""
    return CPU if any(t.device == CPU for t in _operands(pair)) else pair.actual.device


def _chunk_elements(pair: Pair) -> int:
    return _CHUNK_BYTES // max(tensor.element_size() for tensor in _operands(pair))
