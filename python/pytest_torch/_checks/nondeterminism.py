"""How much the output varies from run to run, and why."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any

from pytest_torch._checks.hints import explained
from pytest_torch._core.arguments import at_least
from pytest_torch._core.messages import indented, itemize
from pytest_torch._core.options import EXACT
from pytest_torch._core.paths import format_path
from pytest_torch._core.records import TensorDiff
from pytest_torch._core.tolerances import non_negative
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import Model, reference_output, run_forward
from pytest_torch._tensors.modes import deterministic_algorithms
from pytest_torch._tensors.rng import seeded
from pytest_torch._tensors.trees import Entry, pair_up


@dataclass
class LeafVariance:
    """The worst of any later run against the first. A NaN or a change of shape counts as inf."""

    path: str
    max_abs: float = 0.0
    frac_elements: float = 0.0
    runs_differing: int = 0


@dataclass
class VarianceResult:
    """``error`` is torch's message where an operation has no deterministic kernel."""

    runs: int
    leaves: list[LeafVariance]
    error: str | None = None
    reseed: int | None = None

    @property
    def max_abs(self) -> float:
        return max((leaf.max_abs for leaf in self.leaves), default=0.0)

    @property
    def deterministic(self) -> bool:
        return self.error is None and not any(leaf.runs_differing for leaf in self.leaves)

    def format(self) -> str:
        if self.error is not None:
            return f"Not measured: {self.error}"
        runs = f"{self.runs} runs" + ("" if self.reseed is None else f" from seed {self.reseed}")
        if self.deterministic:
            return f"Identical in {runs}"
        items = [
            f"{leaf.path}: max abs {leaf.max_abs:.3e}, up to {leaf.frac_elements:.1%} of elements, "
            f"in {leaf.runs_differing} of {self.runs - 1} later runs"
            for leaf in self.leaves
            if leaf.runs_differing
        ]
        return itemize(f"Varies by up to {self.max_abs:.3e} in {runs}", items)

    __str__ = format


@dataclass
class NondeterminismReport:
    """The stages of `diagnose_nondeterminism`. Those that were not needed are None."""

    runs: int
    free: VarianceResult
    seeded: VarianceResult | None
    deterministic_mode: VarianceResult | None
    verdict: str

    @property
    def is_deterministic(self) -> bool:
        return self.free.deterministic

    def format(self) -> str:
        stages = {
            "free": self.free,
            "seeded": self.seeded,
            "deterministic": self.deterministic_mode,
        }
        lines = [indented(f"{name}: {result}") for name, result in stages.items() if result]
        return "\n".join([self.verdict, *lines])

    __str__ = format


def measure_nondeterminism(
    model: Model,
    inputs: Any,
    *,
    runs: int = 10,
    reseed: int | None = None,
    deterministic: bool = False,
) -> VarianceResult:
    """Compare ``runs - 1`` later runs with the first, each from the seed ``reseed`` if that is
    given, and with deterministic kernels only if ``deterministic``."""
    at_least("runs", runs, 2)

    def run(forward: Any) -> Any:
        with contextlib.ExitStack() as stack:
            if reseed is not None:
                stack.enter_context(seeded(reseed))
            if deterministic:
                stack.enter_context(deterministic_algorithms())
            return forward(model, inputs)

    leaves: dict[str, LeafVariance] = {}
    try:
        first = run(reference_output)
        for _ in range(runs - 1):
            entries = {format_path(e.path): e for e in pair_up(run(run_forward), first)}
            leaves |= {path: LeafVariance(path) for path in entries if path not in leaves}
            for diff in pipeline.compare(entries.values(), EXACT):
                leaf = leaves[diff.path]
                leaf.runs_differing += 1
                leaf.max_abs = max(leaf.max_abs, _spread(diff, entries[diff.path]))
                share = diff.mismatched / diff.compared if diff.compared else 1.0
                leaf.frac_elements = max(leaf.frac_elements, share)
    except RuntimeError as error:
        if not deterministic or "deterministic" not in str(error).lower():
            raise
        return VarianceResult(runs, [], str(error), reseed)
    return VarianceResult(runs, list(leaves.values()), None, reseed)


def diagnose_nondeterminism(
    model: Model, inputs: Any, *, runs: int = 10, seed: int = 0
) -> NondeterminismReport:
    """Measure freely, then from one seed, then with deterministic kernels, until runs agree."""
    free = measure_nondeterminism(model, inputs, runs=runs)
    if free.deterministic:
        return NondeterminismReport(runs, free, None, None, "Deterministic: every run is identical")
    reseeded = measure_nondeterminism(model, inputs, runs=runs, reseed=seed)
    if reseeded.deterministic:
        verdict = "Randomness-driven: runs from one seed are identical"
        return NondeterminismReport(runs, free, reseeded, None, verdict)
    strict = measure_nondeterminism(model, inputs, runs=runs, reseed=seed, deterministic=True)
    if strict.deterministic:
        finding = "torch.use_deterministic_algorithms(True) removes it"
    elif strict.error:
        finding = "an operation has no deterministic kernel"
    else:
        finding = "deterministic kernels do not help, so it may also be state kept between calls"
    verdict = f"Kernel-level nondeterminism: {finding}"
    return NondeterminismReport(runs, free, reseeded, strict, verdict)


def assert_deterministic(
    model: Model, inputs: Any, *, runs: int = 5, reseed: int | None = None, max_abs: float = 0.0
) -> None:
    """Assert that no later run is more than ``max_abs`` from the first."""
    __tracebackhide__ = True
    limit = non_negative("max_abs", max_abs)

    def check() -> None:
        __tracebackhide__ = True
        result = measure_nondeterminism(model, inputs, runs=runs, reseed=reseed)
        if result.max_abs > limit:
            raise AssertionError(f"The output is not deterministic (max_abs={limit:g}). {result}")

    explained(model, check)


def _spread(diff: TensorDiff, entry: Entry) -> float:
    if isinstance(entry.actual, (int, float)) and isinstance(entry.expected, (int, float)):
        error = abs(entry.actual - entry.expected)
        return math.inf if math.isnan(error) else error
    unmeasured = diff.problem or diff.nan_mismatches or diff.inf_mismatches
    return math.inf if unmeasured else float(diff.max_abs_error)
