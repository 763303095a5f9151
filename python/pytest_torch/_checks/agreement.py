"""How closely a candidate follows a reference, where elementwise closeness is too much to ask."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from pytest_torch._core.messages import itemize
from pytest_torch._core.options import Options
from pytest_torch._core.paths import format_path
from pytest_torch._core.tolerances import non_negative
from pytest_torch._kernels import dispatch
from pytest_torch._tensors import pipeline, values
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.inputs import Model, require_content, run_forward, snapshot
from pytest_torch._tensors.selection import Selector, select_from
from pytest_torch._tensors.trees import ROOT, leaves


@dataclass
class AgreementMetrics:
    """Statistics of one pair of tensors. A NaN on either side makes all but top-1 NaN.

    ``cosine_similarity`` and ``top1_agreement`` are means over the vectors along the last dim.
    Two zero vectors have cosine 1, and vectors of width 1 have no top-1. ``relative_l2_error`` is
    the norm of the difference over the norm of the reference.
    """

    max_abs_error: float
    mean_abs_error: float
    cosine_similarity: float
    top1_agreement: float | None
    relative_l2_error: float = 0.0

    def format(self) -> str:
        top1 = "n/a" if self.top1_agreement is None else f"{self.top1_agreement:.2%}"
        return (
            f"max abs error {self.max_abs_error:.3e}, mean abs error {self.mean_abs_error:.3e}, "
            f"relative L2 error {self.relative_l2_error:.3e}, "
            f"cosine similarity {self.cosine_similarity:.6f}, top-1 agreement {top1}"
        )

    __str__ = format


def compare_outputs(reference: Any, candidate: Any, *, select: Selector = None) -> AgreementMetrics:
    """Measure the agreement of one tensor of two outputs, which may differ in dtype and device.

    ``select`` is a callable or a path such as ``"output['logits']"``. By default the first float
    tensor of the reference is taken.

    Raises:
        AssertionError: The shapes differ.
    """
    __tracebackhide__ = True
    path, expected = _choose(reference, select, preferred=None)
    _, actual = _choose(candidate, select, preferred=path)
    if problem := values.shape_problem(actual, expected):
        raise AssertionError(f"The candidate differs from the reference at {path}: {problem}")
    actual, expected = (torch.atleast_1d(values.dense_rows(t)) for t in (actual, expected))
    elements, width = expected.numel(), expected.shape[-1]
    if not elements:
        raise ValueError(f"{path} is empty, so there is no agreement to measure")

    sums, rows = dispatch.agreement(actual, expected), elements // width
    top1 = sums.top1_matches / rows if width > 1 else None
    if math.isnan(sums.error_sum):
        return AgreementMetrics(math.nan, math.nan, math.nan, top1, math.nan)
    relative = sums.error_norm / sums.expected_norm if sums.expected_norm else math.inf
    return AgreementMetrics(
        sums.max_error,
        sums.error_sum / elements,
        sums.cosine_sum / rows,
        top1,
        relative if sums.max_error else 0.0,
    )


def assert_models_agree(
    reference: Model,
    candidate: Model,
    inputs: Any,
    *,
    min_top1: float | None = None,
    min_cosine: float | None = None,
    max_abs: float | None = None,
    select: Selector = None,
    inputs_candidate: Any = None,
) -> AgreementMetrics:
    """Run both models and hold `compare_outputs` to the limits given, of which one is required.

    A NaN in either output fails whatever the limits.
    """
    __tracebackhide__ = True
    _check_limits(min_top1, min_cosine, max_abs)
    expected = snapshot(select_from(run_forward(reference, inputs), select))
    actual = run_forward(candidate, inputs if inputs_candidate is None else inputs_candidate)
    metrics = compare_outputs(expected, select_from(actual, select), select=select and _itself)

    problems = ["an output holds NaN"] if math.isnan(metrics.max_abs_error) else []
    if min_top1 is not None:
        if metrics.top1_agreement is None:
            raise ValueError("min_top1 needs an output whose last dim is wider than 1")
        if metrics.top1_agreement < min_top1:
            problems.append(f"top-1 agreement {metrics.top1_agreement:.6g} < min_top1={min_top1:g}")
    if min_cosine is not None and not metrics.cosine_similarity >= min_cosine:
        cosine = metrics.cosine_similarity
        problems.append(f"cosine similarity {cosine:.9g} < min_cosine={min_cosine:.9g}")
    if max_abs is not None and metrics.max_abs_error > max_abs:
        problems.append(f"max abs error {metrics.max_abs_error:.3e} > max_abs={max_abs:g}")
    if problems:
        raise AssertionError(itemize(f"Models disagree: {metrics}", problems))
    return metrics


def assert_matches_reference(
    model: Model,
    reference: Any,
    inputs: Any,
    *,
    select: Selector = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that the model's output is close to the reference's, on whatever device each is.

    ``reference`` is a callable, which gets its own copy of the inputs, or a ready output.
    ``select`` applies to the outputs that are computed here, and not to a ready one.
    """
    __tracebackhide__ = True
    options = Options(rtol, atol, check_device=False)
    if callable(reference):
        reference = select_from(run_forward(reference, inputs), select)
    expected = require_content(snapshot(reference))
    actual = select_from(run_forward(model, inputs), select)
    pipeline.require_close(actual, expected, options, "Output differs from the reference")


def _itself(output: Any) -> Any:
    return output


def _choose(output: Any, select: Selector, preferred: str | None) -> tuple[str, torch.Tensor]:
    """The selected tensor, or else the float tensor at ``preferred``, or else the first."""
    chosen = select_from(output, select)
    if select is not None and isinstance(chosen, ARRAYS):
        path = select if isinstance(select, str) else ROOT
        return path, values.readable(values.as_tensor(chosen), path)
    tensors = [
        (p, values.as_tensor(leaf)) for p, leaf in leaves(chosen) if isinstance(leaf, ARRAYS)
    ]
    floats = {
        format_path(path): tensor
        for path, tensor in tensors
        if tensor.is_floating_point() or tensor.is_complex() or tensor.is_quantized
    }
    if not floats:
        raise ValueError(
            f"found no float tensor in the {type(chosen).__name__}; choose a tensor with select="
        )
    path = preferred if preferred in floats else next(iter(floats))
    return path, values.readable(floats[path], path)


def _check_limits(min_top1: float | None, min_cosine: float | None, max_abs: float | None) -> None:
    if min_top1 is None and min_cosine is None and max_abs is None:
        raise ValueError("give at least one of min_top1, min_cosine and max_abs")
    if min_top1 is not None and not 0 <= min_top1 <= 1:
        raise ValueError(f"min_top1 must be from 0 to 1, got {min_top1!r}")
    if min_cosine is not None and not -1 <= min_cosine <= 1:
        raise ValueError(f"min_cosine must be from -1 to 1, got {min_cosine!r}")
    if max_abs is not None:
        non_negative("max_abs", max_abs)
