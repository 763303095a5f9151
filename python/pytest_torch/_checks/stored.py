"""Two checkpoints, traces or goldens against each other."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from pytest_torch._core import messages
from pytest_torch._core.options import Options
from pytest_torch._core.records import OutputsDiff, TensorDiff
from pytest_torch._storage import goldens, traces
from pytest_torch._storage.checkpoints import read_checkpoint, weights_in
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.trees import Entry, pair_by_path, pair_up

Source = str | os.PathLike[str] | Mapping[str, Any] | torch.nn.Module
KeyMap = Mapping[str, str | None] | Callable[[str], str | None]


def assert_checkpoints_close(
    actual: Source,
    expected: Source,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    key_map: KeyMap | None = None,
    check_dtype: bool = True,
) -> None:
    """Assert that two checkpoints hold the same weights. Files are mapped, not loaded.

    Each is a torch or safetensors file, an index or folder of shards, a mapping or a module.
    ``key_map`` gives, for a key of ``actual``, its name in ``expected``, or None to leave it out.
    """
    __tracebackhide__ = True
    options = Options(rtol, atol, check_dtype, check_device=False)
    diff = diff_stored(_renamed(read_stored(actual)[1], key_map), read_stored(expected)[1], options)
    if not diff.ok:
        raise AssertionError(messages.describe_outputs(diff, "Checkpoints differ"))


def read_stored(source: Source) -> tuple[str, Mapping[str, Any]]:
    """Its kind, and its contents by name."""
    if not isinstance(source, str | os.PathLike):
        return "checkpoint", weights_in(source)
    path = Path(source).expanduser()
    if traces.is_trace(path):
        slots = ((call, *held) for call in traces.read(path).calls for held in call.tensors.items())
        named = (
            (traces.label(c, slot, at), t) for c, slot, held in slots for at, t in held.items()
        )
        return "trace", dict(named)
    stored = read_checkpoint(path)
    if isinstance(stored, dict) and {"leaves", "torch_version"} <= stored.keys():
        return "golden", goldens.read(path).leaves
    try:
        return "checkpoint", weights_in(stored)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def diff_stored(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    options: Options,
    detailed: float = messages.MAX_ITEMS,
    progress: Callable[[list[Entry]], Iterable[Entry]] = iter,
) -> OutputsDiff:
    if not actual and not expected:
        raise ValueError("neither holds a tensor, so nothing would be compared")
    entries = pair_by_path(_with_ties(actual, expected), _with_ties(expected, actual))
    diffs: list[TensorDiff] = []
    for entry in progress(entries):
        parts = [entry] if entry.problem else pair_up(entry.actual, entry.expected, str(entry.path))
        diffs += pipeline.compare(parts, options, detailed=detailed - len(diffs))
    return OutputsDiff(len(entries), tuple(diffs))


def _renamed(weights: Mapping[str, Any], key_map: KeyMap | None) -> Mapping[str, Any]:
    if key_map is None:
        return weights
    if isinstance(key_map, Mapping) and (unknown := key_map.keys() - weights.keys()):
        raise ValueError(f"key_map names {min(unknown)!r}, which is not a key of actual")
    names = {k: key_map.get(k, k) if isinstance(key_map, Mapping) else key_map(k) for k in weights}
    kept = [(new, weights[old]) for old, new in names.items() if new is not None]
    if len(dict(kept)) < len(kept):
        raise ValueError("key_map gives two keys the same name")
    return dict(kept)


def _with_ties(weights: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Safetensors holds once what the other file has as one tensor under several names."""

    def place(name: str) -> Any:
        tensor = other[name]
        plain = (
            type(tensor) is torch.Tensor and tensor.layout is torch.strided and tensor.data_ptr()
        )
        return (tensor.data_ptr(), tensor.shape, tensor.stride()) if plain else name

    held = {place(name): weights[name] for name in other if name in weights}
    tied = {
        name: held[place(name)] for name in other if name not in weights and place(name) in held
    }
    return {**weights, **tied}
