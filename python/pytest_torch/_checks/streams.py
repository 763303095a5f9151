"""Cuts inputs into chunks, feeds them to a streaming runner, and joins its outputs."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from pytest_torch._core.paths import Path, brief, format_path
from pytest_torch._tensors.inputs import (
    call,
    copy_inputs,
    input_tensors,
    map_arrays,
    map_tensors,
    snapshot,
)
from pytest_torch._tensors.trees import ROOT, tensors_by_path


class Stream:
    """One request. Only its inputs of the greatest length on ``dim`` run along time."""

    def __init__(self, inputs: Any, dim: int) -> None:
        self.inputs, self.dim = inputs, dim
        self.length = max((self._length(t) for _, t in input_tensors(inputs)), default=0)
        if not self.length:
            raise ValueError(f"no input tensor has any position on seq_dim={dim}")

    def chunk_lengths(self, size: int) -> list[int]:
        return [min(size, self.length - start) for start in range(0, self.length, size)]

    def chunks(self, size: int) -> Iterator[Any]:
        for span in torch.arange(self.length).split(size):
            yield copy_inputs(self._at(span))

    def reversed(self) -> Stream:
        return Stream(self._at(torch.arange(self.length).flip(0)), self.dim)

    def join(self, outputs: list[Any], full: Any) -> tuple[Any, dict[str, list[int]]]:
        """One output, and the lengths of the pieces of each tensor by path.

        A tensor that already has its full shape in the last chunk, such as a state, stays as it is.
        """
        outputs = [output for output in outputs if output is not None] or [None]
        flat, wanted = [tensors_by_path(output) for output in outputs], tensors_by_path(full)
        lengths: dict[str, list[int]] = {}

        def concatenate(path: Path, last: Any) -> Any:
            key = format_path(path, whole=True)
            parts = [tensors[key] for tensors in flat if key in tensors]
            if key not in wanted or not parts or not self._length(wanted[key]):
                return last
            sizes = [self._length(part) for part in parts]
            if last.shape == wanted[key].shape and sum(sizes) != self._length(last):
                lengths[key] = []
                return last
            lengths[key] = sizes
            try:
                return torch.cat(parts, self.dim)
            except (RuntimeError, IndexError) as error:
                raise ValueError(
                    f"cannot join the chunks of {key} ({error}); pass combine="
                ) from None

        return map_arrays(outputs[-1], concatenate, ROOT), lengths

    def _length(self, tensor: torch.Tensor) -> int:
        return tensor.size(self.dim) if -tensor.ndim <= self.dim < tensor.ndim else 0

    def _at(self, positions: torch.Tensor) -> Any:
        def select(tensor: torch.Tensor) -> torch.Tensor:
            along = self._length(tensor) == self.length
            return tensor.index_select(self.dim, positions.to(tensor.device)) if along else tensor

        return map_tensors(self.inputs, select)


@dataclass
class Streamer:
    runner: Callable[..., Any]
    reset: Callable[[], object] | None
    init_state: Callable[[], Any] | None

    def start(self) -> Any:
        with torch.inference_mode():  # State that a run left can be written only in this mode.
            if self.reset:
                self.reset()
            return self.init_state() if self.init_state else None

    def run(self, stream: Stream, size: int) -> list[Any]:
        return list(self._outputs(stream, size))

    def beside(self, stream: Stream, other: Stream, size: int) -> list[Any]:
        """The outputs for ``stream``, run after ``other`` or, with explicit state, between its
        chunks."""
        if not self.init_state:
            self.run(other, size)
            return self.run(stream, size)
        theirs = itertools.chain(self._outputs(other, size), itertools.repeat(None))
        return [ours for _, ours in zip(theirs, self._outputs(stream, size), strict=False)]

    def _outputs(self, stream: Stream, size: int) -> Iterator[Any]:
        state = self.start()
        for chunk in stream.chunks(size):
            with torch.inference_mode():
                if self.init_state:
                    output, state = self._step(chunk, state)
                else:
                    output = call(self.runner, chunk)
            yield snapshot(output)

    def _step(self, chunk: Any, state: Any) -> tuple[Any, Any]:
        """Several inputs are spread if the runner has a parameter for each, besides the state."""
        several = isinstance(chunk, (Mapping, tuple, list))
        runner = getattr(self.runner, "forward", self.runner)
        names = list(inspect.signature(runner).parameters) if several else []
        rest = [name for name in names if isinstance(chunk, Mapping) and name not in chunk]
        if rest and chunk.keys() <= set(names):
            result = self.runner(**chunk, **{"state" if "state" in rest else rest[0]: state})
        elif isinstance(chunk, (tuple, list)) and len(names) > len(chunk):
            result = self.runner(*chunk, state)
        else:
            result = self.runner(chunk, state)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise ValueError(f"the runner must return (output, state), got {brief.repr(result)}")
        return result[0], result[1]
