"""Walks one tree, or two side by side. A container met again is not walked again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from pytest_torch._core.messages import mismatch
from pytest_torch._core.paths import FIELD, ITEM, TENSOR_ITEM, Path, format_path
from pytest_torch._kernels.memory import PLAIN_TYPES
from pytest_torch._tensors.nodes import SCALAR_TYPES, Node, cached_fields, is_cache, open_node

MAX_DEPTH = 256
ROOT = "output"

_COMMON_LEAVES = SCALAR_TYPES.union(PLAIN_TYPES)


class Entry(NamedTuple):
    """Two leaves at one path, or the ``problem`` that keeps what is there from being paired."""

    path: Path
    actual: Any
    expected: Any
    problem: str | None = None


def walk(
    tree: Any, root: str, enter: Callable[[Path, Any], bool], *, once: bool = True
) -> list[tuple[Path, Any]]:
    """The leaves in order. ``enter`` sees each object first, and makes it a leaf by refusing it.

    Without ``once``, a shared container is walked at each of its paths, and a cycle is too deep.
    """
    found: list[tuple[Path, Any]] = []
    opened: dict[int, Any] = {}  # Keeps each alive, so that its id is not reused.
    pending: list[tuple[Path, Any, int]] = [(root, tree, 0)]
    while pending:
        path, obj, depth = pending.pop()
        node = open_node(obj) if enter(path, obj) and id(obj) not in opened else None
        if node:
            _check_depth(path, depth)
            if once:
                opened[id(obj)] = obj
            pending += reversed(
                [
                    ((path, style, key), child, depth + 1)
                    for style, children in ((ITEM, node.items), (FIELD, node.fields))
                    for key, child in children.items()
                ]
            )
        elif id(obj) not in opened:
            found.append((path, obj))
    return found


def leaves(tree: Any, root: str = ROOT) -> list[tuple[Path, Any]]:
    return walk(tree, root, lambda path, obj: True)


def tensors_by_path(tree: Any, root: str = ROOT) -> dict[str, torch.Tensor]:
    found = walk(tree, root, lambda path, obj: not isinstance(obj, torch.nn.Module), once=False)
    return {format_path(p, whole=True): leaf for p, leaf in found if torch.is_tensor(leaf)}


def pair_by_path(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> list[Entry]:
    """Pairs two trees that are already flat."""
    entries = [
        Entry(path, actual.get(path), leaf, None if path in actual else "missing in actual")
        for path, leaf in expected.items()
    ]
    extra = (path for path in actual if path not in expected)
    return entries + [Entry(path, actual[path], None, "unexpected in actual") for path in extra]


def pair_up(actual: Any, expected: Any, root: str = ROOT, *, caches: bool = True) -> list[Entry]:
    if type(actual) in PLAIN_TYPES and type(expected) in PLAIN_TYPES:
        return [Entry(root, actual, expected)]
    pairing = _Pairing(caches)
    pairing.visit(root, actual, expected, 0)
    return pairing.entries


class _Pairing:
    def __init__(self, caches: bool) -> None:
        self._caches = caches
        self.entries: list[Entry] = []
        self._met: set[tuple[int, int]] = set()
        self._opened: dict[int, tuple[Any, Node | None]] = {}

    def visit(self, path: Path, actual: Any, expected: Any, depth: int) -> None:
        if type(actual) in _COMMON_LEAVES and type(expected) in _COMMON_LEAVES:
            self.entries.append(Entry(path, actual, expected))
            return
        if not self._caches and (is_cache(actual) or is_cache(expected)):
            return
        a, e = self._open(actual), self._open(expected)
        if a is None and e is None:
            self.entries.append(Entry(path, actual, expected))
        elif a is None or e is None or a.kind != e.kind:
            names = type(actual).__name__, type(expected).__name__
            if names[0] == names[1]:
                names = a.kind if a else names[0], e.kind if e else names[1]
            self.entries.append(Entry(path, actual, expected, mismatch("Type", *names)))
        elif (id(actual), id(expected)) not in self._met:
            _check_depth(path, depth)
            self._met.add((id(actual), id(expected)))
            for style, ours, theirs in _children(actual, a, expected, e):
                for key, child in theirs.items():
                    if key in ours:
                        self.visit((path, style, key), ours[key], child, depth + 1)
                    else:
                        missing = Entry((path, style, key), None, child, "missing in actual")
                        self.entries.append(missing)
                self.entries += [
                    Entry((path, style, key), child, None, "unexpected in actual")
                    for key, child in ours.items()
                    if key not in theirs
                ]

    def _open(self, obj: Any) -> Node | None:
        """Once per object, since an iterator can be read only once."""
        if id(obj) not in self._opened:
            self._opened[id(obj)] = obj, open_node(obj)
        return self._opened[id(obj)][1]


def _children(
    actual: Any, a: Node, expected: Any, e: Node
) -> list[tuple[str, Mapping[Any, Any], Mapping[Any, Any]]]:
    """Each way of reaching children, with those of the two sides by key."""
    children = [(ITEM, a.items, e.items)]
    if a.items.keys() != e.items.keys():
        (ours, our_rest), (theirs, their_rest) = _split(a.items, e.items), _split(e.items, a.items)
        children = [(ITEM, ours, theirs), (TENSOR_ITEM, our_rest, their_rest)]
    if a.fields or e.fields:
        our_cached = cached_fields(actual, e.fields.keys() - a.fields.keys())
        their_cached = cached_fields(expected, a.fields.keys() - e.fields.keys())
        children.append((FIELD, {**a.fields, **our_cached}, {**e.fields, **their_cached}))
    return children


def _split(
    items: Mapping[Any, Any], others: Mapping[Any, Any]
) -> tuple[dict[Any, Any], dict[int, Any]]:
    """Sets apart, by order, the items under tensors that the other side does not have as keys.

    The states of two optimizers are keyed by each one's own parameters.
    """
    apart = {k: v for k, v in items.items() if isinstance(k, torch.Tensor) and k not in others}
    return {k: v for k, v in items.items() if k not in apart}, dict(enumerate(apart.items()))


def _check_depth(path: Path, depth: int) -> None:
    if depth >= MAX_DEPTH:
        start = format_path(path)[:60]
        raise ValueError(f"containers are nested more than {MAX_DEPTH} deep, at {start}...")
