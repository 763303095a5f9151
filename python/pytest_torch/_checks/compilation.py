"""What ``torch.compile`` makes of a model: its output, graph breaks and recompilations."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import pytest
import torch

from pytest_torch._checks.hints import explained
from pytest_torch._checks.parity.stages import stage
from pytest_torch._core.arguments import at_least
from pytest_torch._core.messages import itemize
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import Model, reference_output, run_forward


def is_compile_supported() -> bool:
    """Whether dynamo works with this Python and torch, and is not switched off."""
    import torch._dynamo

    switched_off = torch._dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1"
    if torch.__version__ < "2.1":
        return not switched_off and sys.version_info < (3, 11)
    return not switched_off and torch._dynamo.eval_frame.is_dynamo_supported()


def assert_compile_parity(
    model: Model,
    inputs: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    runs: int = 2,
    **compile_kwargs: Any,
) -> None:
    """Assert that each of ``runs`` calls of ``torch.compile(model, **compile_kwargs)`` gives the
    eager output."""
    __tracebackhide__ = True
    at_least("runs", runs, 1)
    options = Options(rtol, atol, check="compile_parity")

    def check() -> None:
        __tracebackhide__ = True
        expected = reference_output(model, inputs)
        with fresh_dynamo():
            compiled = torch.compile(model, **compile_kwargs)
            for run in range(1, runs + 1):
                with stage("torch.compile"), skipping_without_compiler():
                    actual = run_forward(compiled, inputs)
                title = f"torch.compile output differs from eager (call {run} of {runs})"
                pipeline.require_close(actual, expected, options, title)

    explained(model, check)


def assert_no_graph_breaks(model: Model, inputs: Any, *, backend: Any = "eager") -> None:
    """Assert that the model compiles as one graph. A failure gives torch's reason and the line."""
    __tracebackhide__ = True
    run_forward(model, inputs)  # The model's own errors are no graph breaks.
    with fresh_dynamo():
        compiled = torch.compile(model, backend=backend, fullgraph=True)
        with stage("The model has a graph break: fullgraph=True"), skipping_without_compiler():
            run_forward(compiled, inputs)


def assert_no_recompiles(
    model: Model, inputs: Any, *more_inputs: Any, max_recompiles: int = 0
) -> int:
    """After one call, count the graphs that repeating it and ``more_inputs`` build.

    Returns the count, which must not exceed ``max_recompiles``.
    """
    __tracebackhide__ = True
    at_least("max_recompiles", max_recompiles, 0)
    graphs: list[Any] = []

    def counting(graph: torch.fx.GraphModule, _: Any) -> Any:
        graphs.append(graph)
        return graph.forward

    # Past its limit dynamo would run eagerly, and the count would stop.
    with fresh_dynamo(cache_size_limit=len(more_inputs) + 64):
        compiled = torch.compile(model, backend=counting)
        run_forward(compiled, inputs)
        first = len(graphs)
        for later in (inputs, *more_inputs):
            run_forward(compiled, later)
        failures = torch._dynamo.utils.guard_failures.values()
        reasons = [
            str(getattr(failure, "reason", failure)) for of_code in failures for failure in of_code
        ]
    if (count := len(graphs) - first) > max_recompiles:
        header = f"The model recompiled {count} time(s) (max_recompiles={max_recompiles})"
        raise AssertionError(itemize(header, list(dict.fromkeys(reasons))))
    return count


@contextlib.contextmanager
def skipping_without_compiler() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if "InvalidCxxCompiler" in f"{type(error).__name__} {error}":
            pytest.skip("Inductor needs a C++ compiler")
        raise


@contextlib.contextmanager
def fresh_dynamo(**settings: Any) -> Iterator[None]:
    """A full cache or suppressed errors would make dynamo run eagerly, and every check pass."""
    if not is_compile_supported():
        pytest.skip("torch.compile is not supported here, or is switched off")
    torch._dynamo.reset()
    with torch._dynamo.config.patch(suppress_errors=False, **settings):
        yield
