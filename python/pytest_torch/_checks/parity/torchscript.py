"""TorchScript against eager execution."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from pytest_torch._checks.parity.stages import FlatModel, flat_inputs, on_set, stage
from pytest_torch._core.arguments import one_of
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import Model, reference_output, run_forward
from pytest_torch._tensors.trees import pair_by_path, pair_up, tensors_by_path


def assert_torchscript_parity(
    model: Model,
    inputs: Any,
    *more_inputs: Any,
    mode: str = "trace",
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that the model, traced or with ``mode="script"`` scripted, gives the eager output.

    Inputs are positional. A trace follows one path, which only ``more_inputs`` can expose.
    """
    __tracebackhide__ = True
    one_of("mode", mode, ("trace", "script"))
    options, input_sets = Options(rtol, atol, check="torchscript_parity"), [inputs, *more_inputs]
    if any(isinstance(given, Mapping) for given in input_sets):
        raise ValueError("TorchScript takes positional inputs only; pass a tuple")
    references = [reference_output(model, given) for given in input_sets]
    flat = FlatModel(model, inputs)
    with stage(f"torch.jit.{mode}"), torch.no_grad():
        if mode == "script":
            converted = torch.jit.script(model)
        else:
            converted = torch.jit.trace(flat, tuple(flat_inputs(inputs)), check_trace=False)

    for number, (given, expected) in enumerate(zip(input_sets, references, strict=True)):
        where = on_set(number, input_sets)
        with stage(f"The TorchScript model{where}"):
            actual = run_forward(converted, given if mode == "script" else flat_inputs(given))
        if mode == "script":
            entries = pair_up(actual, expected)
        else:
            by_path = dict(zip(flat.paths, actual, strict=True))
            entries = pair_by_path(by_path, tensors_by_path(expected))
        title = f"TorchScript ({mode}) output differs from eager{where}"
        pipeline.Tally(options).add(entries).require(title)
