"""Declares what an output must look like, and checks it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pytest_torch._checks import ranges
from pytest_torch._core.messages import itemize, mismatch
from pytest_torch._core.paths import FIELD, ITEM, Path, format_path
from pytest_torch._core.tolerances import non_negative
from pytest_torch._tensors import values
from pytest_torch._tensors.finite import nonfinite_problems
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.nodes import SEQUENCE, Node, open_node
from pytest_torch._tensors.trees import ROOT, walk


@dataclass(frozen=True)
class TensorSpec:
    """What one tensor must be. Whatever is None goes unchecked.

    Attributes:
        shape: Sizes, symbols such as ``"B"``, None for any size, and at most one ``...``.
        dtype: A dtype, or a tuple of those allowed.
        finite: Whether NaN and Inf fail.
        min: An inclusive bound, rounded to the tensor's dtype as ``tensor >= min`` would.
        max: Likewise.
    """

    shape: Sequence[Any] | None = None
    dtype: torch.dtype | tuple[torch.dtype, ...] | None = None
    finite: bool = True
    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        if self.shape is not None:
            _check_shape(self.shape)
        if not all(isinstance(dtype, torch.dtype) for dtype in _allowed_dtypes(self)):
            raise ValueError(f"dtype must be a torch dtype or a tuple of them, got {self.dtype!r}")
        low = -math.inf if self.min is None else self.min
        if not low <= (math.inf if self.max is None else self.max):
            raise ValueError(f"no value lies between min={self.min} and max={self.max}")


@dataclass(frozen=True)
class Probabilities(TensorSpec):
    """Values from 0 to 1 that sum to 1 over ``dim``; with ``log``, their logarithms.

    The rounding of the tensor's dtype is allowed on top of ``atol``.
    """

    dim: int = -1
    atol: float = 1e-4
    log: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        non_negative("atol", self.atol)


def assert_output_spec(output: Any, spec: Any, **dims: int) -> dict[str, int]:
    """Assert that the output fits ``spec``, a tree of `TensorSpec` shaped like it.

    None entries and unlisted keys are ignored. Each symbol takes its size from ``dims`` or where
    it first appears, and must keep it. Returns the sizes of the symbols.
    """
    __tracebackhide__ = True
    for name, size in dims.items():
        if not _is_size(size):
            raise ValueError(f"the size of {name} must be a non-negative integer, got {size!r}")
    sizes, problems = dict(dims), []
    finder = _Finder(output)
    for path, tensor_spec in _tensor_specs(spec):
        path, leaf = finder.find(path)
        if leaf is _MISSING:
            problems.append(f"{format_path(path)}: missing in the output")
        elif not isinstance(leaf, ARRAYS):
            problems.append(
                f"{format_path(path)}: {mismatch('Type', type(leaf).__name__, 'Tensor')}"
            )
        else:
            problems += _tensor_problems(path, values.as_tensor(leaf), tensor_spec, sizes)
    if problems := list(dict.fromkeys(problems)):
        header = f"Output does not match its spec: {len(problems)} problem(s)"
        raise AssertionError(itemize(header, problems))
    return sizes


_MISSING = object()


class _Finder:
    """Follows a spec's paths in the output. A key may name a field, and a position one too."""

    def __init__(self, output: Any) -> None:
        self._output = output
        self._opened: dict[int, Node | None] = {}

    def find(self, wanted: Path) -> tuple[Path, Any]:
        if isinstance(wanted, str):
            return wanted, self._output
        path, parent = self.find(wanted[0])
        if parent is _MISSING:
            return path, parent
        if id(parent) not in self._opened:
            self._opened[id(parent)] = open_node(parent)
        node, key = self._opened[id(parent)] or Node(SEQUENCE), wanted[2]
        if key in node.items:
            return (path, ITEM, key), node.items[key]
        if isinstance(key, int) and isinstance(parent, tuple) and 0 <= key < len(node.fields):
            key = list(node.fields)[key]
        if key in node.fields:
            return (path, FIELD, key), node.fields[key]
        return (path, *wanted[1:]), _MISSING


def _tensor_specs(spec: Any) -> list[tuple[Path, TensorSpec]]:
    found = walk(spec, ROOT, lambda _, obj: not isinstance(obj, TensorSpec), once=False)
    specs = [(path, leaf) for path, leaf in found if leaf is not None]
    for path, leaf in specs:
        if not isinstance(leaf, TensorSpec):
            raise ValueError(
                f"the spec of {format_path(path)} must be a TensorSpec or None, got {leaf!r}"
            )
    if not specs:
        raise ValueError("spec holds no TensorSpec, so nothing would be checked")
    return specs


def _tensor_problems(
    path: Path, tensor: torch.Tensor, spec: TensorSpec, sizes: dict[str, int]
) -> list[str]:
    found: list[str] = []
    if spec.shape is not None:
        found += _shape_problems(values.shape_of(tensor), list(spec.shape), sizes)
    if spec.dtype is not None and tensor.dtype not in (allowed := _allowed_dtypes(spec)):
        found.append(mismatch("Dtype", tensor.dtype, " or ".join(map(str, allowed))))
    if spec.min is not None or spec.max is not None:
        found += ranges.bound_problems(values.readable(tensor, path), spec.min, spec.max)
    if isinstance(spec, Probabilities):
        readable = values.readable(tensor, path)
        found += ranges.probability_problems(readable, spec.dim, spec.atol, spec.log)
    nonfinite = nonfinite_problems([(path, tensor)]) if spec.finite else []
    return [f"{format_path(path)}: {problem}" for problem in found] + nonfinite


def _shape_problems(
    shape: tuple[Any, ...], wanted: list[Any], sizes: dict[str, int]
) -> Iterator[str]:
    written = ", ".join("..." if item is ... else str(item) for item in wanted)
    differs = mismatch("Shape", shape, f"({written}{',' * (len(wanted) == 1)})")
    if ... in wanted and len(shape) >= len(wanted) - 1:
        at = wanted.index(...)
        wanted[at : at + 1] = [None] * (len(shape) - len(wanted) + 1)
    if len(shape) != len(wanted):
        yield f"{differs}: it has {len(shape)} dims"
        return
    for dim, (size, item) in enumerate(zip(shape, wanted, strict=True)):
        if isinstance(item, str):
            if size is not None and size != sizes.setdefault(item, size):
                yield f"{differs}: dim {dim} is {size}, but {item}={sizes[item]}"
        elif item is not None and size != item:
            yield f"{differs}: dim {dim} is {size}, expected {item}"


def _allowed_dtypes(spec: TensorSpec) -> tuple[Any, ...]:
    if spec.dtype is None:
        return ()
    return tuple(spec.dtype) if isinstance(spec.dtype, (tuple, list)) else (spec.dtype,)


def _is_size(item: Any) -> bool:
    return isinstance(item, numbers.Integral) and int(item) >= 0


def _check_shape(shape: Any) -> None:
    if not isinstance(shape, (tuple, list)):
        raise ValueError(f"shape must be a tuple such as ('B', 10), got {shape!r}")
    for item in shape:
        if not (item is None or item is ... or isinstance(item, str) or _is_size(item)):
            raise ValueError(
                f"shape items are sizes, symbols, None (any size) or ..., got {item!r}"
            )
    if shape.count(...) > 1:
        raise ValueError(f"shape may hold at most one ..., got {shape!r}")
