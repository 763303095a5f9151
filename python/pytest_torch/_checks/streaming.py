"""Whether a model that is fed in chunks gives the output of the full pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from pytest_torch._checks.streams import Stream, Streamer
from pytest_torch._core.arguments import at_least, chosen, several
from pytest_torch._core.messages import indented
from pytest_torch._core.options import EXACT, Options
from pytest_torch._core.paths import format_path
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import Model, reference_output, snapshot
from pytest_torch._tensors.trees import pair_up

_CHECKS = ("chunked", "reset", "isolation")


@dataclass(frozen=True)
class StreamingEquivalence:
    """A tolerance, and how many output positions to ignore: at the start of each chunk, at its
    end, and at the start of the sequence."""

    rtol: float | None = None
    atol: float | None = None
    skip_first: int = 0
    skip_last: int = 0
    skip_warmup: int = 0

    def __post_init__(self) -> None:
        Options(self.rtol, self.atol)
        for name in ("skip_first", "skip_last", "skip_warmup"):
            at_least(name, getattr(self, name), 0)


@dataclass
class StreamingCheck:
    """The outcome of ``chunked[N]``, ``reset`` or ``isolation``."""

    name: str
    passed: bool
    message: str = ""


@dataclass
class StreamingReport:
    """The results of `assert_streaming_equivalent`."""

    checks: list[StreamingCheck]

    @property
    def failures(self) -> list[StreamingCheck]:
        return [check for check in self.checks if not check.passed]

    @property
    def ok(self) -> bool:
        return not self.failures

    def format(self) -> str:
        failed = len(self.failures)
        lines = [f"Streaming: {len(self.checks) - failed} passed, {failed} failed"]
        for check in self.checks:
            lines.append(f"  [{'PASS' if check.passed else 'FAIL'}] {check.name}")
            lines += [indented(indented(check.message))] if check.message else []
        return "\n".join(lines)

    __str__ = format


Equivalence = StreamingEquivalence | Callable[[Any, Any, int], Any] | None


def assert_streaming_equivalent(
    full_runner: Model,
    streaming_runner: Callable[..., Any],
    inputs: Any,
    *,
    chunk_sizes: Iterable[int] = (1, 7, 32),
    reset: Callable[[], object] | None = None,
    init_state: Callable[[], Any] | None = None,
    equivalence: Equivalence | Mapping[int | str, Equivalence] = None,
    seq_dim: int = 1,
    combine: Callable[[list[Any]], Any] | None = None,
    other_inputs: Any = None,
    checks: Iterable[str] = _CHECKS,
    raise_on_failure: bool = True,
) -> StreamingReport:
    """Assert that chunks give the full pass, that a second pass is identical, and that one request
    does not affect another.

    Give ``reset()`` for a runner with hidden state, or ``init_state()`` for a runner
    ``(chunk, state) -> (output, state)``. ``equivalence`` is a `StreamingEquivalence`, a callable
    ``(full, streamed, chunk_size)`` that fails by False or AssertionError, or a dict of these by
    chunk size and ``"default"``. ``combine(outputs)`` replaces concatenation. ``other_inputs`` is
    the second request, by default the first one reversed in time.
    """
    __tracebackhide__ = True
    names = chosen("check", checks, _CHECKS)
    sizes = list(dict.fromkeys(at_least("a chunk size", n, 1) for n in several(chunk_sizes)))
    if not names or not sizes:
        raise ValueError("checks and chunk_sizes must not be empty")
    if (reset and init_state) or not (reset or init_state or names == ["chunked"]):
        raise ValueError("give either reset= for hidden state or init_state= for explicit state")
    stream = Stream(inputs, seq_dim)
    if not (cutting := [size for size in sizes if size < stream.length]):
        raise ValueError(f"no chunk size of {sizes} cuts the {stream.length} positions")
    rules = _rules(equivalence, sizes)
    streamer, size = Streamer(streaming_runner, reset, init_state), max(cutting)

    outcomes: dict[str, str | None] = {}
    if "chunked" in names:
        streamer.start()  # The two runners may share their state.
        full = reference_output(full_runner, inputs)
        for n in sizes:
            outputs = streamer.run(stream, n)
            outcomes[f"chunked[{n}]"] = _chunked(full, outputs, stream, n, rules[n], combine)
    if "reset" in names:
        first, second = streamer.run(stream, size), streamer.run(stream, size)
        outcomes["reset"] = _differ(second, first, "A second pass after a reset differs")
    if "isolation" in names:
        other = stream.reversed() if other_inputs is None else Stream(other_inputs, seq_dim)
        disturbed, alone = streamer.beside(other, stream, size), streamer.beside(other, other, size)
        outcomes["isolation"] = _differ(disturbed, alone, "One request affects another")
    report = StreamingReport([StreamingCheck(k, not why, why or "") for k, why in outcomes.items()])
    if raise_on_failure and not report.ok:
        raise AssertionError(report.format())
    return report


def _rules(equivalence: Any, sizes: list[int]) -> dict[int, Any]:
    given = equivalence if isinstance(equivalence, Mapping) else {"default": equivalence}
    for key, rule in given.items():
        if key != "default" and not isinstance(key, int):
            raise ValueError(f"the keys of equivalence are chunk sizes and 'default', got {key!r}")
        if not (rule is None or isinstance(rule, StreamingEquivalence) or callable(rule)):
            raise ValueError(
                f"equivalence takes a StreamingEquivalence or a callable, got {rule!r}"
            )
    return {n: given.get(n, given.get("default")) or StreamingEquivalence() for n in sizes}


def _differ(actual: list[Any], expected: list[Any], title: str) -> str | None:
    return pipeline.Tally(EXACT).add(pair_up(actual, expected, "chunks")).message(title)


def _chunked(
    full: Any, outputs: list[Any], stream: Stream, size: int, rule: Any, combine: Any
) -> str | None:
    title = f"Chunks of {size} differ from the full pass"
    with torch.inference_mode():
        streamed, pieces = (combine(outputs), {}) if combine else stream.join(outputs, full)
        if not isinstance(rule, StreamingEquivalence):
            try:
                verdict = rule(snapshot(full), streamed, size)
            except AssertionError as error:
                return f"{title}: {error}"
            return None if verdict is None or verdict else f"{title}: equivalence returned False"

    tally = pipeline.Tally(Options(rule.rtol, rule.atol, check="streaming"))
    for entry in pair_up(streamed, full, caches=False):
        tensor, mask = entry.expected, None
        skips = rule.skip_first or rule.skip_last or rule.skip_warmup
        if skips and torch.is_tensor(tensor) and -tensor.ndim <= stream.dim < tensor.ndim:
            lengths = pieces.get(format_path(entry.path, whole=True), stream.chunk_lengths(size))
            if sum(lengths) == tensor.size(stream.dim):
                mask = _kept(lengths, rule).view(-1, *[1] * ((-stream.dim - 1) % tensor.ndim))
        tally.add([entry], mask)
    return tally.message(title)


def _kept(lengths: list[int], rule: StreamingEquivalence) -> torch.Tensor:
    kept = [rule.skip_first <= at < n - rule.skip_last for n in lengths for at in range(n)]
    if not any(kept[rule.skip_warmup :]):
        raise ValueError(f"{rule} ignores every position of chunks of {max(lengths)}")
    return torch.tensor(kept) & (torch.arange(len(kept)) >= rule.skip_warmup)
