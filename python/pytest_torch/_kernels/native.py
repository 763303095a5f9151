"""The native back ends: hand pointers, strides and torch's threads or stream to a module."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from pytest_torch._kernels.findings import Agreement, Pair
from pytest_torch._kernels.memory import PLAIN_TYPES

# The tuples are laid out in `_native/_cpu.pyi`.
Job = tuple[Any, ...]
Summary = tuple[Any, ...]


class NativeBackend(abc.ABC):
    def __init__(self, module: ModuleType, device: torch.device, has_float64: bool) -> None:
        self.module = module
        self.device = device
        self.has_float64 = has_float64
        names = module.DTYPE_CODES if has_float64 else module.NARROW_DTYPES
        self._codes = {
            getattr(torch, name): module.DTYPE_CODES[name] for name in names if hasattr(torch, name)
        }
        # The pair as the kernels take it, or None unless they can read all of it in place.
        self.job: Callable[[Pair], Job | None] = module.JobPlanner(
            device, self._codes, PLAIN_TYPES
        ).job

    @abc.abstractmethod
    def _call(self, kernel: Callable[..., Any], work: Any) -> Any: ...

    def knows(self, dtype: torch.dtype) -> bool:
        return dtype in self._codes

    def compare(self, jobs: list[Job]) -> list[Summary | None]:
        summaries: list[Summary | None] = self._call(self.module.compare, jobs)
        return summaries

    def agreement(self, job: Job, full_range: bool) -> Agreement | None:
        """None where float64 data (``full_range``) may have overflowed or vanished when squared."""
        extreme_rows, largest, errors, squared_errors, squares, cosines, matches = self._call(
            self.module.agreement, job[:4]
        )
        if extreme_rows and full_range:
            return None
        return Agreement(
            largest, errors, math.sqrt(squared_errors), math.sqrt(squares), cosines, matches
        )

    def capture(self, job: Job, copy: torch.Tensor | None, result: torch.Tensor) -> None:
        address = 0 if copy is None else copy.data_ptr()
        self._call(self.module.capture, (job, address, result.data_ptr()))

    def bootstrap(self, values: torch.Tensor, draws: torch.Tensor, seed: int) -> torch.Tensor:
        sums = torch.empty_like(draws)
        work = values.data_ptr(), draws.data_ptr(), sums.data_ptr(), len(values), len(draws), seed
        self._call(self.module.bootstrap, work)
        return sums


class CpuBackend(NativeBackend):
    def __init__(self, module: ModuleType, instruction_set: str | None = None) -> None:
        super().__init__(module, torch.device("cpu"), has_float64=True)
        self.instruction_set = instruction_set or module.INSTRUCTION_SETS[0]
        self._number = module.INSTRUCTION_SETS.index(self.instruction_set)
        self.threaded: bool = module.attach_to_openmp(torch._C.__file__)

    def _call(self, kernel: Callable[..., Any], work: Any) -> Any:
        return kernel(work, self._number, torch.get_num_threads())


class GpuBackend(NativeBackend):
    """CUDA or XPU. Work is queued on the current stream, behind whatever made the tensors."""

    def _call(self, kernel: Callable[..., Any], work: Any) -> Any:
        runtime, index = getattr(torch, self.device.type), self.device.index
        with runtime.device(index):
            stream = runtime.current_stream(index)
            handle = stream.cuda_stream if self.device.type == "cuda" else stream.sycl_queue
            # Torch reuses freed memory only behind the work that is queued on its stream.
            scratch = torch.empty(self.module.SCRATCH_BYTES, dtype=torch.uint8, device=self.device)
            return kernel(work, (index, handle, scratch.data_ptr(), 0))
