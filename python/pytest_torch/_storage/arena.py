"""Keeps copies of activations: in memory up to a budget, and then in a temporary file."""

from __future__ import annotations

import contextlib
import mmap
import tempfile
from typing import IO

import torch
from torch.utils.weak import WeakIdKeyDictionary

from pytest_torch._core.tolerances import non_negative
from pytest_torch._kernels.chunks import CPU, materialize
from pytest_torch._kernels.meter import Measures, Meter
from pytest_torch._tensors import values

DEFAULT_BUDGET_MB = 2048

# Each mapping holds a file descriptor, so the file is mapped in large, sparse stretches.
_STRETCH_BYTES = 2**30
_SLAB_BYTES = 2**27
_ALIGNMENT = 64


class Arena:
    """A tensor that is offered again, unchanged, is kept once."""

    def __init__(self, budget_mb: float) -> None:
        self._meter = Meter()
        self._numbers: dict[int, int] = {}  # In the meter, by the id of a copy.
        self._free = torch.empty(0, dtype=torch.uint8, device=CPU)
        self._room = non_negative("memory_budget_mb", budget_mb) * 2**20
        self._kept: WeakIdKeyDictionary = WeakIdKeyDictionary()
        self._spill: _Spill | None = None

    def keep(self, tensor: torch.Tensor) -> torch.Tensor:
        version = object() if tensor.is_inference() else tensor._version
        if (known := self._kept.get(tensor)) and known[0] == version:
            return known[1]  # type: ignore[no-any-return]
        source = values.dense(tensor).detach()
        size = source.numel() * source.element_size()
        if size <= self._room:
            self._room -= size
            copy = self._empty_like(source, size)
            number = self._meter.add(source, copy=copy)
        else:
            copy, number = self._spilled(source, size), self._meter.add(source)
        self._kept[tensor], self._numbers[id(copy)] = (version, copy), number
        return copy

    def measures(self, copy: torch.Tensor) -> Measures:
        """Taken in the pass that made the copy."""
        return self._meter[self._numbers[id(copy)]]

    def close(self) -> None:
        """The copies stay readable."""
        if self._spill:
            self._spill.file.close()

    def _empty_like(self, tensor: torch.Tensor, size: int) -> torch.Tensor:
        """In huge pages, since the faults of small ones would cost more than the copy."""
        if not (tensor.is_cpu and size and hasattr(mmap, "MADV_HUGEPAGE")):
            return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if size > len(self._free):
            memory = mmap.mmap(-1, max(size, _SLAB_BYTES), mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):  # The kernel may be built without them.
                memory.madvise(mmap.MADV_HUGEPAGE)
            self._free = torch.frombuffer(memory, dtype=torch.uint8)
        taken, self._free = self._free[:size], self._free[size + -size % _ALIGNMENT :]
        return taken.view(tensor.dtype).view(tensor.shape)

    def _spilled(self, tensor: torch.Tensor, size: int) -> torch.Tensor:
        if not self._spill or not self._spill.fits(size):
            self.close()
            self._spill = _Spill(max(size, _STRETCH_BYTES))
        data = materialize(tensor, (), CPU).view(-1).view(torch.uint8)
        return self._spill.append(data).view(tensor.dtype).view(tensor.shape)


class _Spill:
    """Written through the file, where a full disk is an error and not a signal."""

    def __init__(self, size: int) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self.file.truncate(size)
        self._memory = torch.frombuffer(mmap.mmap(self.file.fileno(), size), dtype=torch.uint8)
        self._used = 0

    def fits(self, size: int) -> bool:
        return self._used + size <= len(self._memory)

    def append(self, data: torch.Tensor) -> torch.Tensor:
        start, end = self._used, self._used + len(data)
        self.file.seek(start)
        self.file.write(data.numpy().data)
        self.file.flush()
        self._used = end + -end % _ALIGNMENT
        return self._memory[start:end]
