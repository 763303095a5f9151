"""A class of benchmarks for one model."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import pytest
import torch

from pytest_torch._checks.compilation import fresh_dynamo, skipping_without_compiler
from pytest_torch._checks.gates import speed
from pytest_torch._core.arguments import at_least, chosen, several
from pytest_torch._core.tolerances import non_negative
from pytest_torch._kernels.memory import dtype_name
from pytest_torch._measure.memory import measure_peak_memory
from pytest_torch._measure.timing import LatencyStats, measure_latency
from pytest_torch._spaces.cases import Case, Parameters
from pytest_torch._storage.baselines import PerfStore
from pytest_torch._suites import benchmark_report
from pytest_torch._suites.benchmark_report import BenchmarkResult
from pytest_torch._tensors.batches import MakeTensor
from pytest_torch._tensors.devices import as_dtype, can_run
from pytest_torch._tensors.inputs import cast_floats, spread, to_device


class Cell(NamedTuple):
    dtype: str
    mode: str
    batch_size: int


class Bench(NamedTuple):
    """What the plugin gives a case: its names, its baseline, and where its result goes."""

    label: str
    key: str
    store: PerfStore
    update: bool
    strict: bool
    report: Callable[[BenchmarkResult], None]


class BenchmarkSuite:
    """Subclass it as ``TestSomething`` with `make_model` and `make_inputs`. With
    ``--torch-benchmark``, each dtype, mode and batch size is timed on each device.

    Attributes:
        modes: ``eager``, ``compile`` or both.
        compile_options: Keywords for ``torch.compile``.
        rounds: Of ``warmup`` and ``iters`` calls. That with the lowest median counts.
        parameters: Those of the running case, under ``torch_parameterize``.
    """

    batch_sizes: ClassVar[Sequence[int]] = (1, 8, 32)
    dtypes: ClassVar[Sequence[torch.dtype | str]] = ("float32",)
    modes: ClassVar[Sequence[str]] = ("eager",)
    compile_options: ClassVar[Mapping[str, Any]] = {}
    warmup: ClassVar[int] = 5
    iters: ClassVar[int] = 20
    rounds: ClassVar[int] = 3
    latency_tolerance: ClassVar[float] = 0.25
    memory_tolerance: ClassVar[float] = 0.10
    parameters: Parameters = Parameters({})

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        try:
            cls._matrix()
            for name, least in (("warmup", 0), ("iters", 1), ("rounds", 1)):
                at_least(name, getattr(cls, name), least)
            for name in ("latency_tolerance", "memory_tolerance"):
                non_negative(name, getattr(cls, name))
        except ValueError as error:
            raise TypeError(f"{cls.__name__}: {error}") from None

    def make_model(self) -> torch.nn.Module:
        """A new model. The suite moves and casts it, and calls ``eval()``."""
        raise NotImplementedError(f"{type(self).__name__} must define make_model()")

    def make_inputs(self, batch_size: int, make_tensor: MakeTensor) -> Any:
        """A tensor, a tuple of positional arguments or a dict of keywords."""
        raise NotImplementedError(f"{type(self).__name__} must define make_inputs()")

    @pytest.mark.torch_benchmark
    def test_benchmark(
        self, torch_device: str, make_tensor: MakeTensor, _torch_cell: Cell, _torch_bench: Bench
    ) -> None:
        cell, dtype = _torch_cell, as_dtype(_torch_cell.dtype)
        if not can_run(torch_device, dtype):
            pytest.skip(f"{torch_device} cannot run {cell.dtype}")
        model: Any = self.make_model().to(torch_device, dtype).eval()
        inputs = cast_floats(
            to_device(self.make_inputs(cell.batch_size, make_tensor), torch_device), dtype
        )
        args, kwargs = spread(inputs)
        with contextlib.ExitStack() as scopes:
            scopes.enter_context(torch.inference_mode())
            compile_s = None
            if cell.mode == "compile":
                scopes.enter_context(fresh_dynamo())
                model = torch.compile(model, **self.compile_options)
                with skipping_without_compiler():
                    first = measure_latency(
                        lambda: model(*args, **kwargs), device=torch_device, warmup=0, iters=1
                    )
                compile_s = first.median_ms / 1e3
            self._judge(
                functools.partial(model, *args, **kwargs),
                torch_device,
                cell,
                _torch_bench,
                compile_s,
            )

    @classmethod
    def _matrix(cls) -> list[Cell]:
        chosen("mode", cls.modes, ("eager", "compile"))
        dtypes = [dtype_name(as_dtype(dtype)) for dtype in several(cls.dtypes)]
        sizes = [at_least("a batch size", size, 1) for size in several(cls.batch_sizes)]
        if not (cells := dict.fromkeys(itertools.product(dtypes, several(cls.modes), sizes))):
            raise ValueError("dtypes, modes and batch_sizes must not be empty")
        return [Cell(*cell) for cell in cells]

    @pytest.fixture(autouse=True)
    def _suite_setup(self, _torch_case: Case | None) -> None:
        self.parameters = _torch_case.parameters if _torch_case else self.parameters

    def _judge(
        self,
        work: Callable[[], object],
        device: str,
        cell: Cell,
        bench: Bench,
        compile_s: float | None,
    ) -> None:
        __tracebackhide__ = True
        hardware, rounds = speed.hardware_of(device), list[LatencyStats]()
        baseline = (
            {} if bench.update else speed.read_baseline(bench.store, f"{bench.key}|{hardware}")
        )
        results: list[BenchmarkResult] = []

        def attempt() -> speed.PerfResult:
            __tracebackhide__ = True
            rounds.extend(
                measure_latency(work, device=device, warmup=self.warmup, iters=self.iters)
                for _ in range(self.rounds)
            )
            best, memory = (
                min(rounds, key=lambda stats: stats.median_ms),
                measure_peak_memory(work, device=device),
            )
            figures = (
                best.median_ms,
                best.p90_ms,
                best.min_ms,
                1e3 * cell.batch_size / best.median_ms,
            )
            result = BenchmarkResult(
                bench.label, device, hardware, *cell, *figures, memory, compile_s
            )
            result.baseline_ms, result.noisy = (
                baseline.get("latency_ms"),
                best.p90_ms > 2 * best.median_ms,
            )
            results.append(result)
            if not (baseline or bench.update or bench.strict):
                return speed.PerfResult(best.median_ms, memory)
            return speed.compare_perf(
                bench.store,
                bench.key,
                hardware,
                best.median_ms,
                memory,
                update=bench.update,
                strict=bench.strict,
                latency_tolerance=self.latency_tolerance,
                memory_tolerance=self.memory_tolerance,
            )

        try:
            if speed.confirmed(attempt).updated:
                results[-1].status = benchmark_report.UPDATED
                if results[-1].noisy:
                    warnings.warn(
                        f"{bench.key} is noisy: its p90 is over twice its median", stacklevel=1
                    )
        except speed.Regression:
            results[-1].status = benchmark_report.REGRESSED
            raise
        finally:
            for result in results[-1:]:
                bench.report(result)
