"""Which inputs run along a sequence, and which dims of the outputs do.

A size proves nothing, since a width can equal the length. So the model is also run on another
length, and a dim is one of positions if it follows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from pytest_torch._core.paths import Path, format_path
from pytest_torch._tensors.inputs import Model, input_tensors, map_arrays, run_forward
from pytest_torch._tensors.trees import Entry, pair_up, tensors_by_path

_TOKEN_KEYS = ("decoder_input_ids", "input_ids")


class Axes(NamedTuple):
    """An output's dims of positions. ``merged`` is a dim 0 that holds the batch and positions."""

    dims: tuple[int, ...] = ()
    merged: bool = False


class Sequence:
    """The inputs, seen from the one tensor among them that carries the tokens or frames."""

    def __init__(self, inputs: Any, key: str | None, dim: int) -> None:
        if isinstance(inputs, Mapping):  # Labels are often the ids, yet are changed otherwise.
            inputs = {k: v.detach() if torch.is_tensor(v) else v for k, v in inputs.items()}
        self.inputs = inputs
        self.path, self.main = _main_input(self.inputs, key)
        if not -self.main.ndim <= dim < self.main.ndim:
            shape = tuple(self.main.shape)
            raise ValueError(f"{format_path(self.path)} of shape {shape} has no dim {dim}")
        self.dim = dim % self.main.ndim
        self.length = self.main.size(self.dim)
        self.batch = self.main.size(0 if self.dim else 1) if self.main.ndim > 1 else 1

    def require_length(self, least: int) -> None:
        if self.length < least:
            raise ValueError(f"this check needs at least {least} positions on dim {self.dim}")

    def changed(self, change: Callable[[str, torch.Tensor], torch.Tensor]) -> Any:
        """The inputs, with ``change(key, tensor)`` for each that runs along the same sequence."""

        def visit(path: Path, leaf: Any) -> Any:
            along = torch.is_tensor(leaf) and leaf.shape[self.dim : self.dim + 1] == (self.length,)
            same_side = self._in_decoder(path) == self._in_decoder(self.path)
            return change(_key(path), leaf) if along and same_side else leaf

        return map_arrays(self.inputs, visit)

    def with_main(self, tensor: torch.Tensor) -> Any:
        return map_arrays(self.inputs, lambda path, leaf: tensor if path == self.path else leaf)

    def as_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        """A value per token, such as a mask, as (batch, length) on the CPU."""
        if tensor.ndim > 2 or tensor.numel() != self.batch * self.length:
            raise ValueError(
                f"expected one value for each of {self.batch} x {self.length} positions, "
                f"got shape {tuple(tensor.shape)}"
            )
        return tensor.cpu().movedim(min(self.dim, tensor.ndim - 1), -1).reshape(self.batch, -1)

    def visible(self, mask_key: str) -> torch.Tensor:
        """Which positions are real, by the mask if there is one with a value per token."""
        if self._in_decoder(self.path):
            mask_key = f"decoder_{mask_key.removeprefix('decoder_')}"
        mask = self.inputs.get(mask_key) if isinstance(self.inputs, dict) else None
        if not torch.is_tensor(mask) or mask.ndim > 2:
            return torch.ones(self.batch, self.length, dtype=torch.bool)
        rows = self.as_rows(mask)
        return rows == 0 if rows.min() < 0 else rows != 0  # An additive mask has 0 where it sees.

    def output_axes(self, model: Model, output: Any) -> dict[str, Axes]:
        """By path. A model that takes only one length leaves the sizes to go by."""
        tensors = tensors_by_path(output)
        shorter = self.changed(lambda _, tensor: tensor.narrow(self.dim, 0, self.length - 1))
        try:
            probe = tensors_by_path(run_forward(model, shorter))
        except Exception:
            probe = {}
        return {
            path: self.axes_between(probe[path], tensor, 1)
            if path in probe
            else self._guess(tensor)
            for path, tensor in tensors.items()
        }

    def axes_between(self, short: torch.Tensor, long: torch.Tensor, step: int) -> Axes:
        """Of one output, from runs whose lengths are ``step`` apart."""
        if short.ndim != long.ndim or short.is_nested or long.is_nested:
            return self._guess(long)
        growth = [after - before for before, after in zip(short.shape, long.shape, strict=True)]
        if self.batch > 1 and growth[:1] == [self.batch * step]:
            return Axes((1 if self.dim else 0,), merged=True)
        return Axes(tuple(dim for dim, grown in enumerate(growth) if grown == step))

    def unmerged(self, tensor: torch.Tensor, axes: Axes) -> torch.Tensor:
        sizes = (self.batch, -1) if self.dim else (-1, self.batch)
        return tensor.unflatten(0, sizes) if axes.merged else tensor

    def mask_over(self, tensor: torch.Tensor, axes: Axes, keep: torch.Tensor) -> torch.Tensor:
        """``keep``, of (batch, length), laid along each of the tensor's dims of positions."""
        others = (d for d in range(tensor.ndim) if d not in axes.dims)
        batch_dim = next((d for d in others if tensor.size(d) == self.batch), None)
        rows = keep.all(0, keepdim=True) if batch_dim is None else keep
        mask = torch.ones((), dtype=torch.bool)
        for dim in axes.dims:
            # A longer output starts with positions of its own, such as a class token.
            along = torch.nn.functional.pad(rows, (tensor.size(dim) - self.length, 0), value=True)
            shape = [1] * tensor.ndim
            shape[dim] = along.size(1)
            if batch_dim is not None:
                shape[batch_dim] = self.batch
                along = along if batch_dim < dim else along.T
            mask = mask & along.reshape(shape)
        return mask

    def pair(
        self, actual: Any, expected: Any, axes: Mapping[str, Axes]
    ) -> Iterator[tuple[Entry, Axes]]:
        """Without caches, which may keep a window of the positions or a summary of them."""
        for entry in pair_up(actual, expected, caches=False):
            path, a, e, problem = entry
            found = axes.get(format_path(path, whole=True), Axes())
            if problem or not found.dims or not torch.is_tensor(a) or a.shape != e.shape:
                yield entry, Axes()
            else:
                yield Entry(path, self.unmerged(a, found), self.unmerged(e, found)), found

    def _guess(self, tensor: torch.Tensor) -> Axes:
        along = not tensor.is_nested and tensor.shape[self.dim : self.dim + 1] == (self.length,)
        return Axes((self.dim,) if along else ())

    def _in_decoder(self, path: Path) -> bool:
        """In transformers' naming, an encoder-decoder's labels belong to its second sequence."""
        keys = self.inputs if isinstance(self.inputs, dict) else ()
        has_decoder = any(str(key).startswith("decoder_") for key in keys)
        return has_decoder and _key(path).startswith(("decoder_", "labels"))


def token_key(inputs: Any, key: str | None) -> str | None:
    """The key given, or else the usual one for the tokens that a model predicts from."""
    present = (k for k in _TOKEN_KEYS if isinstance(inputs, Mapping) and k in inputs)
    return key or next(present, None)


def _key(path: Path) -> str:
    return "" if isinstance(path, str) else str(path[2])


def _main_input(inputs: Any, key: str | None) -> tuple[Path, torch.Tensor]:
    if key is not None and not isinstance(inputs, dict):
        raise ValueError(f"inputs must be a dict with {key!r}, got a {type(inputs).__name__}")
    for path, tensor in input_tensors(inputs):
        if _key(path) == key or (key is None and tensor.ndim):
            return path, tensor
    if key is None:
        raise ValueError("the inputs hold no tensor with a dim")
    raise ValueError(f"inputs has no tensor under {key!r}; its keys are {list(inputs)}")
