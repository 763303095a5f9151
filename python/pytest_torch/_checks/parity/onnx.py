"""ONNX Runtime against eager execution on the CPU."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest
import torch

from pytest_torch._checks.parity import dynamic_axes
from pytest_torch._checks.parity.stages import FlatModel, flat_inputs, on_set, stage, unaliased
from pytest_torch._core import extras
from pytest_torch._core.arguments import one_of, several
from pytest_torch._core.options import Options
from pytest_torch._kernels.chunks import CPU
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import Model, input_tensors, reference_output, spread, to_device
from pytest_torch._tensors.models import copy_model, model_device, modes_kept
from pytest_torch._tensors.trees import pair_by_path, tensors_by_path

_PURPOSE = "assert_onnx_parity"


def assert_onnx_parity(
    model: Model,
    inputs: Any,
    *more_inputs: Any,
    rtol: float | None = None,
    atol: float | None = None,
    export_kwargs: Mapping[str, Any] | None = None,
    providers: Iterable[Any] = ("CPUExecutionProvider",),
) -> None:
    """Assert that one ONNX export gives the eager output on every input set.

    ``export_kwargs`` go to ``torch.onnx.export``. Each axis that they declare dynamic is also
    tried at a second size. The graph's inputs are the tensors, in the order of the signature.
    """
    __tracebackhide__ = True
    options, providers = Options(rtol, atol, check="onnx_parity"), several(providers)
    runtime = _runtime_with(providers)
    if isinstance(model, torch.nn.Module) and model_device(model) not in (None, CPU):
        model = copy_model(model, CPU)
    input_sets = [_ordered(model, to_device(given, CPU)) for given in (inputs, *more_inputs)]
    cases = [
        (on_set(number, input_sets), given, reference_output(model, given))
        for number, given in enumerate(input_sets)
    ]
    settings, axes = _export_settings(model, input_sets[0], dict(export_kwargs or {}))
    flat = FlatModel(model, input_sets[0])
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.onnx"))
        with stage("torch.onnx.export"), torch.no_grad(), modes_kept(flat):
            torch.onnx.export(flat, tuple(flat_inputs(input_sets[0])), path, **settings)
        with stage("ONNX Runtime, loading the export,"):
            session = runtime.InferenceSession(path, providers=providers)

    names = settings["input_names"]
    shapes = {given.name: given.shape for given in session.get_inputs()}
    axes = [axis for axis in axes if _stays_dynamic(axis, shapes.get(names[axis.input]))]
    cases += dynamic_axes.resized_inputs(model, input_sets, axes)
    paths = list(tensors_by_path(cases[0][2]))
    for where, given, expected in cases:
        tensors = dict(zip(names, flat_inputs(given), strict=False))
        with stage(f"ONNX Runtime{where}"):
            results = session.run(None, {name: tensors[name].detach().numpy() for name in shapes})
        actual = {path: torch.as_tensor(r) for path, r in zip(paths, results, strict=False)}
        tally = pipeline.Tally(options).add(pair_by_path(actual, tensors_by_path(expected)))
        tally.require(f"ONNX Runtime output differs from eager{where}")


def _runtime_with(providers: Sequence[Any]) -> Any:
    """ONNX Runtime would only warn of an absent provider, and take the CPU."""
    extras.require("onnx", _PURPOSE)
    runtime = extras.require("onnxruntime", _PURPOSE)
    for provider in providers:
        name = provider if isinstance(provider, str) else provider[0]
        one_of("provider", name, runtime.get_all_providers())
        if name not in runtime.get_available_providers():
            pytest.skip(f"ONNX Runtime has no {name} here")
    return runtime


def _ordered(model: Model, inputs: Any) -> Any:
    args, kwargs = spread(inputs)
    if kwargs:
        return unaliased(dynamic_axes.named_arguments(model, kwargs))
    return unaliased(args)


def _export_settings(
    model: Model, inputs: Any, settings: dict[str, Any]
) -> tuple[dict[str, Any], list[dynamic_axes.Axis]]:
    """Every input gets a name, since an exporter may drop the unused ones."""
    arguments = dynamic_axes.named_arguments(model, inputs)
    own_names = [
        name if torch.is_tensor(value) else f"{name}_{number}"
        for name, value in arguments.items()
        for number, _ in enumerate(input_tensors([value]))
    ]
    given = list(settings.get("input_names") or ())
    names = settings["input_names"] = given + own_names[len(given) :]
    if settings.get("dynamic_shapes") is not None:
        axes = dynamic_axes.from_dynamic_shapes(settings["dynamic_shapes"], arguments)
    else:
        declared, outputs = settings.get("dynamic_axes") or {}, settings.get("output_names") or ()
        axes = dynamic_axes.from_dynamic_axes(declared, names, outputs)

    default = inspect.signature(torch.onnx.export).parameters.get("dynamo")
    if settings.get("dynamo", default and default.default):
        extras.require("onnxscript", _PURPOSE)
        settings.setdefault("verbose", False)
        settings.pop("dynamic_axes", None)
        specs = [{a.dim: a.declared for a in axes if a.input == n} for n in range(len(own_names))]
        settings["dynamic_shapes"] = (tuple(specs),) if axes else None
    return settings, axes


def _stays_dynamic(axis: dynamic_axes.Axis, shape: Sequence[Any] | None) -> bool:
    """``Dim.AUTO`` leaves the exporter free to fix the size."""
    return "AUTO" not in repr(axis.declared) or not shape or not isinstance(shape[axis.dim], int)
