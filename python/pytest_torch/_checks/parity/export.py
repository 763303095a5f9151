"""``torch.export`` and AOTInductor against eager execution."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.utils import _pytree as pytree

from pytest_torch._checks.compilation import skipping_without_compiler
from pytest_torch._checks.parity.stages import on_set, stage, unaliased
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import (
    Model,
    batch_size,
    input_tensors,
    reference_output,
    run_forward,
    spread,
)
from pytest_torch._tensors.models import Function
from pytest_torch._tensors.nodes import SCALAR_TYPES
from pytest_torch._tensors.trees import pair_by_path, pair_up, tensors_by_path


def assert_export_parity(
    model: Model,
    inputs: Any,
    *more_inputs: Any,
    dynamic_batch: bool = False,
    dynamic_shapes: Any = None,
    strict: bool | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> torch.export.ExportedProgram:
    """Assert that one exported program gives the eager output on every input set, and return it.

    ``dynamic_batch`` frees dim 0 of the batched inputs. Where the output holds an object that
    torch cannot export, such as a transformers cache, the program returns its tensors by path.
    """
    __tracebackhide__ = True
    _need_torch("2.1", "torch.export")
    options = Options(rtol, atol, check="export_parity")
    export = _Export(model, [inputs, *more_inputs], dynamic_batch, dynamic_shapes)
    program = export.program(**({} if strict is None else {"strict": strict}))
    export.require_parity(program.module(), options, "The exported program")
    return program


def assert_aoti_parity(
    model: Model,
    inputs: Any,
    *more_inputs: Any,
    dynamic_batch: bool = False,
    dynamic_shapes: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    inductor_configs: dict[str, Any] | None = None,
) -> None:
    """`assert_export_parity` through an AOTInductor package, compiled, saved and loaded again."""
    __tracebackhide__ = True
    _need_torch("2.6", "AOTInductor packaging")
    from torch import _inductor

    options = Options(rtol, atol, check="aoti_parity")
    export = _Export(model, [inputs, *more_inputs], dynamic_batch, dynamic_shapes)
    program = export.program()
    with tempfile.TemporaryDirectory() as folder:
        with stage("AOTInductor"), skipping_without_compiler(), torch.no_grad():
            package = _inductor.aoti_compile_and_package(
                program,
                package_path=str(Path(folder, "model.pt2")),
                inductor_configs=dict(inductor_configs or {}),
            )
            loaded = _inductor.aoti_load_package(package)

        def guarded(*args: Any, **kwargs: Any) -> Any:
            # The compiled code reads inputs of another shape out of bounds. The program checks.
            program.module()(*unaliased(args), **unaliased(kwargs))
            return loaded(*args, **kwargs)

        export.require_parity(guarded if more_inputs else loaded, options, "AOTInductor")


class _Export:
    def __init__(
        self, model: Model, input_sets: Sequence[Any], dynamic_batch: bool, dynamic_shapes: Any
    ) -> None:
        if dynamic_batch and dynamic_shapes is not None:
            raise ValueError("give dynamic_batch or dynamic_shapes, not both")
        if dynamic_batch and (batch_size(input_sets[0]) or 0) < 2:
            raise ValueError("dynamic_batch needs a batch size of at least 2: torch fixes a 1")
        self.module = model if isinstance(model, torch.nn.Module) else Function(model)
        self.input_sets = input_sets
        self.dynamic_batch, self.dynamic_shapes = dynamic_batch, dynamic_shapes
        self.expected = [reference_output(model, inputs) for inputs in input_sets]
        known = (torch.Tensor, *SCALAR_TYPES)
        parts, _ = pytree.tree_flatten(self.expected[0])
        self.by_path = not all(isinstance(part, known) for part in parts)

    def program(self, **options: Any) -> torch.export.ExportedProgram:
        __tracebackhide__ = True
        args, kwargs = map(unaliased, spread(self.input_sets[0]))
        shapes = _free_batch((args, kwargs)) if self.dynamic_batch else self.dynamic_shapes
        if shapes is not None:
            options["dynamic_shapes"] = shapes
        with stage("torch.export"), torch.no_grad(), self._exportable_output():
            return torch.export.export(self.module, args, kwargs, **options)

    def require_parity(self, exported: Model, options: Options, name: str) -> None:
        __tracebackhide__ = True
        for number, (inputs, expected) in enumerate(
            zip(self.input_sets, self.expected, strict=True)
        ):
            where = on_set(number, self.input_sets)
            with stage(name + where):
                actual = run_forward(exported, inputs)
            if self.by_path:
                entries = pair_by_path(actual, tensors_by_path(expected))
            else:
                entries = pair_up(actual, expected)
            pipeline.Tally(options).add(entries).require(f"{name} differs from eager{where}")

    @contextlib.contextmanager
    def _exportable_output(self) -> Iterator[None]:
        """A hook, where a wrapper would change the signature and the names in the program."""
        with contextlib.ExitStack() as stack:
            if self.by_path:
                hook = self.module.register_forward_hook(lambda _, __, out: tensors_by_path(out))
                stack.callback(hook.remove)
            yield


def _free_batch(inputs: Any) -> Any:
    _need_torch("2.4", "dynamic_batch")
    # A named dim fails on any guard, even one that only bounds it. DYNAMIC fails if it is fixed.
    dim = getattr(torch.export.Dim, "DYNAMIC", None) or torch.export.Dim("batch")
    shapes, size = torch.export.ShapesCollection(), batch_size(inputs)
    for _, tensor in input_tensors(inputs):
        if tensor.shape[:1] == (size,):
            shapes[tensor] = {0: dim}
    return shapes


def _need_torch(version: str, feature: str) -> None:
    if torch.__version__ < version:
        pytest.skip(f"{feature} needs torch {version} or later")
