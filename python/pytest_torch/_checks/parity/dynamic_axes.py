"""The axes that an ONNX export declares dynamic, and inputs with another size on each."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from pytest_torch._core.messages import raised
from pytest_torch._tensors.inputs import (
    Model,
    input_tensors,
    map_tensors,
    reference_output,
    spread,
)


class Axis(NamedTuple):
    """``declared`` is a name, a ``torch.export.Dim`` or one of its hints."""

    input: int
    dim: int
    declared: Any

    @property
    def name(self) -> str | None:
        named = self.declared if isinstance(self.declared, str) else None
        return named or getattr(self.declared, "__name__", None)


def named_arguments(model: Model, inputs: Any) -> dict[str, Any]:
    """By the name of the parameter that each fills, in the order of the signature."""
    args, kwargs = spread(inputs)
    parameters = inspect.signature(getattr(model, "forward", model)).parameters
    names = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    positional = {names[i] if i < len(names) else f"input_{i}": a for i, a in enumerate(args)}
    return {**positional, **{k: kwargs[k] for k in parameters if k in kwargs}, **kwargs}


def from_dynamic_axes(
    declared: Mapping[str, Any], names: Sequence[str], output_names: Sequence[str]
) -> list[Axis]:
    if unknown := declared.keys() - {*names, *output_names}:
        raise ValueError(f"dynamic_axes names {min(unknown)!r}, but the inputs are {list(names)}")
    return [
        Axis(number, dim, dims[dim] if isinstance(dims, Mapping) else f"{name}_{dim}")
        for number, name in enumerate(names)
        for dims in [declared.get(name, ())]
        for dim in dims
    ]


def from_dynamic_shapes(declared: Any, arguments: Mapping[str, Any]) -> list[Axis]:
    """``declared`` mirrors the arguments, by name or in order."""
    if not isinstance(declared, Mapping):
        declared = dict(zip(arguments, declared, strict=False))
    if unknown := declared.keys() - arguments.keys():
        raise ValueError(f"dynamic_shapes names {min(unknown)!r}, not one of {list(arguments)}")
    return [
        Axis(number, dim, entry)
        for number, spec in enumerate(_specs(arguments, declared))
        for dim, entry in (spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()))
        if entry is not None and not isinstance(entry, int) and "STATIC" not in repr(entry)
    ]


def resized_inputs(
    model: Model, input_sets: Sequence[Any], axes: Sequence[Axis]
) -> Iterator[tuple[str, Any, Any]]:
    """For each dynamic size that no input set varies: where it is, new inputs and their output."""
    inputs, *others = input_sets
    sizes = [[tensor.shape for _, tensor in input_tensors(given)] for given in input_sets]

    def size_of(axis: Axis, input_set: int = 0) -> int:
        return int(sizes[input_set][axis.input][axis.dim])

    groups: dict[str, list[Axis]] = {}
    for axis in axes:
        groups.setdefault(axis.name or f"dim {axis.dim} of input {axis.input}", []).append(axis)
    for name, group in groups.items():
        size = size_of(group[0])
        if any(size_of(group[0], number + 1) != size for number in range(len(others))):
            continue
        # Axes can be bound together although their names differ.
        alike = [axis for axis in axes if size_of(axis) == size]
        same_dim = [axis for axis in alike if axis.dim == group[0].dim]
        tries = [(g, n) for g in (group, same_dim, alike) for n in _other_sizes(size, group[0])]
        problem = "its range has no other size"
        for moved, other in tries:
            resized = _resized(inputs, moved, other)
            try:
                expected = reference_output(model, resized)
            except Exception as error:
                problem = f"at size {other} the model itself raises {raised(error)}"
                continue
            yield f" with dynamic axis {name!r} at {other} instead of {size}", resized, expected
            break
        else:
            raise ValueError(
                f"found no second size to try on dynamic axis {name!r}: {problem}. "
                "Pass a further input set that has one"
            )


def _specs(value: Any, spec: Any) -> Iterator[Any]:
    """That of each tensor in the value."""
    if torch.is_tensor(value):
        yield spec
    elif isinstance(value, Mapping):
        for key, child in value.items():
            yield from _specs(child, (spec or {}).get(key))
    elif isinstance(value, (list, tuple)):
        for number, child in enumerate(value):
            yield from _specs(child, spec[number] if spec else None)
    else:
        yield from (None for _ in input_tensors(value))


def _other_sizes(size: int, axis: Axis) -> list[int]:
    """Smaller first, since a length often has a limit. 1 comes last: it hides broadcasting bugs."""
    low, high = getattr(axis.declared, "min", None) or 1, getattr(axis.declared, "max", None)
    near = sorted([size - 1, size + 1, size * 2, size // 2], key=lambda other: other < 2)
    return [n for n in near if n != size and low <= n and (high is None or n <= high)]


def _resized(inputs: Any, axes: Sequence[Axis], size: int) -> Any:
    """By cutting or repeating, so that ids and masks stay valid."""
    numbers = iter(range(len(input_tensors(inputs))))

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        number = next(numbers)
        for axis in axes:
            if axis.input == number:
                tensor = tensor.index_select(axis.dim, torch.arange(size) % tensor.size(axis.dim))
        return tensor

    return map_tensors(inputs, resize)
