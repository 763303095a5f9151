"""Metrics against their thresholds and their baseline."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pytest
import torch

from pytest_torch._checks.gates.paired import PairedDifference, paired_difference
from pytest_torch._core.messages import itemize, listed
from pytest_torch._core.tolerances import non_negative
from pytest_torch._measure.evaluation import Evaluation, as_json
from pytest_torch._storage.baselines import PerfStore, read_with_samples, write_with_samples

_TOLERANCE, _DECIMALS = 0.01, 8
_RECORD = "--torch-update-metrics"


@dataclass
class MetricResult:
    """What `check_metrics` compared."""

    values: dict[str, float]
    baseline: dict[str, float] = field(default_factory=dict)
    paired: dict[str, PairedDifference] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    baseline_provenance: dict[str, Any] = field(default_factory=dict)
    updated: bool = False


def check_metrics(
    store: PerfStore,
    key: str,
    values: Mapping[str, float] | Evaluation,
    *,
    update: bool = False,
    strict: bool = False,
    tolerance: float | Mapping[str, float] = _TOLERANCE,
    higher_is_better: bool | Mapping[str, bool] = True,
    minimum: Mapping[str, float] | None = None,
    maximum: Mapping[str, float] | None = None,
    confidence: float = 0.95,
    resamples: int = 2000,
) -> MetricResult:
    """Assert that the metrics meet their thresholds, and are no worse than the baseline ``key``.

    One regresses if it worsens by more than the absolute ``tolerance`` and, where there are values
    per sample, the whole confidence interval says that it has worsened. With no baseline this fails
    if ``strict``, passes if there are thresholds, and otherwise skips.
    """
    __tracebackhide__ = True
    found = values if isinstance(values, Evaluation) else Evaluation(dict(values))
    result = MetricResult(
        {k: float(v) for k, v in found.values.items()}, provenance=as_json(found.provenance)
    )
    if not result.values:
        raise ValueError("there is no metric to check")
    given = {
        "tolerance": tolerance,
        "higher_is_better": higher_is_better,
        "minimum": minimum,
        "maximum": maximum,
    }
    for option, table in given.items():
        if isinstance(table, Mapping) and (unknown := table.keys() - result.values.keys()):
            raise ValueError(
                f"{option} names {min(unknown)!r}, but the metrics are {list(result.values)}"
            )
        if option.endswith("imum") and not isinstance(table, Mapping | None):
            raise ValueError(f"{option} must be a dict by metric, got {table!r}")
    allowed = {k: non_negative("tolerance", _of(tolerance, k, _TOLERANCE)) for k in result.values}

    header = f"Metric regression in {key!r}"
    if problems := list(_beyond_thresholds(result.values, minimum or {}, maximum or {})):
        raise AssertionError(itemize(header + " (nothing was recorded)" * update, problems))
    if update:
        rounded = {name: round(value, _DECIMALS) for name, value in result.values.items()}
        entry = {
            "metrics": rounded,
            "torch": str(torch.__version__),
            "provenance": result.provenance,
        }
        write_with_samples(store, key, entry, found.per_sample)
        result.updated = True
        return result

    if (samples := _load_baseline(store, key, result)) is None:
        absent = f"No metric baseline for {key!r} in {store.path}; record it with {_RECORD}"
        if strict:
            raise AssertionError(absent)
        return result if minimum or maximum else pytest.skip(absent)
    if problems := comparability_problems(result.baseline_provenance, result.provenance):
        title = f"{header}: the baseline is not comparable"
        raise AssertionError(f"{itemize(title, problems)}\nIf this is intended, run with {_RECORD}")

    problems = [
        f"{name}: not in the baseline" for name in result.values if name not in result.baseline
    ]
    if strict and (gone := [name for name in result.baseline if name not in result.values]):
        problems.append(f"{listed(gone)}: in the baseline, but no longer measured")
    for name in (name for name in result.values if name in result.baseline):
        value, before, higher = (
            result.values[name],
            result.baseline[name],
            _of(higher_is_better, name, True),
        )
        if (
            name in samples
            and name in found.per_sample
            and len(samples[name]) == len(found.per_sample[name])
        ):
            options = {"higher_is_better": higher, "confidence": confidence, "resamples": resamples}
            result.paired[name] = paired_difference(
                found.per_sample[name], samples[name], **options
            )
        drop, paired = (before - value) * (1 if higher else -1), result.paired.get(name)
        if round(drop, _DECIMALS) > allowed[name] and (not paired or paired.low > 0):
            how = paired or f"drop {drop:+.4g}"
            problems.append(
                f"{name}: {value:.6g}, was {before:.6g}; {how}, allowed {allowed[name]:g}"
            )
    if problems:
        raise AssertionError(itemize(header, problems))
    return result


def comparability_problems(baseline: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """How two provenances differ in what was evaluated. Another checkpoint does not count."""
    old, new = (as_json(getattr(one, "provenance", one) or {}) for one in (baseline, current))
    pairs = {
        name: (old[name], new[name])
        for name in ("samples", "max_batches", "inputs_fingerprint")
        if name in old and name in new
    }
    if "context" in old and "context" in new:
        before, after = old["context"] or {}, new["context"] or {}
        pairs |= {f"context[{k!r}]": (before.get(k), after.get(k)) for k in before | after}
    for name in sorted(old.get("metrics", {}).keys() & new.get("metrics", {}).keys()):
        for part in ("kind", "config"):
            pairs[f"{part} of {name!r}"] = (
                old["metrics"][name].get(part),
                new["metrics"][name].get(part),
            )
    return [
        f"{name} was {was!r}, and is now {now!r}"
        for name, (was, now) in pairs.items()
        if was != now
    ]


def _of(setting: Any, name: str, default: Any) -> Any:
    return setting.get(name, default) if isinstance(setting, Mapping) else setting


def _beyond_thresholds(
    values: Mapping[str, float], minimum: Mapping[str, float], maximum: Mapping[str, float]
) -> Iterator[str]:
    for name, value in values.items():
        if not math.isfinite(value):
            yield f"{name} is {'NaN' if math.isnan(value) else value}"
        elif not value >= minimum.get(name, -math.inf):
            yield f"{name}: {value:.6g} is below the minimum {minimum[name]:g}"
        elif not value <= maximum.get(name, math.inf):
            yield f"{name}: {value:.6g} is above the maximum {maximum[name]:g}"


def _load_baseline(
    store: PerfStore, key: str, result: MetricResult
) -> dict[str, torch.Tensor] | None:
    """Fills in the result, and gives the per-sample values."""
    entry, samples = read_with_samples(store, key)
    if entry is None:
        return None
    if not isinstance(entry.get("metrics"), dict) or not isinstance(
        entry.get("provenance") or {}, dict
    ):
        raise store.damaged(key, "has no metrics")
    result.baseline = {
        name: store.number(key, name, value) for name, value in entry["metrics"].items()
    }
    result.baseline_provenance = entry.get("provenance") or {}
    for name in samples.keys() & result.baseline.keys():
        vector = samples[name].double()
        if not abs(vector.mean() - result.baseline[name]) <= 1e-5 * vector.abs().mean() + 1e-7:
            raise store.damaged(key, f"has per-sample values of {name!r} from another evaluation")
    return samples
