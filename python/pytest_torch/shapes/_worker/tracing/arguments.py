"""Invents the arguments of a call, and builds the objects among them."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from pytest_torch.shapes._worker import project
from pytest_torch.shapes._worker.tracing import tensors
from pytest_torch.shapes._worker.tracing.hints import Hint
from pytest_torch.shapes._worker.tracing.signatures import REQUIRED, Parameter, parameters_of
from pytest_torch.shapes._worker.tracing.world import Choice, Origin, World

_DEEPEST_OBJECT = 4
_MOST_SUBCLASSES = 4
_CONFIG_NAMES = ("config", "cfg", "conf", "args", "hparams", "params")
_INTEGER = re.compile(r"(n|num|d)_\w+|\w+_(index|idx|dim|size|features|channels|len)|dim|depth")
_OMITTED = object()


class Unresolved(Exception):
    """There is no way to make an argument."""


class _Option(NamedTuple):
    label: str
    make: Callable[[], Any]


class Builder:
    """``dims`` are the annotations' names: an integer that is called by one takes its size."""

    def __init__(
        self, world: World, made: tensors.Tensors, dims: set[str], factories: Mapping[str, str]
    ) -> None:
        self._world, self._tensors, self._factories, self.dims = world, made, factories, dims
        self._building: list[Any] = []
        self.values: dict[str, Any] = {}  # The latest by each name, for "{name}" in an annotation.
        self.invented_objects = False  # Other than configs, which say what their fields mean.

    def instance(self, cls: type) -> Any:
        options = self._objects(cls, "constructor")
        choice = Choice("self", "", [option.label for option in options], "field")
        return options[self._world.choose(choice)].make()

    def arguments(
        self, parameters: Sequence[Parameter], owner: str, origin: Origin, module: str
    ) -> tuple[list[Any], dict[str, Any]]:
        """Tensors come last, since their annotations may use the other arguments."""
        given = {}
        for parameter in sorted(parameters, key=lambda parameter: bool(parameter.hint.arrays)):
            given[parameter] = self._argument(
                parameter, f"{owner}.{parameter.name}", origin, module
            )
            omitted = given[parameter] is _OMITTED
            self.values[parameter.name] = parameter.default if omitted else given[parameter]
        positional: list[Any] = []
        named: dict[str, Any] = {}
        in_order = origin == "call"  # Wrappers and hooks expect tensors by position.
        for parameter in parameters:
            value, kind = given[parameter], parameter.kind
            if value is _OMITTED:
                in_order = False
            elif kind is kind.VAR_POSITIONAL:
                positional += value
            elif kind is kind.POSITIONAL_ONLY or (in_order and kind is not kind.KEYWORD_ONLY):
                positional.append(value)
            else:
                named[parameter.name] = value
        return positional, named

    def _argument(self, parameter: Parameter, key: str, origin: Origin, module: str) -> Any:
        hint, name, kind = parameter.hint, parameter.name, parameter.kind
        if kind is kind.VAR_KEYWORD or (kind is kind.VAR_POSITIONAL and not hint.arrays):
            return _OMITTED
        if kind is kind.VAR_POSITIONAL:
            parameter = Parameter(name, Hint("repeated", tuple, (hint,)))
        if not (options := self._options(parameter, key, origin, module)):
            kind_name = getattr(hint.type, "__name__", "this type")
            why = f"is annotated {kind_name}" if hint.type is not Any else "has no type"
            raise Unresolved(f"no value can be made for {name}, which {hint.error or why}")
        is_flag = any(m.type is bool for m in hint.members) or type(parameter.default) is bool
        varies = origin == "call" and (bool(hint.arrays) or is_flag)
        guessed = parameter.default is REQUIRED and not varies and name not in self.dims
        labels = [option.label for option in options]
        chosen = self._world.choose(Choice(key, name, labels, origin, guessed, varies))
        values = self._world.plan.values
        return values[key] if key in values else options[chosen].make()

    def _options(
        self, parameter: Parameter, key: str, origin: Origin, module: str
    ) -> list[_Option]:
        name, default, members = parameter.name, parameter.default, parameter.hint.members
        untyped = parameter.hint.type is Any and parameter.hint.kind == "plain"
        if untyped and type(default) in (bool, int, float, str):
            members = (Hint(type=type(default)),)
        types = [member.type for member in members]
        kept = [] if default is REQUIRED else [_Option(repr(default), lambda: _OMITTED)]
        device = "cpu" if self._world.plan.real else "meta"
        if (factory := self._factories.get(name)) and not parameter.hint.arrays:
            return [_Option(factory, partial(self._build, None, "field", factory))]
        if name in self.dims and (int in types or (types == [Any] and default in (REQUIRED, None))):
            return [_Option(name, partial(self._world.size, name, origin)), *kept]
        if torch.device in types or (name == "device" and (str in types or untyped)):
            return [_given(torch.device(device) if str not in types else device), *kept]
        if torch.dtype in types or (name == "dtype" and types == [Any] and not kept):
            return [_given(getattr(torch, self._tensors.precision)), *kept]
        if type(default) is int and default > 1 and int in types:
            return [_Option(repr(default), partial(self._world.size, key, origin, default))]
        if untyped and not kept and _INTEGER.fullmatch(name):
            members = (Hint(type=int),)
        if untyped and not kept and name in _CONFIG_NAMES:
            members = tuple(Hint(type=cls) for cls in _configs_near(self._building, module))
        ordered = sorted(members, key=lambda member: (member.type is type(None), not member.arrays))
        found = [option for m in ordered for option in self._inventions(m, name, key, origin)]
        return [*kept, *(option for option in found if option.label != repr(default))]

    def _inventions(self, hint: Hint, name: str, key: str, origin: Origin) -> list[_Option]:
        kind = hint.type
        if hint.kind == "array":
            make = partial(self._tensors.make, hint, key, origin, self.values)
            label = f'{kind.dtype.__name__}["{kind.dim_str}"]'
            return [_Option(label, make)] if tensors.can_make(hint) else []
        if hint.kind in ("tuple", "repeated", "mapping"):
            return list(self._containers(hint, name, key, origin))
        if hint.kind == "literal" or isinstance(kind, enum.EnumMeta):
            return [_given(value) for value in hint.labels or kind]
        if kind is int:
            size = _Option(name, partial(self._world.size, name, origin))
            axes = [_given(-1), _given(0), _given(1)] if name in ("dim", "axis") else []
            return [*axes, size] if origin == "call" else [size, *axes]
        plain = {bool: (False, True), float: (1.0, 0.5), str: ("",), type(None): (None,)}
        if kind in plain:
            return [_given(value) for value in plain[kind]]
        if self._factory(kind) or (_is_buildable(kind) and kind not in self._building):
            return self._objects(kind, "field") if len(self._building) < _DEEPEST_OBJECT else []
        return []

    def _containers(self, hint: Hint, name: str, key: str, origin: Origin) -> Iterator[_Option]:
        items = hint.items * 2 if hint.kind == "repeated" else hint.items
        parts = [
            [
                o
                for m in item.members
                for o in self._inventions(m, f"{name}[{i}]", f"{key}[{i}]", origin)
            ]
            for i, item in enumerate(items)
        ]
        if not all(parts) or (hint.kind == "mapping" and not hint.arrays):
            return
        if hint.kind == "mapping":
            yield _Option(
                "a dict", lambda: {0 if hint.labels == (int,) else "key": parts[0][0].make()}
            )
        else:
            container = tuple if hint.type is tuple else list
            yield _Option(f"a {container.__name__}", lambda: container(p[0].make() for p in parts))

    def _objects(self, cls: type, origin: Origin) -> list[_Option]:
        """The class, then the project's subclasses, in case it is only a base."""
        family: list[Any] = [cls]
        for member in family:
            family += [c for c in member.__subclasses__() if project.owns(project.file_of(c))]
        usable = [c for c in dict.fromkeys(family) if self._factory(c) or not inspect.isabstract(c)]
        chosen = usable[: _MOST_SUBCLASSES + 1] or [cls]
        return [_Option(f"a {c.__name__}", partial(self._build, c, origin)) for c in chosen]

    def _factory(self, cls: Any) -> str | None:
        dotted = f".{getattr(cls, '__module__', '')}.{getattr(cls, '__qualname__', '')}"
        return next(
            (to for name, to in self._factories.items() if dotted.endswith(f".{name}")), None
        )

    def _build(self, cls: Any, origin: Origin, factory: str | None = None) -> Any:
        factory = factory or self._factory(cls)
        maker = pkgutil.resolve_name(factory) if factory else cls
        self.invented_objects |= origin == "field" and not factory and not _is_config(cls)
        self._building.append(cls)
        try:
            given = self.arguments(parameters_of(maker), maker.__name__, origin, maker.__module__)
        finally:
            self._building.pop()
        built = maker(*given[0], **given[1])
        for name in self.dims:
            with contextlib.suppress(Exception):
                if type(size := getattr(built, name)) is int and size > 0:
                    self._world.suggested.setdefault(name, size)
                    if name in self._world.sizes and _is_config(cls):  # It may round or derive it.
                        self._world.sizes[name] = size
        return built


def _given(value: Any) -> _Option:
    return _Option(repr(value), lambda: value)


def _is_config(cls: Any) -> bool:
    if not isinstance(cls, type) or issubclass(cls, torch.nn.Module):
        return False
    marks = ("model_fields", "__fields__", "_fields", "__attrs_attrs__", "attribute_map")
    named = cls.__name__.endswith(("Config", "Cfg", "Args"))
    return named or dataclasses.is_dataclass(cls) or any(hasattr(cls, mark) for mark in marks)


def _is_buildable(cls: Any) -> bool:
    if not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
        return False
    is_layer = issubclass(cls, torch.nn.Module) and cls.forward is not torch.nn.Module.forward
    return _is_config(cls) or project.owns(project.file_of(cls)) or is_layer


def _configs_near(building: list[Any], module: str) -> list[type]:
    """For a parameter called ``config`` that has no annotation."""
    declared = getattr(building[-1], "config_class", None) if building else None
    near = [declared] if declared else vars(sys.modules[module]).values()
    return [c for c in near if _is_config(c) and c.__name__.endswith(("Config", "Cfg", "Args"))]
