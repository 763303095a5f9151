"""Whether tokens reach positions that must not see them: change the tokens, and look."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from pytest_torch._checks.invariance.positions import Axes, Sequence, token_key
from pytest_torch._core.arguments import at_least
from pytest_torch._core.errors import NotApplicable
from pytest_torch._core.messages import listed
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import Model, reference_output, run_forward

_MOST_CUTS = 16


def assert_mask_invariant(
    model: Model,
    inputs: Mapping[str, Any],
    *,
    ids_key: str = "input_ids",
    mask_key: str = "attention_mask",
    vocab_size: int | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that other ids under the mask change neither visible positions nor pooled outputs.

    The new ids are below ``vocab_size``, by default up to the largest in the inputs.
    """
    __tracebackhide__ = True
    sequence = Sequence(inputs, ids_key, 1)
    sequence.as_rows(Sequence(inputs, mask_key, 1).main)
    visible = sequence.visible(mask_key)
    if visible.all() or not visible.any():
        how_many = "no" if visible.any() else "every"
        raise NotApplicable(f"{mask_key!r} masks {how_many} position; pad some of the rows")
    probe = _Probe(model, sequence, vocab_size, seed, Options(rtol, atol))
    probe.require(~visible, visible, "Mask invariance violated (masked tokens leak)", pooled=True)


def assert_causal(
    model: Model,
    inputs: Any,
    *,
    ids_key: str | None = None,
    mask_key: str = "attention_mask",
    seq_dim: int = 1,
    vocab_size: int | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that later positions do not change earlier outputs.

    One input is changed from a position onwards, for up to 16 positions: that of ``ids_key``, or
    else ``decoder_input_ids``, ``input_ids`` or the first tensor. It holds ids or floats.
    """
    __tracebackhide__ = True
    sequence = Sequence(inputs, token_key(inputs, ids_key), seq_dim)
    sequence.require_length(2)
    probe = _Probe(model, sequence, vocab_size, seed, Options(rtol, atol))
    visible, last = sequence.visible(mask_key), sequence.length - 1
    shuffled = (torch.randperm(last, generator=probe.generator) + 1).tolist()
    cuts = list(dict.fromkeys([1, last, *shuffled]))[:_MOST_CUTS]
    for cut in sorted(cuts):
        later = (torch.arange(sequence.length) >= cut).expand_as(visible)
        title = f"Causality violated (changing positions from {cut} on changes earlier outputs)"
        probe.require(later, visible & ~later, title)
    probe.require_watched()


def assert_packing_isolated(
    model: Model,
    inputs: Any,
    *,
    lengths: Iterable[int] | Iterable[Iterable[int]] | None = None,
    ids_key: str | None = None,
    mask_key: str = "attention_mask",
    seq_dim: int = 1,
    vocab_size: int | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that sequences packed into one row do not see each other.

    ``lengths`` are those of the sequences, for all rows or in a list per row; what is left of a row
    is padding. By default a sequence starts wherever ``position_ids`` does not rise.
    """
    __tracebackhide__ = True
    sequence = Sequence(inputs, token_key(inputs, ids_key), seq_dim)
    segments = _segments(sequence, lengths)
    if (highest := int(segments.max())) < 1:
        raise ValueError("no row holds two sequences, so nothing could leak")
    probe = _Probe(model, sequence, vocab_size, seed, Options(rtol, atol))
    real = sequence.visible(mask_key) & (segments >= 0)
    # Any two numbers differ in some bit, so these few runs try every pair, both ways round.
    for bit in range(highest.bit_length()):
        for value in (0, 1):
            changed = (segments >= 0) & ((segments >> bit) % 2 == value)
            names = listed([str(number) for number in segments[changed].unique().tolist()])
            title = f"Packed sequences leak (changing sequence {names} changes the others)"
            probe.require(changed, real & ~changed, title)
    probe.require_watched()


class _Probe:
    def __init__(
        self, model: Model, sequence: Sequence, vocab_size: int | None, seed: int, options: Options
    ) -> None:
        self.model, self.sequence, self.options = model, sequence, options
        self.generator = torch.Generator().manual_seed(seed)
        self.others = other_values(sequence.main, vocab_size, self.generator)
        self.expected = reference_output(model, sequence.inputs)
        self.axes = sequence.output_axes(model, self.expected)
        self.compared = 0

    def require(
        self, changed: torch.Tensor, watched: torch.Tensor, title: str, pooled: bool = False
    ) -> None:
        """Both masks are (batch, length). ``pooled`` also holds outputs that have no positions."""
        __tracebackhide__ = True
        sequence, tally = self.sequence, pipeline.Tally(self.options)
        main = sequence.main
        where = sequence.mask_over(main, Axes((sequence.dim,)), changed).to(main.device)
        actual = run_forward(self.model, sequence.with_main(torch.where(where, self.others, main)))
        for entry, axes in sequence.pair(actual, self.expected, self.axes):
            if axes.dims:
                tally.add([entry], sequence.mask_over(entry.expected, axes, watched))
            elif pooled:
                tally.add([entry])
        self.compared += tally.count
        if tally.count or pooled:
            tally.require(title)

    def require_watched(self) -> None:
        if not self.compared:
            raise NotApplicable("no output has a value for each position of the input")


def other_values(
    tensor: torch.Tensor, vocab_size: int | None, generator: torch.Generator
) -> torch.Tensor:
    """Another valid value for every element."""
    if tensor.is_floating_point() or tensor.is_complex():
        spread = float(tensor.abs().nan_to_num(0, 0).float().mean()) or 1.0
        noise = torch.randn(tensor.shape, generator=generator, device="cpu")
        return tensor + (spread * noise).to(tensor)
    if vocab_size is None:
        vocab_size = max(2, int(tensor.max()) + 1)
    at_least("vocab_size", vocab_size, 2)
    shift = torch.randint(1, vocab_size, tensor.shape, generator=generator, device="cpu")
    return ((tensor.cpu() + shift) % vocab_size).to(tensor)


def _segments(sequence: Sequence, lengths: Any) -> torch.Tensor:
    """The number of each position's sequence within its row, or -1 for padding."""
    if lengths is None:
        if not isinstance(sequence.inputs, dict) or "position_ids" not in sequence.inputs:
            raise ValueError("give lengths=, or position_ids that start again with each sequence")
        ids = sequence.inputs["position_ids"]
        one_row = ids.numel() == sequence.length
        positions = ids.cpu().reshape(1, -1) if one_row else sequence.as_rows(ids)
        starts = torch.nn.functional.pad(positions.diff() <= 0, (1, 0))
        return starts.cumsum(1).expand(sequence.batch, -1)
    rows = lengths.tolist() if hasattr(lengths, "tolist") else list(lengths)
    rows = rows if rows and isinstance(rows[0], Iterable) else [rows] * sequence.batch
    rows = [list(map(functools.partial(at_least, "a length", least=1), row)) for row in rows]
    if len(rows) != sequence.batch or max(map(sum, rows)) > sequence.length:
        raise ValueError(
            f"lengths={rows} do not fit {sequence.batch} x {sequence.length} positions"
        )
    numbered = [[n for n, length in enumerate(row) for _ in range(length)] for row in rows]
    return torch.tensor([row + [-1] * (sequence.length - len(row)) for row in numbered])
