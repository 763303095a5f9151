"""What must be found out about a model that nobody has described."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from pytest_torch._checks.invariance.leaks import other_values
from pytest_torch._core.options import EXACT
from pytest_torch._core.paths import Path, format_path
from pytest_torch._integrations.hf_inputs import is_transformers_model, setting
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import (
    cast_floats,
    input_tensors,
    map_arrays,
    reference_output,
    run_forward,
)
from pytest_torch._tensors.models import copy_model
from pytest_torch._tensors.nodes import is_cache
from pytest_torch._tensors.trees import pair_up, tensors_by_path

_DATA = r"input_ids|pixel_values|input_values|input_features"
_BOOKKEEPING = r"mask|position|type_ids"

Check = Callable[[nn.Module, Any], object]


def passes_in_float64(check: Check, model: nn.Module, inputs: Any) -> bool:
    """Whether a failure was only rounding.

    One tolerance serves every model here, and trained activations can be large enough for
    float32's rounding to exceed it. A real fault does not shrink with the precision.
    """
    try:
        check(copy_model(model, torch.float64), cast_floats(inputs, torch.float64))
    except Exception:
        return False
    return True


def ignored_inputs(model: nn.Module, inputs: Any) -> list[str]:
    """The inputs that the output does not depend on at all.

    Each of a transformers model's data inputs must matter. Of another model's, one must.
    """
    paths = [path for path, _ in input_tensors(inputs)]
    data = [path for path in paths if not re.search(_BOOKKEEPING, format_path(path))] or paths
    main = [[path] for path in data if re.search(_DATA, format_path(path))]
    groups = main if main and is_transformers_model(model) else [data] * bool(data)
    ignored = [group for group in groups if not _matters(model, inputs, group)]
    if ignored:
        with contextlib.suppress(ValueError, RuntimeError, TypeError):
            awake, wide = _awakened(model), cast_floats(inputs, torch.float64)
            ignored = [group for group in ignored if not _matters(awake, wide, group)]
    return [format_path(path) for group in ignored for path in group]


def is_causal(model: nn.Module, inputs: Any) -> bool:
    """Whether the model claims to be. Keeping a cache of earlier positions is such a claim."""
    named = re.search(r"Causal|GPT|LMHead", type(model).__name__) is not None
    if not is_transformers_model(model):
        flags = (getattr(model, name, None) for name in ("is_causal", "causal"))
        return next((flag for flag in flags if isinstance(flag, bool)), named)
    if (
        not isinstance(inputs, Mapping)
        or "use_cache" not in inspect.signature(model.forward).parameters
    ):
        return False
    declared = setting(model.config, "is_causal") is False
    if not named and (
        declared or setting(model.config, "use_bidirectional_attention") in (True, "all")
    ):
        return False
    output = run_forward(model, {**inputs, "use_cache": True})
    return isinstance(output, Mapping) and any(map(is_cache, output.values()))


def _matters(model: nn.Module, inputs: Any, paths: list[Path]) -> bool:
    """Samples first swap their values, which keeps them valid, and then get new ones."""
    generator, expected = torch.Generator().manual_seed(0), reference_output(model, inputs)
    if not all(tensor.numel() for tensor in tensors_by_path(expected).values()):
        return True  # A detector that finds nothing has not been given the chance.
    changes = (lambda t: t.roll(1, 0), lambda t: other_values(t, None, generator))
    for change in changes:
        with contextlib.suppress(RuntimeError, ValueError, IndexError):
            changed = map_arrays(inputs, lambda path, t, f=change: f(t) if path in paths else t)  # type: ignore[misc]
            entries = pair_up(run_forward(model, changed), expected, caches=False)
            if pipeline.compare(entries, EXACT, detailed=0):
                return True
    return False


def _awakened(model: nn.Module) -> nn.Module:
    """A copy without the zeros that heads and gates start as, wide enough for a faint signal."""
    copied, generator = copy_model(model, torch.float64), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in copied.named_parameters():
            if weight.is_floating_point() and not name.endswith("bias") and not weight.any():
                weight.copy_(0.02 * torch.randn(weight.shape, generator=generator))
    return copied
