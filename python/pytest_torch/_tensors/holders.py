"""Finds the tensors and arrays that an arbitrary object holds, without running any of its code."""

from __future__ import annotations

import contextlib
import enum
import gc
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

ARRAYS = (torch.Tensor, np.ndarray)

# Never looked into. Classes, modules and frames lead to everything in the process.
ATOMS = (
    *(type(None), int, float, complex, str, bytes, bytearray, range, np.generic, enum.Enum),
    *(torch.dtype, torch.device, type, types.ModuleType, types.FrameType),
)


def referents(obj: Any) -> list[Any]:
    """What ``obj`` points to. Code is followed to what it captured, never to its globals."""
    if isinstance(obj, types.FunctionType):
        return [obj.__code__, obj.__closure__, obj.__defaults__, obj.__kwdefaults__]
    if isinstance(obj, types.GeneratorType):
        return []
    return [part for part in gc.get_referents(obj) if part is not type(obj)]


def arrays_in(roots: Iterable[Any], avoiding: Iterable[Any] = ()) -> Iterator[Any]:
    """The arrays that can be reached from ``roots`` without passing through ``avoiding``."""
    pending, seen = list(roots), {id(obj) for obj in avoiding}
    while pending:
        obj = pending.pop()
        if isinstance(obj, ATOMS) or id(obj) in seen:
            continue
        seen.add(id(obj))
        if isinstance(obj, ARRAYS):
            yield obj
        else:
            pending += referents(obj)


def holds_arrays(obj: Any, avoiding: Iterable[Any] = ()) -> bool:
    return next(arrays_in([obj], avoiding), None) is not None


def attributes(obj: Any) -> dict[str, Any]:
    """The instance's own attributes, in its dict or in slots."""
    found = dict(getattr(obj, "__dict__", ()))
    for cls in type(obj).__mro__:
        if "__slots__" in vars(cls):
            for name, slot in vars(cls).items():
                if isinstance(slot, types.MemberDescriptorType):
                    with contextlib.suppress(AttributeError):
                        found[name] = slot.__get__(obj)
    return found


def stray_attributes(obj: Any, known: Iterable[Any]) -> dict[str, Any]:
    """The attributes of a container that hold arrays beyond those among its ``known`` contents."""
    candidates = {k: v for k, v in attributes(obj).items() if not isinstance(v, ATOMS)}
    if not candidates:
        return {}
    known = [obj, *known]
    known_ids = set(map(id, known))
    candidates = {k: v for k, v in candidates.items() if id(v) not in known_ids}
    suspects = {k: v for k, v in candidates.items() if holds_arrays(v, avoiding=known)}
    if suspects:
        known += arrays_in(known[1:], avoiding=[obj])
    return {k: v for k, v in suspects.items() if holds_arrays(v, avoiding=known)}


def shows_all_state(obj: Any) -> bool:
    """Whether the attributes are all there is: no class written in C keeps more."""
    allocators = (vars(cls).get("__new__") for cls in type(obj).__mro__[:-1])
    native = any(isinstance(allocator, types.BuiltinFunctionType) for allocator in allocators)
    return not native and (hasattr(obj, "__dict__") or hasattr(obj, "__slots__"))
