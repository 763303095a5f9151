"""Mixed precision against full precision."""

from __future__ import annotations

import warnings
from typing import Any

import pytest
import torch

from pytest_torch._checks.parity.stages import stage
from pytest_torch._core.arguments import one_of
from pytest_torch._core.options import Options
from pytest_torch._kernels.chunks import CPU
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.devices import as_dtype
from pytest_torch._tensors.inputs import Model, input_tensors, reference_output, run_forward
from pytest_torch._tensors.models import model_device


def assert_autocast_parity(
    model: Model,
    inputs: Any,
    *,
    dtype: torch.dtype | str = torch.bfloat16,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that the output under ``torch.autocast`` is close to that without. The weights stay
    as they are."""
    __tracebackhide__ = True
    one_of("autocast dtype", dtype := as_dtype(dtype), (torch.bfloat16, torch.float16))
    options = Options(rtol, atol, check_dtype=False, check="autocast_parity")
    device = model_device(model) or next((t.device for _, t in input_tensors(inputs)), CPU)
    try:
        with warnings.catch_warnings():
            # With a dtype that it cannot use, torch warns and runs in full precision.
            warnings.filterwarnings("error", "(?s).*Disabling")
            mixed, full = (torch.autocast(device.type, dtype, enabled=on) for on in (True, False))
    except (RuntimeError, UserWarning) as error:
        pytest.skip(f"no autocast to {dtype} on {device.type}: {error}")
    with full:
        expected = reference_output(model, inputs)
    with stage(f"Under autocast to {dtype}, the model"), mixed:
        actual = run_forward(model, inputs)
    pipeline.require_close(actual, expected, options, f"Output differs under autocast to {dtype}")
