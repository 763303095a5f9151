"""Makes the tensors that an annotation describes."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import Any

import torch

from pytest_torch.shapes._common.dims import Axis
from pytest_torch.shapes._worker.meta import NeedsValues
from pytest_torch.shapes._worker.tracing.hints import Hint
from pytest_torch.shapes._worker.tracing.matching import Scope
from pytest_torch.shapes._worker.tracing.mode import MOST_ELEMENTS, TooLarge
from pytest_torch.shapes._worker.tracing.world import Choice, Origin, World

INTEGERS = Choice("integers", "", ("0 and 1", "1", "0", "counting"), "input", guessed=True)
_MASKS = Choice("masks", "", ("mixed", "True", "False"), "input")
_GIVEN = "_torchtyc_given"
_USUAL = ("float32", "int64", "bool", "complex64")
_OTHERS = ("bfloat16", "float16", "float64", "int32", "uint8", "int16", "int8", "complex128")


def is_computed(value: object) -> bool:
    return isinstance(value, torch.Tensor) and _GIVEN not in vars(value)


def can_make(hint: Hint) -> bool:
    kind = hint.type.array_type
    known = not isinstance(kind, type) or kind is Any or issubclass(kind, torch.Tensor)
    return (known or _is_numpy(hint)) and bool(_dtypes(hint))


class Tensors:
    def __init__(self, world: World, variadic_rank: int, hints: list[Hint]) -> None:
        self._world, self._rank = world, variadic_rank
        self._ellipses = sum("..." in array.type.dim_str for hint in hints for array in hint.arrays)
        self.variadics: dict[str, tuple[int, ...]] = {}
        # Beside a Float16 argument, the weights and the plain Float arguments may be float16 too.
        firsts = (found[0] for hint in hints for array in hint.arrays if (found := _dtypes(array)))
        options = list(dict.fromkeys(["float32", *(name for name in firsts if "float" in name)]))
        self.precision = options[
            world.choose(Choice("precision", "", options, "input", guessed=True))
        ]

    def make(self, hint: Hint, key: str, origin: Origin, arguments: Mapping[str, Any]) -> Any:
        world, name = self._world, key.rpartition(".")[2]
        broadcasts = any(axis.broadcast for axis in hint.axes) and world.choose(
            Choice(f"{key}#", name, ("at full size", "with 1 for each # axis"), origin, varies=True)
        )
        shape: list[int] = []
        for index, axis in enumerate(hint.axes):
            sizes = self._sizes(axis, f"_{name}[{index}]", arguments)
            if axis.variadic and not axis.body and self._may_be_empty(hint, key):
                continue
            shape += [1] * len(sizes) if broadcasts and axis.broadcast else sizes
        options = _dtypes(hint)
        dtype = options[world.choose(Choice(f"{key}:dtype", name, options, "input", guessed=True))]
        if dtype == "float32" and hint.allows(self.precision):
            dtype = self.precision
        if _is_numpy(hint) and not world.plan.real:
            raise NeedsValues("a NumPy array is passed")
        made = self._filled(shape, getattr(torch, dtype))
        setattr(made, _GIVEN, True)
        if hint.type.array_type is torch.nn.Parameter:
            return torch.nn.Parameter(made, made.is_floating_point())
        return made.numpy() if _is_numpy(hint) else made

    def _may_be_empty(self, hint: Hint, key: str) -> bool:
        """To jaxtyping each ``...`` stands alone, so that of a bias need not be the input's."""
        if self._ellipses < 2 and not any(axis.broadcast for axis in hint.axes):
            return False
        return bool(self._world.choose(Choice(f"{key}...", "", ("shared", "empty"), "input", True)))

    def _sizes(self, axis: Axis, anonymous: str, arguments: Mapping[str, Any]) -> list[int]:
        world = self._world
        if axis.variadic:
            names = (f"*{axis.body}[{index}]" for index in range(self._rank))
            self.variadics[f"*{axis.body}"] = tuple(world.size(name, "input") for name in names)
            return list(self.variadics[f"*{axis.body}"])
        for name in axis.names:
            world.size(name, "input")
        value = Scope(world.sizes, arguments).value(axis) if axis.body else None
        return [world.size(anonymous, "input") if value is None else value]

    def _filled(self, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
        if not self._world.plan.real:
            return torch.empty(shape, dtype=dtype, device="meta")
        if math.prod(shape) > MOST_ELEMENTS:
            raise TooLarge("an argument is too large to hold real values")
        draws = torch.rand(shape)
        if dtype.is_floating_point or dtype.is_complex:
            return (0.1 + 0.8 * draws).to(dtype)  # Fit for a logarithm or a probability.
        counting = torch.arange(shape[-1]).expand(shape) if shape else draws * 0 + 2
        fills = (draws < 0.5, draws < 1, draws < 0, counting)
        return (
            fills[self._world.choose(_MASKS if dtype is torch.bool else INTEGERS)].to(dtype).clone()
        )


def _is_numpy(hint: Hint) -> bool:
    return hint.type.array_type is getattr(sys.modules.get("numpy"), "ndarray", None)


def _dtypes(hint: Hint) -> list[str]:
    """One of each kind in its family."""
    others = (name for name in (*_OTHERS, *dir(torch)) if hint.allows(name))
    known = (name for name in others if isinstance(vars(torch).get(name), torch.dtype))
    return [name for name in _USUAL if hint.allows(name)] or [*filter(None, [next(known, None)])]
