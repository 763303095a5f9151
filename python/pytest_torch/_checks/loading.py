"""Whether a checkpoint fits a model."""

from __future__ import annotations

import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pytest_torch._checks.parity.stages import stage
from pytest_torch._checks.roundtrip import build
from pytest_torch._core.messages import itemize, listed
from pytest_torch._core.options import Options
from pytest_torch._storage.checkpoints import read_checkpoint, weights_in
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.finite import nonfinite_problems
from pytest_torch._tensors.models import tied_groups
from pytest_torch._tensors.trees import Entry

_SAME_VALUES = Options(rtol=0, atol=0, check_dtype=False, check_device=False)
_NO_NAN = Options(equal_nan=False)


def assert_checkpoint_loads(
    make_model: Callable[[], nn.Module],
    checkpoint: str | os.PathLike[str] | Mapping[str, Any],
    *,
    key: str | None = None,
    strip_prefix: str | None = None,
    strict: bool = True,
    weights_only: bool = True,
) -> nn.Module:
    """Assert that the checkpoint loads into a new model with finite weights, and return the model.

    ``checkpoint`` is a mapping, a torch or safetensors file, an index of shards, or a folder with
    one of those. The weights are under ``key``, at the top, or under a usual name such as
    ``state_dict``. Tied weights may be stored once. Without ``strict``, missing and unexpected keys
    pass as long as some key matches.
    """
    __tracebackhide__ = True
    if isinstance(checkpoint, (str, os.PathLike)):
        checkpoint = read_checkpoint(Path(checkpoint).expanduser(), weights_only)
    weights, model = _stripped(weights_in(checkpoint, key), strip_prefix or ""), build(make_model)
    ties = tied_groups(model)
    misfits, missing, unexpected = _load(model, weights)
    missing = [name for name in missing if name not in misfits]
    given = weights.keys() - set(unexpected)
    shared = {name for group in ties if not given.isdisjoint(group) for name in group}

    problems = list(misfits.values())
    if not given:
        problems.append(f"none of its {len(weights)} keys matches the model, so nothing was loaded")
    if strict and (absent := [name for name in missing if name not in shared]):
        problems.append(f"{len(absent)} missing in checkpoint: {listed(absent, 10)}")
    if strict and unexpected:
        problems.append(f"{len(unexpected)} unexpected in checkpoint: {listed(unexpected, 10)}")
    problems += _untied(weights, ties) + _nonfinite(model, {*missing, *misfits} - shared)
    if problems:
        message = itemize(f"Checkpoint does not load: {len(problems)} problem(s)", problems)
        raise AssertionError(message + _prefix_hint(missing, unexpected, strip_prefix or ""))
    return model


def _stripped(weights: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    stripped: Any = OrderedDict((str(k).removeprefix(prefix), v) for k, v in weights.items())
    if len(stripped) < len(weights):
        raise ValueError(f"strip_prefix={prefix!r} gives two keys the same name")
    # Modules read their format versions from here.
    if metadata := getattr(weights, "_metadata", None):
        stripped._metadata = {f"{k}.".removeprefix(prefix)[:-1]: v for k, v in metadata.items()}
    return stripped  # type: ignore[no-any-return]


def _load(model: nn.Module, weights: dict[str, Any]) -> tuple[dict[str, str], list[str], list[str]]:
    """Shape mismatches by key, missing keys and unexpected keys. The model's hooks may rename or
    resize, so shapes are judged only once it has refused."""
    __tracebackhide__ = True
    misfits = {}
    with stage("load_state_dict"):
        try:
            result = model.load_state_dict(weights, strict=False)
        except RuntimeError:
            for name, own in model.state_dict().items():
                stored = weights.get(name)
                if torch.is_tensor(own) and torch.is_tensor(stored) and stored.shape != own.shape:
                    shapes = f"{tuple(stored.shape)} in checkpoint, {tuple(own.shape)} in model"
                    misfits[name] = f"shape mismatch: {name} is {shapes}"
            if not misfits:
                raise
            fitting = {name: value for name, value in weights.items() if name not in misfits}
            result = model.load_state_dict(fitting, strict=False)
    if result is None:  # An override that does not pass torch's result on.
        names = model.state_dict().keys()
        return misfits, sorted(names - weights.keys()), sorted(weights.keys() - names)
    return misfits, list(result.missing_keys), list(result.unexpected_keys)


def _untied(weights: Mapping[str, Any], ties: list[list[str]]) -> list[str]:
    """Of two values for one tensor, loading silently keeps the last."""
    stored = [[name for name in group if name in weights] for group in ties]
    entries = [
        Entry(f"{names[0]} and {name}", weights[name], weights[names[0]])
        for names in stored
        for name in names[1:]
    ]
    diffs = pipeline.compare(entries, _SAME_VALUES, detailed=0)
    return [f"{diff.path} are tied in the model, but differ in the checkpoint" for diff in diffs]


def _nonfinite(model: nn.Module, not_loaded: set[str]) -> list[str]:
    """After loading, so that an overflow in a cast shows. A buffer may hold Inf, as masks do."""

    def loaded(named: Any) -> list[tuple[str, torch.Tensor]]:
        return [(name, t) for name, t in named if name not in not_loaded and not t.is_meta]

    saved = model.state_dict().keys()
    buffers = [Entry(name, t, t) for name, t in loaded(model.named_buffers()) if name in saved]
    return nonfinite_problems(loaded(model.named_parameters())) + [
        f"{diff.path} has {diff.mismatched} NaN values"
        for diff in pipeline.compare(buffers, _NO_NAN, detailed=0)
    ]


def _prefix_hint(missing: list[str], unexpected: list[str], stripped: str) -> str:
    wanted = set(missing)
    prefixes = Counter(
        name[: at + 1]
        for name in unexpected
        for at, letter in enumerate(name)
        if letter == "." and name[at + 1 :] in wanted
    )
    for prefix, count in prefixes.most_common(1):
        if 2 * count > len(wanted):
            return f"\nhint: strip_prefix={stripped + prefix!r} matches {count} of the missing keys"
    return ""
