"""Compares a value with its annotation, as jaxtyping would."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from pytest_torch.shapes._common.dims import Axis
from pytest_torch.shapes._common.findings import Span
from pytest_torch.shapes._worker.meta import dtype_name
from pytest_torch.shapes._worker.tracing import naming
from pytest_torch.shapes._worker.tracing.hints import Hint

_MOST_ITEMS = 100
_NEAREST_FIRST = ("dtype-mismatch", "shape-mismatch", "dim-inconsistent", "rank-mismatch")


@dataclass(frozen=True)
class Problem:
    """Sizes in its texts are marked, to be printed as names."""

    rule: str
    message: str
    span: Span = Span()  # noqa: RUF009 (immutable)
    expected: str | None = None
    got: str | None = None
    hint: str | None = None
    traceback: str | None = None
    sizes: tuple[int, ...] = ()  # Those that differ, if other sizes could mend it.
    suggestion: str | None = None


@dataclass
class Scope:
    sizes: dict[str, Any] = field(default_factory=dict)  # A variadic is "*name", with a tuple.
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def copy(self) -> Scope:
        return Scope(dict(self.sizes), self.arguments)

    def value(self, axis: Axis) -> int | None:
        """None if it rests on a name that nothing has bound."""
        if axis.name:
            return self.sizes.get(axis.name)
        try:
            return int(eval(eval(f"f{axis.body!r}", dict(self.arguments)), dict(self.sizes)))
        except (NameError, AttributeError, TypeError, SyntaxError, ArithmeticError):
            return None


def mismatch(value: Any, hint: Hint, scope: Scope, subject: str) -> Problem | None:
    """Binds in the scope the names that it is the first to see."""
    if not hint.arrays:
        return None
    if hint.kind == "array":
        return _array(value, hint, scope, subject)
    if hint.kind == "union":
        return _union(value, hint, scope, subject)
    if hint.kind == "tuple" or (hint.kind == "record" and issubclass(hint.type, tuple)):
        if not isinstance(value, tuple | list) or len(value) != len(hint.items):
            got = f"{len(value)} values" if isinstance(value, tuple | list) else _kind(value)
            return Problem("tuple-arity", f"{subject} is {got}, not a tuple of {len(hint.items)}")
    elif not isinstance(value, _container(hint)) or torch.is_tensor(value):
        wanted = hint.type.__name__
        return Problem("not-a-tensor", f"{subject} is {_kind(value)}, not a {wanted} of tensors")
    for label, item, part in _parts(value, hint):
        if problem := mismatch(item, part, scope, f"{subject}{label}"):
            return replace(problem, suggestion=None)
    return None


def _container(hint: Hint) -> Any:
    if hint.kind == "record":
        return dict if issubclass(hint.type, dict) else hint.type
    return Mapping if hint.kind == "mapping" else Iterable


def _parts(value: Any, hint: Hint) -> Iterator[tuple[str, Any, Hint]]:
    if hint.kind == "mapping":
        yield from ((f"[{key!r}]", item, hint.items[0]) for key, item in value.items())
    elif hint.kind == "record" and not isinstance(value, tuple | list):
        for name, part in zip(hint.labels, hint.items, strict=True):
            item = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
            if item is not None:
                yield f".{name}", item, part
    elif isinstance(value, tuple | list):  # An iterator would be used up.
        parts = (
            itertools.repeat(hint.items[0], _MOST_ITEMS) if hint.kind == "repeated" else hint.items
        )
        yield from ((f"[{i}]", *pair) for i, pair in enumerate(zip(value, parts, strict=False)))


def _union(value: Any, hint: Hint, scope: Scope, subject: str) -> Problem | None:
    problems = []
    for member in hint.items:
        if member.arrays:
            trying = scope.copy()
            if not (problem := mismatch(value, member, trying, subject)):
                scope.sizes.update(trying.sizes)
                return None
            problems.append(problem)
        elif _may_be(value, member):
            return None
    order = (*_NEAREST_FIRST, "tuple-arity", "not-a-tensor")
    return replace(min(problems, key=lambda problem: order.index(problem.rule)), suggestion=None)


def _may_be(value: Any, hint: Hint) -> bool:
    if hint.kind == "literal":
        return not torch.is_tensor(value) and value in hint.labels
    try:
        return isinstance(value, (int, float) if hint.type is float else hint.type)
    except TypeError:  # Any, or a protocol.
        return True


def _kind(value: Any) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"


def _array(value: Any, hint: Hint, scope: Scope, subject: str) -> Problem | None:
    wanted = hint.type.array_type
    wants_torch = isinstance(wanted, type) and issubclass(wanted, torch.Tensor)
    is_array = hasattr(value, "shape") and hasattr(value, "dtype")
    if not is_array or (wants_torch and not torch.is_tensor(value)):
        return Problem("not-a-tensor", f"{subject} is {_kind(value)}, not a tensor")
    shape, dtype, family = tuple(value.shape), dtype_name(value), hint.type.dtype.__name__
    found = _sizes(shape, hint.axes, scope, subject)
    expected, got = f"({', '.join(axis.text for axis in hint.axes)})", naming.shape(shape)
    if not hint.allows(dtype):
        if not found:
            found = Problem("dtype-mismatch", f"{subject} has dtype {dtype}, not {family}")
            expected, got = f"{family}[{expected}]", f"{dtype}[{got}]"
        kinds = {"bool": "Bool", "uint": "UInt", "int": "Int", "complex": "Complex"}
        family = next((name for kind, name in kinds.items() if dtype.startswith(kind)), "Float")
    if not found:
        return None
    dims = " ".join(map(naming.mark, shape))
    suggestion = f'{family}[{getattr(wanted, "__name__", "Tensor")}, "{dims}"]'
    return replace(found, expected=expected, got=got, suggestion=suggestion)


def _sizes(
    shape: tuple[int, ...], axes: tuple[Axis, ...], scope: Scope, subject: str
) -> Problem | None:
    singles = [axis for axis in axes if not axis.variadic]
    spare, variadic = len(shape) - len(singles), next((a for a in axes if a.variadic), None)
    if spare < 0 or (spare and not variadic):
        wanted = f"{'at least ' if variadic else ''}{len(singles)}"
        return Problem("rank-mismatch", f"{subject} has rank {len(shape)}, not {wanted}")
    start = axes.index(variadic) if variadic else 0
    positions = [*range(start), *range(start + spare, len(shape))]
    # Names first, so that an expression can use one that follows it.
    for position, axis in sorted(zip(positions, singles, strict=True), key=lambda p: not p[1].name):
        size = shape[position]
        if not axis.body or (axis.broadcast and size == 1):
            continue
        if axis.name:
            scope.sizes.setdefault(axis.name, size)
        if (value := scope.value(axis)) not in (None, size):
            message = f"axis {position} of {subject} is {naming.mark(size)}, not {axis.body}"
            return Problem("shape-mismatch", message, sizes=(size, value))
    if variadic and variadic.name:
        return _variadic(shape[start : start + spare], variadic, scope, subject)
    return None


def _variadic(sizes: tuple[int, ...], axis: Axis, scope: Scope, subject: str) -> Problem | None:
    name, loose = f"*{axis.name}", f"#*{axis.name}"
    known = scope.sizes.get(name, scope.sizes.get(loose, sizes))
    try:
        joint = tuple(torch.broadcast_shapes(known, sizes))
    except RuntimeError:
        joint = None
    fits_known = joint == known or name not in scope.sizes
    if joint is not None and fits_known and (joint == sizes or axis.broadcast):
        scope.sizes[loose if axis.broadcast else name] = joint
        return None
    message = f"{name} is {naming.shape(sizes)} in {subject}, but was {naming.shape(known)}"
    return Problem("dim-inconsistent", message, sizes=(*sizes, *known))
