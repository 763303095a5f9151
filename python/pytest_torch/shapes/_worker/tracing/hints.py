"""Evaluates annotations, and reduces them to the few kinds that the tracer tells apart."""

from __future__ import annotations

import ast
import builtins
import collections
import collections.abc as abc
import contextlib
import dataclasses
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pytest_torch.shapes._common import dims
from pytest_torch.shapes._common.outline import is_type_checking
from pytest_torch.shapes._worker import project

Kind = Literal["array", "union", "tuple", "repeated", "mapping", "record", "literal", "plain"]

_DEEPEST = 20
_REPEATED = (list, abc.Sequence, abc.Iterable, abc.Iterator, abc.Generator, abc.Collection)
_WRAPPERS = (typing.Annotated, typing.Final, typing.ClassVar)


@dataclass(frozen=True, eq=False)
class Hint:
    kind: Kind = "plain"
    type: Any = Any  # For an array, jaxtyping's class.
    items: tuple[Hint, ...] = ()
    labels: tuple[Any, ...] = ()  # A record's fields, a literal's values or a mapping's key type.
    error: str | None = None  # Why it could not be evaluated.

    @property
    def members(self) -> tuple[Hint, ...]:
        return self.items if self.kind == "union" else (self,)

    @property
    def axes(self) -> tuple[dims.Axis, ...]:
        return dims.parse(self.type.dim_str)

    @functools.cached_property
    def arrays(self) -> list[Hint]:
        return [self] if self.kind == "array" else [a for item in self.items for a in item.arrays]

    @property
    def names(self) -> set[str]:
        return {name for array in self.arrays for axis in array.axes for name in axis.names}

    def allows(self, dtype: str) -> bool:
        allowed = self.type.dtypes
        return not isinstance(allowed, tuple | list) or any(re.fullmatch(d, dtype) for d in allowed)


def read(
    annotation: Any, module: str, owner: type | None = None, within: tuple[Any, ...] = ()
) -> Hint:
    """``annotation`` may be syntax, a string or a value. Names are looked up in the module."""
    recursive = any(annotation is outer for outer in within) or len(within) > _DEEPEST
    if recursive or annotation is inspect.Parameter.empty:
        return Hint()
    try:
        return _read(annotation, module, owner, (*within, annotation))
    except Exception as error:
        return Hint(error=f"{type(error).__name__}: {error}")


def _read(value: Any, module: str, owner: type | None, within: tuple[Any, ...]) -> Hint:
    def inner(part: Any, where: str = module) -> Hint:
        return read(part, where, owner, within)

    origin, arguments = typing.get_origin(value), typing.get_args(value)
    if isinstance(value, ast.expr | str | typing.ForwardRef):
        text: Any = ast.unparse(value) if isinstance(value, ast.expr) else value
        return inner(eval(getattr(text, "__forward_arg__", text), {}, _namespace(module, owner)))
    if type(origin or value).__name__ == "TypeAliasType":
        return inner((origin or value).__value__, (origin or value).__module__)
    if isinstance(value, typing.NewType | typing.TypeVar):
        return inner(getattr(value, "__supertype__", None) or value.__bound__ or Any)  # type: ignore[union-attr]
    if isinstance(value, dataclasses.InitVar):
        return inner(value.type)
    if isinstance(value, type) and hasattr(value, "dim_str"):
        dims.parse(value.dim_str)
        return Hint("array", value)
    if origin in _WRAPPERS:
        return inner(arguments[0])
    if origin is Literal:
        return Hint("literal", labels=arguments)
    if origin in (typing.Union, types.UnionType):
        return Hint("union", items=tuple(m for part in arguments for m in inner(part).members))
    if arguments and (origin in _REPEATED or (origin is tuple and arguments[-1] is ...)):
        return Hint("repeated", origin, (inner(arguments[0]),))
    if arguments and origin is tuple:
        return Hint("tuple", tuple, tuple(map(inner, arguments)))
    if len(arguments) == 2 and isinstance(origin, type) and issubclass(origin, Mapping):
        return Hint("mapping", origin, (inner(arguments[1]),), arguments[:1])
    if _is_record(value):
        fields = {
            name: inner(annotation, base.__module__)
            for base in reversed(value.__mro__)
            for name, annotation in inspect.get_annotations(base).items()
        }
        if any(field.arrays for field in fields.values()):
            return Hint("record", value, tuple(fields.values()), tuple(fields))
    return Hint("plain", type(None) if value is None else origin or value)


def _is_record(value: Any) -> bool:
    if not isinstance(value, type):
        return False
    return (
        dataclasses.is_dataclass(value) or hasattr(value, "_fields") or typing.is_typeddict(value)
    )


class _ForTypeCheckers(Mapping[str, Any]):
    """What a module imports under ``TYPE_CHECKING``, imported when it is first needed."""

    def __init__(self, module: Any) -> None:
        self._module = module

    @functools.cached_property
    def _names(self) -> dict[str, Any]:
        names, filename = dict(vars(self._module)), self._module.__file__
        for block in filter(is_type_checking, project.source(filename).tree.body):
            for statement in vars(block)["body"]:
                with contextlib.suppress(Exception):
                    exec(compile(ast.Module([statement], []), filename, "exec"), names)
        return names

    def __getitem__(self, name: str) -> Any:
        return self._names[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@functools.cache
def _namespace(name: str, owner: type | None) -> Mapping[str, Any]:
    module = sys.modules[name]
    members = vars(owner).items() if owner else ()
    nested = {n: v for n, v in members if isinstance(v, type) or typing.get_origin(v)}
    layers: list[Any] = [nested, vars(module), vars(builtins), _ForTypeCheckers(module)]
    return collections.ChainMap(*layers)
