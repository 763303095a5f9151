"""The inference contract: what every model that is served should satisfy."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from pytest_torch._checks import state
from pytest_torch._checks.batch_invariance import check_batch_invariance
from pytest_torch._checks.finite import assert_finite
from pytest_torch._checks.hints import training_hint
from pytest_torch._core import settings
from pytest_torch._core.arguments import chosen, several
from pytest_torch._core.errors import NotApplicable
from pytest_torch._core.messages import indented, listed, raised
from pytest_torch._core.options import EXACT, Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.devices import as_dtype, available_devices, can_run, is_available
from pytest_torch._tensors.inputs import (
    Model,
    cast_floats,
    input_tensors,
    reference_output,
    run_forward,
    to_device,
)
from pytest_torch._tensors.models import copy_model, model_device, training_modules
from pytest_torch._tensors.modes import matmul_precision
from pytest_torch._tensors.rng import rng_state, seeded
from pytest_torch._tensors.trees import ROOT, pair_up

CHECKS = (
    "eval_mode",
    "finite_outputs",
    "deterministic",
    "batch_invariance",
    "device_parity",
    "dtype_parity",
    "no_state_mutation",
)


@dataclass
class CheckResult:
    """The outcome of one check. For a skip, ``message`` is the reason."""

    name: str
    status: Literal["pass", "fail", "skip"]
    message: str = ""
    hint: str = ""


@dataclass
class ContractReport:
    """The results of `check_inference_contract`, in the order that the checks ran."""

    results: list[CheckResult] = field(default_factory=list)

    @property
    def failures(self) -> list[CheckResult]:
        return [result for result in self.results if result.status == "fail"]

    @property
    def ok(self) -> bool:
        return not self.failures

    def format(self) -> str:
        count = [result.status for result in self.results].count
        totals = f"{count('pass')} passed, {count('fail')} failed, {count('skip')} skipped"
        lines = [f"Inference contract: {totals}"]
        for result in self.results:
            text = f"[{result.status.upper()}] {result.name}"
            if result.status == "skip" and result.message:
                text += f" ({result.message})"
            elif result.status == "fail":
                details = (result.message, result.hint and f"hint: {result.hint}")
                text = "\n".join([text, *(indented(part) for part in details if part)])
            lines.append(indented(text))
        return "\n".join(lines)

    __str__ = format

    def raise_if_failed(self) -> None:
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(self.format())


def check_inference_contract(
    model: Model,
    inputs: Any,
    *,
    checks: Iterable[str] | None = None,
    skip: Iterable[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    devices: Iterable[torch.device | str] | None = None,
    device_rtol: float | None = None,
    device_atol: float | None = None,
    dtypes: Iterable[torch.dtype | str] = (),
    dtype_rtol: float | None = None,
    dtype_atol: float | None = None,
    raise_on_failure: bool = True,
) -> ContractReport:
    """Run the seven checks, or those of ``checks`` that are not in ``skip``, and report them all.

    ``rtol`` and ``atol`` are for batch invariance. Copies of the model are tried on ``devices``
    (by default the other available ones) and in ``dtypes``. The inputs move to the model's device.
    """
    __tracebackhide__ = True
    skipped = chosen("check", skip, CHECKS)
    names = chosen("check", CHECKS if checks is None else checks, CHECKS)
    if not (names := [name for name in names if name not in skipped]):
        raise ValueError("no check is selected, so nothing would be checked")
    contract = _Contract(
        model,
        to_device(inputs, model_device(model)),
        Options(rtol, atol),
        None if devices is None else [torch.device(device) for device in several(devices)],
        Options(device_rtol, device_atol, check_device=False, check="device_parity"),
        [as_dtype(dtype) for dtype in several(dtypes)],
        Options(dtype_rtol, dtype_atol, check_dtype=False, check="dtype_parity"),
    )
    if "no_state_mutation" in names and isinstance(model, torch.nn.Module):
        contract.state_before = state.saved_state(model)
    report = ContractReport([contract.run(name) for name in names])
    if raise_on_failure:
        report.raise_if_failed()
    return report


@dataclass
class _Contract:
    """Each check is the method of its name."""

    model: Model
    inputs: Any
    batch_options: Options
    devices: list[torch.device] | None
    device_options: Options
    dtypes: list[torch.dtype]
    dtype_options: Options
    state_before: dict[str, torch.Tensor] = field(default_factory=dict)

    @functools.cached_property
    def output(self) -> Any:
        return reference_output(self.model, self.inputs)

    def run(self, name: str) -> CheckResult:
        try:
            getattr(self, name)()
        except NotApplicable as reason:
            return CheckResult(name, "skip", str(reason))
        except AssertionError as error:
            return CheckResult(name, "fail", str(error), self._hint(name))
        return CheckResult(name, "pass")

    def eval_mode(self) -> None:
        if training := training_modules(self._module()):
            raise AssertionError(f"{len(training)} module(s) in training mode: {listed(training)}")

    def finite_outputs(self) -> None:
        assert_finite(self.output, ROOT)

    def deterministic(self) -> None:
        first = self.output
        again = run_forward(self.model, self.inputs)
        pipeline.require_close(again, first, EXACT, "A second run gives another output")

    def batch_invariance(self) -> None:
        check_batch_invariance(self.model, self.inputs, self.batch_options)

    def device_parity(self) -> None:
        self._module()
        devices = self._other_devices() if self.devices is None else self.devices
        if not (usable := [device for device in devices if is_available(str(device))]):
            raise NotApplicable("no other device is available")
        with matmul_precision("highest"):  # TF32 is a GPU's default, and no fault of the model.
            self._copies_agree(usable, to_device, self.device_options)

    def dtype_parity(self) -> None:
        self._module()
        if not (usable := [dtype for dtype in self.dtypes if can_run(str(self._home()), dtype)]):
            raise NotApplicable(
                "the device runs none of them" if self.dtypes else "no dtypes given"
            )
        self._copies_agree(usable, cast_floats, self.dtype_options)

    def no_state_mutation(self) -> None:
        problems = [state.input_changes(self.model, self.inputs)]
        if isinstance(self.model, torch.nn.Module):
            problems.insert(0, state.state_changes(self.model, self.state_before))
        if any(problems):
            raise AssertionError("\n".join(filter(None, problems)))
        self._module()

    def _module(self) -> torch.nn.Module:
        if not isinstance(self.model, torch.nn.Module):
            raise NotApplicable("the model is not an nn.Module")
        return self.model

    def _home(self) -> torch.device:
        of_inputs = (tensor.device for _, tensor in input_tensors(self.inputs))
        return model_device(self.model) or next(of_inputs, torch.device("cpu"))

    def _other_devices(self) -> list[torch.device]:
        home = self._home()
        default = available_devices() if home.type == "cpu" else ["cpu"]
        devices = map(torch.device, settings.requested_devices.value or default)
        return [d for d in devices if (d.type, d.index or 0) != (home.type, home.index or 0)]

    def _copies_agree(self, targets: list[Any], move: Callable[..., Any], options: Options) -> None:
        expected, problems = reference_output(self.model, self.inputs), []
        for target in targets:
            copied = copy_model(self._module(), target)
            try:
                actual = run_forward(copied, move(self.inputs, target))
            except Exception as error:
                problems.append(f"A copy moved to {target} raises {raised(error)}")
                continue
            tally = pipeline.Tally(options).add(pair_up(actual, expected))
            if message := tally.message(f"A copy moved to {target} differs"):
                problems.append(message)
        if problems:
            raise AssertionError("\n".join(problems))

    def _hint(self, name: str) -> str:
        if name == "eval_mode":
            return "call model.eval() before inference"

        def afresh() -> None:
            stateful = name == "no_state_mutation"
            before = state.saved_state(self._module()) if stateful else {}
            getattr(dataclasses.replace(self, state_before=before), name)()

        hint = training_hint(self.model, afresh)
        return hint or (self._randomness_hint() if name == "deterministic" else "")

    def _randomness_hint(self) -> str:
        runs = []
        for _ in range(2):
            with seeded(0):
                start = rng_state()
                runs.append(reference_output(self.model, self.inputs))
                draws = pipeline.compare(pair_up(rng_state(), start), EXACT, detailed=0)
        if draws and not pipeline.compare(pair_up(*runs), EXACT, detailed=0):
            return "the model draws random numbers: two runs from one seed agree"
        return ""
