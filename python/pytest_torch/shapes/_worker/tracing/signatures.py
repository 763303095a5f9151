"""The parameters of targets and of constructors, with their annotations evaluated."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_torch.shapes._common.outline import Function
from pytest_torch.shapes._worker import project
from pytest_torch.shapes._worker.tracing.hints import Hint, read

REQUIRED = inspect.Parameter.empty
_COMPUTED = object()


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    hint: Hint
    default: Any = REQUIRED
    kind: inspect._ParameterKind = inspect.Parameter.POSITIONAL_OR_KEYWORD


@dataclass(frozen=True, eq=False)
class Annotated:
    """A function of the project, and what its annotations evaluate to."""

    function: Function
    module: str
    owner: type | None

    @functools.cached_property
    def hints(self) -> dict[ast.expr | None, Hint]:
        nodes = (None, *self.function.annotations)
        return {node: read(node, self.module, self.owner) if node else Hint() for node in nodes}

    @property
    def returns(self) -> Hint:
        return self.hints[self.function.node.returns]

    @functools.cached_property
    def names(self) -> set[str]:
        return {name for hint in self.hints.values() for name in hint.names}

    @functools.cached_property
    def parameters(self) -> list[Parameter]:
        given, kinds = self.function.node.args, inspect.Parameter
        positional = [*given.posonlyargs, *given.args]
        defaults: dict[ast.arg, Any] = dict(
            zip(positional[::-1], given.defaults[::-1], strict=False)
        )
        defaults |= dict(zip(given.kwonlyargs, given.kw_defaults, strict=True))
        special: dict[Any, Any] = dict.fromkeys(given.posonlyargs, kinds.POSITIONAL_ONLY)
        special |= dict.fromkeys(given.kwonlyargs, kinds.KEYWORD_ONLY)
        special |= {given.vararg: kinds.VAR_POSITIONAL, given.kwarg: kinds.VAR_KEYWORD}
        found = []
        for node in self.function.parameters:
            hint, default = self.hints[node.annotation], _literal(defaults.get(node))
            if "overload" in self.function.decorators and not node.annotation:
                hint = self._implemented.get(node.arg, hint)
            elif "overload" in self.function.decorators and hint.kind == "literal":
                default = REQUIRED  # The implementation's default may belong to another overload.
            found.append(
                Parameter(node.arg, hint, default, special.get(node, kinds.POSITIONAL_OR_KEYWORD))
            )
        return found

    @functools.cached_property
    def _implemented(self) -> dict[str, Hint]:
        """For an overload, the hints of the implementation's parameters."""
        functions = project.source(sys.modules[self.module].__file__ or "").functions
        last = [function for function in functions if function.name == self.function.name][-1]
        return {p.arg: read(p.annotation or Any, self.module, self.owner) for p in last.parameters}


@functools.cache
def annotated(function: Function, module: str, owner: type | None) -> Annotated:
    return Annotated(function, module, owner)


@functools.cache
def methods(cls: type) -> list[Annotated]:
    """Those that the project wrote, for the class and its bases."""
    return [
        annotated(function, base.__module__, base)
        for base in cls.__mro__
        if (filename := project.file_of(base)) and project.owns(filename)
        for function in project.source(filename).functions
        if function.name.rpartition(".")[0] == base.__qualname__
    ]


@functools.cache
def parameters_of(maker: Any) -> list[Parameter]:
    """Of a function or class. A constructor's ``*args`` and ``**kwargs`` lead on to its base's."""
    if not isinstance(maker, type):
        return list(_declared(maker, maker.__module__, None))
    bases = [base for base in maker.__mro__[:-1] if "__init__" in vars(base)]
    if not bases or hasattr(maker, "__signature__"):  # A named tuple, or a pydantic model.
        return list(_declared(maker, maker.__module__, maker)) if maker is not object else []
    found: dict[str, Parameter] = {}
    positional, named = 0, set[str]()
    for base in bases:
        own = list(_declared(vars(base)["__init__"], base.__module__, base))[1:]
        for parameter in own[positional:]:
            if parameter.name not in named and not _is_open(parameter):
                found.setdefault(parameter.name, parameter)
        forwarded = _forwarding(base)
        if not any(map(_is_open, own)) or not forwarded:
            break
        positional = sum(not isinstance(argument, ast.Starred) for argument in forwarded.args)
        positional -= "super(" not in ast.unparse(forwarded.func)
        named |= {keyword.arg for keyword in forwarded.keywords if keyword.arg}
    return list(found.values())


def _declared(function: Any, module: str, owner: type | None) -> Iterator[Parameter]:
    for name, parameter in inspect.signature(function).parameters.items():
        # A dataclass's field is annotated in the module of the base that declares it.
        bases = owner.__mro__ if owner and dataclasses.is_dataclass(owner) else ()
        home = next((b.__module__ for b in bases if name in inspect.get_annotations(b)), module)
        yield Parameter(
            name, read(parameter.annotation, home, owner), parameter.default, parameter.kind
        )


def _is_open(parameter: Parameter) -> bool:
    return parameter.kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _forwarding(cls: type) -> ast.Call | None:
    """The call by which its constructor hands what it did not name to a base's."""
    for method in methods(cls):
        if method.owner is cls and method.function.node.name == "__init__":
            for node in ast.walk(method.function.node):
                if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".__init__"):
                    return node if "*" in ast.unparse(node) else None
    return None


def _literal(node: ast.expr | None) -> Any:
    if node is None:
        return REQUIRED
    with contextlib.suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return _COMPUTED
