"""Sends each pair to its device's kernels: in place if they can read it, or else in chunks."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

import torch

from pytest_torch._kernels import portable, portable_agreement
from pytest_torch._kernels.backends import choice_for, has_float64, native_backend
from pytest_torch._kernels.chunks import CPU, materialize, pair_chunks, row_chunks
from pytest_torch._kernels.findings import FINITE, Agreement, Findings, Pair
from pytest_torch._kernels.native import Job, NativeBackend

_CHUNK_BYTES = 2**21


class Batch:
    """Pairs that are compared together, in one call for each device."""

    def __init__(self) -> None:
        self.pairs: list[Pair] = []
        self._jobs: dict[NativeBackend, dict[int, Job]] = collections.defaultdict(dict)
        self._in_chunks: list[int] = []

    def add_in_place(self, pair: Pair, device: torch.device) -> bool:
        """Takes the pair only if the kernels of ``device`` can read all of it where it lies."""
        backend = choice_for(device).backend
        if not backend or not (job := backend.job(pair)):
            return False
        self._jobs[backend][len(self.pairs)] = job
        self.pairs.append(pair)
        return True

    def add(self, pair: Pair) -> None:
        if not self.add_in_place(pair, pair.actual.device):
            self._in_chunks.append(len(self.pairs))
            self.pairs.append(pair)

    def run(self) -> list[Findings | None]:
        """In the order of ``pairs``, with None for each that is close everywhere."""
        results: list[Findings | None] = [None] * len(self.pairs)
        for backend, jobs in self._jobs.items():
            summaries = backend.compare([*jobs.values()])
            for position, summary in zip(jobs, summaries, strict=True) if any(summaries) else ():
                if summary and summary[0]:  # Complex numbers too near the bound.
                    self._in_chunks.append(position)
                elif summary:
                    results[position] = Findings(*summary[1:])
        for position in self._in_chunks:
            results[position] = _compare_in_chunks(self.pairs[position])
        return results


def compare(pairs: Sequence[Pair]) -> list[Findings | None]:
    batch = Batch()
    for pair in pairs:
        batch.add(pair)
    return batch.run()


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
