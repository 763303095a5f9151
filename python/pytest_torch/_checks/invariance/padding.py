"""Whether more padding changes the output."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from pytest_torch._checks.invariance.positions import Sequence
from pytest_torch._core.arguments import at_least, one_of
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.batches import IGNORED_LABEL
from pytest_torch._tensors.inputs import Model, reference_output, run_forward
from pytest_torch._tensors.trees import Entry, pair_up


def assert_padding_invariant(
    model: Model,
    inputs: Mapping[str, Any],
    *,
    extra: int = 4,
    side: str = "right",
    pad_value: float = 0,
    ids_key: str = "input_ids",
    mask_key: str = "attention_mask",
    seq_dim: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that ``extra`` masked positions on ``side`` leave the output alone.

    The ids are padded with ``pad_value``, ``labels`` with -100, and the mask and other inputs of
    that length with 0. Outputs per token are compared where they were visible, and others whole.
    """
    __tracebackhide__ = True
    at_least("extra", extra, 1)
    one_of("side", side, ("left", "right"))
    tally, sequence = pipeline.Tally(Options(rtol, atol)), Sequence(inputs, ids_key, seq_dim)
    visible = sequence.visible(mask_key)

    def pad(key: str, tensor: torch.Tensor) -> torch.Tensor:
        shape = list(tensor.shape)
        shape[sequence.dim] = extra
        value = {ids_key: pad_value, "labels": IGNORED_LABEL}.get(key, 0)
        parts = [tensor, tensor.new_full(shape, value)]
        return torch.cat(parts if side == "right" else parts[::-1], sequence.dim)

    expected = reference_output(model, inputs)
    for entry in pair_up(run_forward(model, sequence.changed(pad)), expected, caches=False):
        path, long, short, _ = entry
        tensors = torch.is_tensor(long) and torch.is_tensor(short) and long.ndim == short.ndim
        if not tensors or not (axes := sequence.axes_between(short, long, extra)).dims:
            tally.add([entry])
            continue
        long, short = sequence.unmerged(long, axes), sequence.unmerged(short, axes)
        for dim in axes.dims:
            old = torch.arange(short.size(dim), device=long.device)
            if side == "left":  # Positions of the model's own, such as a class token, stay first.
                old[max(0, len(old) - sequence.length) :] += extra
            long = long.index_select(dim, old)
        tally.add([Entry(path, long, short)], sequence.mask_over(short, axes, visible))
    tally.require(f"Padding invariance violated ({extra} more positions on the {side})")
