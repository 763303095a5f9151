"""What counts as a container, and what its children are."""

from __future__ import annotations

import collections
import dataclasses
import functools
import io
import itertools
import types
from collections import abc
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pytest_torch._tensors import holders
from pytest_torch._tensors.arrays import is_numeric

MAX_ITERATOR_ITEMS = 1_000_000

SEQUENCE = "sequence"
MAPPING = "mapping"
SCALAR_TYPES = frozenset({type(None), bool, int, float, str})

_NOTHING: abc.Mapping[Any, Any] = types.MappingProxyType({})
_SEQUENCES = (abc.Sequence, abc.ValuesView, abc.ItemsView)
_TEXT_LIKE = (collections.UserString, memoryview, io.IOBase)
_CACHED_PROPERTIES = (functools.cached_property, torch.distributions.utils.lazy_property)
_MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Node(NamedTuple):
    """An opened container. Two can be compared if they have the same ``kind``."""

    kind: str
    items: abc.Mapping[Any, Any] = _NOTHING  # Reached as `[key]`.
    fields: abc.Mapping[str, Any] = _NOTHING  # Reached as `.name`.


def open_node(obj: Any) -> Node | None:
    """None for a leaf. An iterator is used up."""
    cls = type(obj)
    if cls is dict:
        return Node(MAPPING, obj)
    if cls is list or cls is tuple:
        return Node(SEQUENCE, dict(enumerate(obj)))
    if cls in SCALAR_TYPES:
        return None
    if isinstance(obj, torch.masked.MaskedTensor):
        return Node("MaskedTensor", fields={"data": obj.to_tensor(0), "mask": obj.get_mask()})
    if isinstance(obj, (torch.Tensor, holders.ATOMS, _TEXT_LIKE)):
        return None
    if isinstance(obj, np.ndarray):
        return _open_array(obj)
    if isinstance(obj, torch.nn.Module):
        return _open_module(obj)
    if is_cache(obj):
        return _open_cache(obj)
    if node := _open_container(obj):
        strays = holders.stray_attributes(obj, [*node.items.values(), *node.fields.values()])
        return node._replace(fields={**strays, **node.fields})
    return _open_object(obj)


def is_cache(obj: Any) -> bool:
    """Whether it is a transformers cache. Not all of them have one base class."""
    bases = type(obj).__mro__
    return any(b.__name__.endswith("Cache") and "transformers" in b.__module__ for b in bases)


def cached_fields(obj: Any, names: abc.Iterable[str]) -> dict[str, Any]:
    """Those of ``names`` that the object computes on first use, as a distribution does."""
    cached = (n for n in names if isinstance(getattr(type(obj), n, None), _CACHED_PROPERTIES))
    return {name: getattr(obj, name) for name in cached}


def read_iterator(iterator: abc.Iterator[Any]) -> list[Any]:
    items = list(itertools.islice(iterator, MAX_ITERATOR_ITEMS + 1))
    if len(items) > MAX_ITERATOR_ITEMS:
        raise ValueError(
            f"a {type(iterator).__name__} gave more than {MAX_ITERATOR_ITEMS:,} items; "
            "pass a list of those to check"
        )
    return items


def _open_container(obj: Any) -> Node | None:
    """Containers that say what their contents are."""
    name = type(obj).__name__
    if isinstance(obj, abc.Mapping):
        return Node(MAPPING, dict(obj.items()))
    if isinstance(obj, tuple) and hasattr(obj, "_fields"):
        return Node(name, fields=dict(zip(obj._fields, obj, strict=True)))
    if dataclasses.is_dataclass(obj):
        names = [field.name for field in dataclasses.fields(obj) if hasattr(obj, field.name)]
        return Node(name, fields={field: getattr(obj, field) for field in names})
    if isinstance(obj, _SEQUENCES):
        return Node(SEQUENCE, dict(enumerate(obj)))
    if isinstance(obj, abc.Set):
        return _open_set(obj)
    if registered := pytree.SUPPORTED_NODES.get(type(obj)):
        children, context = registered.flatten_fn(obj)
        return Node(name, dict(enumerate(children)), {"context": context})
    if isinstance(obj, abc.Iterator):
        return Node(SEQUENCE, dict(enumerate(read_iterator(obj))))
    return None


def _open_object(obj: Any) -> Node | None:
    """An object's own ``==`` is trusted if it has one, and no tensor that it could skip."""
    cls, name = type(obj), type(obj).__name__
    if hasattr(cls, "__array__") and not any(map(torch.is_tensor, holders.arrays_in([obj]))):
        # Such as JAX's arrays. Pandas keeps its labels in `axes`.
        labels = [list(axis) for axis in getattr(obj, "axes", ())]
        return Node(name, fields={"values": np.asarray(obj), "axes": labels})
    if cls is types.SimpleNamespace:
        return Node(name, fields=vars(obj))
    if holders.shows_all_state(obj):
        has_own_eq = any("__eq__" in vars(base) for base in cls.__mro__[:-1])
        if not has_own_eq or holders.holds_arrays(obj):
            return Node(name, fields=holders.attributes(obj))
    elif holders.holds_arrays(obj):
        return Node(name, dict(enumerate(holders.referents(obj))))
    return None


def _open_array(array: np.ndarray[Any, Any]) -> Node | None:
    if isinstance(array, np.ma.MaskedArray):
        return Node(
            "masked array", fields={"data": array.filled(0), "mask": np.ma.getmaskarray(array)}
        )
    if is_numeric(array):
        return None
    # Strings of any width are alike. Dates become numbers in their unit, so theirs must match.
    contents = array.dtype.name if array.dtype.kind in "mM" else array.dtype.type.__name__
    kind = f"{contents} array of shape {array.shape}"
    if array.dtype.names:
        return Node(kind, {name: array[name] for name in array.dtype.names})
    return Node(kind, dict(enumerate(array.reshape(-1).tolist())))


def _open_set(members: abc.Set[Any]) -> Node:
    """Tensors hash by identity, so the members that hold any are lined up by how they print."""
    printed = [([repr(array) for array in holders.arrays_in([m])], m) for m in members]
    ordered = sorted((entry for entry in printed if entry[0]), key=lambda entry: entry[0])
    return Node(
        "set",
        {member: member for arrays, member in printed if not arrays},
        {f"member{number}": member for number, (_, member) in enumerate(ordered)},
    )


def _open_module(module: torch.nn.Module) -> Node:
    """Its state by dotted name, with the buffers and plain attributes that are never saved."""
    state = {**module.state_dict(keep_vars=True), **dict(module.named_buffers())}
    state.update(module.named_parameters())
    children = dict(module.named_modules())
    known = [*state.values(), *children.values()]
    known_ids = set(map(id, known))
    for prefix, child in children.items():
        for name, value in vars(child).items():
            if name in _MODULE_REGISTRIES or id(value) in known_ids:
                continue
            if holders.holds_arrays(value) and holders.holds_arrays(value, avoiding=known):
                state[f"{prefix}.{name}".lstrip(".")] = value
    return Node(type(module).__name__, fields=state)


def _open_cache(cache: Any) -> Node:
    """A transformers cache, without the configs and streams that only say how it was made."""
    fields = {
        name: value
        for name, value in holders.attributes(cache).items()
        if isinstance(value, (int, list, type(None))) or holders.holds_arrays(value)
    }
    return Node(type(cache).__name__, fields=fields)
