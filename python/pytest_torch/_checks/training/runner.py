"""The training checks with one device and seed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pytest_torch._checks.training import accumulation, loop, resume
from pytest_torch._checks.training.records import TrainingRun
from pytest_torch._checks.training.setup import Device, MakeSetup, Step


@dataclass
class TrainingRunner:
    """Its methods are the functions of the same names, and `run` is `run_training`."""

    device: Device = "cpu"
    seed: int = 0

    def run(
        self, make_setup: MakeSetup, data: Any, step: Step | None = None, **kwargs: Any
    ) -> TrainingRun:
        return loop.run_training(make_setup, data, step, **vars(self) | kwargs)

    def assert_resume_equivalent(
        self, make_setup: MakeSetup, data: Any, step: Step | None = None, **kwargs: Any
    ) -> resume.ResumeReport:
        __tracebackhide__ = True
        return resume.assert_resume_equivalent(make_setup, data, step, **vars(self) | kwargs)

    def assert_mixed_precision_training(
        self, make_setup: MakeSetup, data: Any, step: Step | None = None, **kwargs: Any
    ) -> TrainingRun:
        __tracebackhide__ = True
        return loop.assert_mixed_precision_training(make_setup, data, step, **vars(self) | kwargs)

    def assert_accumulation_equivalent(
        self, make_setup: MakeSetup, data: Any, make_step: Any = None, **kwargs: Any
    ) -> None:
        __tracebackhide__ = True
        accumulation.assert_accumulation_equivalent(
            make_setup, data, make_step, **vars(self) | kwargs
        )
