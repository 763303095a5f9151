"""Metrics over a data set, with what is needed to tell whether two evaluations are comparable."""

from __future__ import annotations

import collections
import contextlib
import datetime
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from tqdm import tqdm

from pytest_torch._core import settings
from pytest_torch._core.arguments import at_least
from pytest_torch._tensors import fingerprints, values
from pytest_torch._tensors.inputs import Model, batch_size, run_forward, to_device
from pytest_torch._tensors.models import evaluating, model_device
from pytest_torch._tensors.trees import tensors_by_path

_PER_SAMPLE, _PER_BATCH, _STATEFUL = "per-sample", "per-batch", "update/compute"
_QUIET_SECONDS = 2.0


@dataclass
class Evaluation:
    """The value of each metric, the float32 values behind those that have one per sample, and what
    was evaluated."""

    values: dict[str, float]
    per_sample: dict[str, torch.Tensor] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)


def default_inputs(batch: Any) -> Any:
    """Item 0 of a plain list or tuple, and otherwise the batch."""
    return batch[0] if type(batch) in (list, tuple) else batch


def evaluate(
    model: Model,
    loader: Iterable[Any],
    metrics: Mapping[str, Any],
    *,
    inputs: Callable[[Any], Any] = default_inputs,
    max_batches: int | None = None,
) -> dict[str, float]:
    """The value of each metric, in eval mode and on the model's device.

    A metric is ``fn(output, batch)``, which gives a scalar or one value per sample, or an object
    with ``update(output, batch)`` and ``compute()``.
    """
    return _evaluate(model, loader, metrics, inputs, max_batches, lambda batch: None).values


def evaluate_detailed(
    model: Model,
    loader: Iterable[Any],
    metrics: Mapping[str, Any],
    *,
    inputs: Callable[[Any], Any] = default_inputs,
    max_batches: int | None = None,
    context: Mapping[str, Any] | None = None,
    fingerprint_model: bool = True,
) -> Evaluation:
    """`evaluate`, with per-sample values and provenance.

    ``context`` must be equal for two evaluations to compare, except for its ``checkpoint`` label.
    """
    digests: dict[str, Any] = collections.defaultdict(hashlib.sha256)

    def see(batch: Any) -> None:
        for path, tensor in tensors_by_path(batch, "batch").items():
            fingerprints.feed(
                digests[f"{path}|{tensor.dtype}|{values.shape_of(tensor)[1:]}"], tensor
            )

    found, context = (
        _evaluate(model, loader, metrics, inputs, max_batches, see),
        dict(context or {}),
    )
    whole = hashlib.sha256(b"".join(k.encode() + digests[k].digest() for k in sorted(digests)))
    label = context.pop("checkpoint", None)
    provenance = {
        **found.provenance,
        "context": context,
        "max_batches": max_batches,
        "inputs_fingerprint": whole.hexdigest()[:16],
        "checkpoint": {
            "label": label,
            "fingerprint": model_fingerprint(model) if fingerprint_model else None,
        },
        "torch": str(torch.__version__),
        "recorded": datetime.date.today().isoformat(),
    }
    return Evaluation(found.values, found.per_sample, as_json(provenance))


def model_fingerprint(model: Any) -> str | None:
    """A hash of the ``state_dict``, or None for a model without one."""
    if not hasattr(model, "state_dict"):
        return None
    digest = hashlib.sha256()
    for key, tensor in sorted(model.state_dict().items()):
        if torch.is_tensor(tensor):
            digest.update(f"{key}|{tensor.dtype}|{values.shape_of(tensor)}|".encode())
            fingerprints.feed(digest, tensor)
    return digest.hexdigest()[:16]


def as_json(value: Any) -> Any:
    """As it will be once it has been stored."""

    def plain(other: Any) -> Any:
        if isinstance(other, set | frozenset):
            return sorted(other, key=repr)
        return other.tolist() if hasattr(other, "tolist") else str(other)

    return json.loads(json.dumps(value, default=plain), parse_constant=str)


def _evaluate(
    model: Model,
    loader: Iterable[Any],
    metrics: Mapping[str, Any],
    inputs: Callable[[Any], Any],
    max_batches: int | None,
    see: Callable[[Any], None],
) -> Evaluation:
    if not isinstance(metrics, Mapping) or not metrics:
        raise ValueError("metrics must be a dict with at least one metric")
    totals, sizes = {name: _Total(name, metric) for name, metric in metrics.items()}, []
    limit = None if max_batches is None else at_least("max_batches", max_batches, 1)
    batches = loader if limit is None else itertools.islice(loader, limit)
    progress: Any = {
        "file": settings.terminal.value,
        "disable": None,
        "leave": False,
        "delay": _QUIET_SECONDS,
    }
    with evaluating(model) if isinstance(model, torch.nn.Module) else contextlib.nullcontext():
        for batch in tqdm(batches, "Evaluating", limit, unit="batch", **progress):
            see(batch)
            placed = to_device(batch, model_device(model))
            output = run_forward(model, given := inputs(placed))
            sizes.append(size := batch_size(placed) or batch_size(given) or 1)
            with torch.inference_mode():
                for total in totals.values():
                    total.add(output, placed, size)
    if not sizes:
        raise ValueError("the loader gave no batch, so nothing was evaluated")
    with torch.inference_mode():
        found = {name: total.value() for name, total in totals.items()}
    per_sample = {k: torch.cat(t.parts).float() for k, t in totals.items() if t.kind == _PER_SAMPLE}
    described = {name: total.description() for name, total in totals.items()}
    return Evaluation(
        found, per_sample, {"samples": sum(sizes), "batches": len(sizes), "metrics": described}
    )


class _Total:
    def __init__(self, name: str, metric: Any) -> None:
        self.name, self.metric = name, metric
        self.kind = _STATEFUL if hasattr(metric, "update") and hasattr(metric, "compute") else None
        self.parts: list[torch.Tensor] = []
        if not (self.kind or callable(metric)):
            raise ValueError(f"the metric {name!r} is no function, and has no update and compute")
        if self.kind and hasattr(metric, "reset"):  # Or it would still hold an earlier evaluation.
            metric.reset()

    def add(self, output: Any, batch: Any, size: int) -> None:
        if self.kind == _STATEFUL:
            self.metric.update(output, batch)
            return
        result = self.metric(output, batch)
        part = (
            result.detach().cpu().double()
            if torch.is_tensor(result)
            else torch.tensor(result, dtype=torch.float64)
        )
        if part.ndim > 1:
            raise ValueError(
                f"the metric {self.name!r} must give a scalar or a vector, got {tuple(part.shape)}"
            )
        # A last batch of one sample may have been squeezed to a scalar.
        kind = _PER_SAMPLE if part.ndim or (size == 1 and self.kind == _PER_SAMPLE) else _PER_BATCH
        if self.kind not in (None, kind):
            raise ValueError(f"the metric {self.name!r} gives scalars for some batches only")
        self.kind = kind
        self.parts.append(part.clone() if part.ndim else part.expand(size))

    def value(self) -> float:
        return float(
            self.metric.compute() if self.kind == _STATEFUL else torch.cat(self.parts).mean()
        )

    def description(self) -> dict[str, Any]:
        function = getattr(self.metric, "__qualname__", type(self.metric).__qualname__)
        config = getattr(self.metric, "config", None)
        return {
            "kind": self.kind,
            "config": config() if callable(config) else config,
            "function": function,
        }
