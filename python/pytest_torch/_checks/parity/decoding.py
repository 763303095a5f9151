"""Language models: their generated tokens, and decoding with a cache against the full pass."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from pytest_torch._checks.invariance.positions import Axes, Sequence, token_key
from pytest_torch._checks.parity.stages import stage
from pytest_torch._core.arguments import at_least
from pytest_torch._core.messages import itemize
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import Model, copy_inputs, reference_output, snapshot, to_device
from pytest_torch._tensors.models import model_device
from pytest_torch._tensors.trees import Entry, pair_up

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
_OUTPUT_NAMES = ("logits", "last_hidden_state")
_TOKENS = Options(check_dtype=False, check_device=False)


def assert_generation_equal(
    model: Any,
    reference: Any,
    inputs: Any,
    *,
    max_new_tokens: int = 16,
    generate: Callable[[Any, Any, int, dict[str, Any]], Any] | None = None,
    **generate_kwargs: Any,
) -> None:
    """Assert that two models generate the same greedy tokens from ids or keyword inputs.

    ``generate(model, inputs, max_new_tokens, kwargs)`` replaces ``model.generate``.
    """
    __tracebackhide__ = True
    at_least("max_new_tokens", max_new_tokens, 1)
    if generate_kwargs.get("do_sample"):
        raise ValueError("sampled tokens differ by chance; leave out do_sample")

    def tokens(source: Any) -> Any:
        own = copy_inputs(to_device(inputs, model_device(source)))
        with torch.inference_mode():
            output = (generate or _greedy)(source, own, max_new_tokens, dict(generate_kwargs))
        if output is None:
            raise ValueError("generate returned None, so nothing would be compared")
        return snapshot(getattr(output, "sequences", output))

    expected, actual = tokens(reference), tokens(model)
    tally = pipeline.Tally(_TOKENS).add(pair_up(actual, expected, "tokens"))
    if message := tally.message("Generated tokens differ"):
        tensors = torch.is_tensor(actual) and torch.is_tensor(expected)
        forks = _forks(actual, expected) if tensors else []
        raise AssertionError(itemize("Generated tokens differ", forks) if forks else message)


def assert_cache_equivalent(
    model: Model,
    inputs: Any,
    *,
    prefill: int | None = None,
    step: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that decoding with a key-value cache gives the logits of the full pass.

    The model is called as in transformers, and ``inputs`` is ids or keywords. The first ``prefill``
    positions (by default half) go in at once, and the rest ``step`` at a time. A model without
    logits is held to its last hidden state.
    """
    __tracebackhide__ = True
    tally = pipeline.Tally(Options(rtol, atol, check="cache_equivalence"))
    given = dict(inputs) if isinstance(inputs, Mapping) else {"input_ids": inputs}
    sequence = Sequence(given, token_key(given, None), 1)
    sequence.require_length(2)
    start = sequence.length // 2 if prefill is None else at_least("prefill", prefill, 1)
    if start >= sequence.length:
        raise ValueError(f"prefill={prefill} leaves none of {sequence.length} positions to decode")
    ends = [*range(start, sequence.length, at_least("step", step, 1)), sequence.length]

    whole = reference_output(model, {**_window(sequence, 0, sequence.length), "use_cache": False})
    name = next((name for name in _OUTPUT_NAMES if _field(whole, name) is not None), None)
    if name is None:
        raise ValueError(
            f"the output has neither of {_OUTPUT_NAMES}; see assert_streaming_equivalent"
        )
    expected, parts = _field(whole, name), []
    cache: dict[str, Any] = {}
    takes = inspect.signature(getattr(model, "forward", model)).parameters
    for begin, end in zip([0, *ends], ends, strict=False):
        own = {**copy_inputs(_window(sequence, begin, end)), "use_cache": True, **cache}
        if "cache_position" in takes:
            own["cache_position"] = torch.arange(begin, end, device=sequence.main.device)
        with stage(f"Decoding from position {begin}, the model"), torch.inference_mode():
            output = model(**own)
        parts.append(_field(output, name).clone())
        if not (key := next((k for k in _CACHE_NAMES if _field(output, k) is not None), None)):
            raise ValueError(f"with use_cache=True the model returns none of {_CACHE_NAMES}")
        cache = {next((k for k in _CACHE_NAMES if k in takes), key): _field(output, key)}
    mask = sequence.mask_over(expected, Axes((1,)), sequence.visible("attention_mask"))
    tally.add([Entry(f"output[{name!r}]", torch.cat(parts, 1), expected)], mask)
    tally.require(f"Cached decoding from position {start} differs from the full pass")


def _greedy(model: Any, inputs: Any, max_new_tokens: int, kwargs: dict[str, Any]) -> Any:
    if not hasattr(model, "generate"):
        raise ValueError(f"{type(model).__name__} has no generate method; pass generate=")
    settings = {"max_new_tokens": max_new_tokens, "do_sample": False, "num_beams": 1, **kwargs}
    if isinstance(inputs, Mapping):
        return model.generate(**inputs, **settings)
    return model.generate(inputs, **settings)


def _forks(actual: torch.Tensor, expected: torch.Tensor) -> list[str]:
    """Where each row first differs, since all later tokens follow from that."""
    rows = zip(torch.atleast_2d(actual).tolist(), torch.atleast_2d(expected).tolist(), strict=False)
    forks = []
    for number, (ours, theirs) in enumerate(rows):
        same = [a == e for a, e in zip(ours, theirs, strict=False)] + [False]
        if ours != theirs:
            at = same.index(False)
            shown = f"actual={ours[at : at + 8]}, expected={theirs[at : at + 8]}"
            forks.append(f"row {number}: first difference at position {at} ({shown})")
    return forks


def _field(output: Any, name: str) -> Any:
    return output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)


def _window(sequence: Sequence, begin: int, end: int) -> dict[str, Any]:
    """A mask also covers the cached positions, and images go in with the first ones only."""
    cut = sequence.changed(lambda key, t: t[:, 0 if key.endswith("mask") else begin : end])
    decoder_only = "decoder_input_ids" not in cut
    spent = ("labels", "pixel_values") if begin and decoder_only else ("labels",)
    return {key: value for key, value in cut.items() if not key.startswith(spent)}
