"""Reads an exception: whether it speaks against the code or against what we made up."""

from __future__ import annotations

import ast
import contextlib
import difflib
import math
import re
import traceback
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from pytest_torch.shapes._common.outline import Function, constants
from pytest_torch.shapes._worker import meta, project, raising
from pytest_torch.shapes._worker.guard import BlockedEffect
from pytest_torch.shapes._worker.raising import Place
from pytest_torch.shapes._worker.tracing import naming
from pytest_torch.shapes._worker.tracing.arguments import Unresolved
from pytest_torch.shapes._worker.tracing.mode import TooLarge, Watching
from pytest_torch.shapes._worker.tracing.tensors import is_computed

Kind = Literal[
    "bug",  # No other arguments could help.
    "shape",  # The code's fault, unless other sizes work.
    "range",  # A size or value is out of range.
    "rejection",  # The code turns its arguments down.
    "limit",  # Of the meta device.
    "large",
    "gradient",
    "gpu",
    "absent",  # An optional package.
    "unresolved",
    "other",
]

_SHAPE = re.compile(r"values to unpack|EinopsError|TypeCheckError|Beartype\w+Violation")
_RANGE = re.compile(
    r"selected index k|out of bounds|index (\d+ is )?out of range|ernel size|too small"
    r"|exceeds dimension|positive.definite|singular|Class values|negative dimension"
    r"|must be (smaller|non-negative)|[Pp]adding size|overflow|maximum size for tensor"
)
_GRADIENT = re.compile(r"requires?.grad")
_SIZE_ATTRIBUTE = re.compile(r"\.(shape|size|ndim|dim|dtype|numel)\b")


@dataclass
class Failure:
    kind: Kind
    error: BaseException
    places: list[Place]
    numbers: list[int] = field(default_factory=list)  # Those that may have to agree.
    strings: list[str] = field(default_factory=list)  # Those that may be accepted.
    bounds: bool = False  # Whether an inequality failed.

    @property
    def functions(self) -> list[Function]:
        """Those that it passed through, the innermost first."""
        return [function for place in self.places[::-1] if (function := _function_at(place))]


def read(raised: BaseException, mode: Watching, arguments: Mapping[str, Any]) -> Failure:
    links = list(raising.chain(raised))
    ours = (e for e in links if isinstance(e, BlockedEffect | TooLarge | Unresolved))
    error = next(ours, None) or next((e for e in links if id(e) in mode.failed), raised)
    places, text = raising.places(error), raising.message(error)
    failure = Failure("other", error, raising.places(raised) or places)
    failure.numbers = [*_numbers(text), *mode.failed.get(id(error), (None, []))[1]]
    frame, _ = [*traceback.walk_tb(error.__traceback__)][-1]
    own = places[-1] if places and places[-1].frame is frame else None
    conditions = _conditions(own) if own else None
    if own and conditions:
        _weigh(conditions, own, failure)
    elif not own:
        failure.numbers += [n for n in frame.f_locals.values() if type(n) is int]
    if isinstance(error, KeyError) and own:
        _weigh([ast.parse(name) for name in re.findall(r"([\w.]+)\[", own.text)], own, failure)
    in_torch = id(error) in mode.failed or frame.f_globals.get("__name__", "").startswith("torch.")

    if isinstance(error, Unresolved | TooLarge):
        failure.kind = "large" if isinstance(error, TooLarge) else "unresolved"
    elif mode.device == "meta" and (mode.hit_limit or meta.is_limit(error)):
        failure.kind = "limit"
    elif isinstance(error, BlockedEffect) or _is_slip(error, places, arguments):
        failure.kind = "bug"
    elif isinstance(error, NameError | ImportError):
        failure.kind = "absent"
    elif meta.needs_gpu(error) or "not implemented for '" in text or "'CPU' backend" in text:
        failure.kind = "gpu"
    elif own and conditions is not None:
        failure.kind = _judge_raise(error, conditions, own)
    elif _GRADIENT.search(text):
        failure.kind = "gradient"
    elif _RANGE.search(text):
        failure.kind = "range"
    elif _SHAPE.search(text) or (in_torch and not isinstance(error, TypeError | AttributeError)):
        failure.kind = "shape"
    return failure


def _numbers(text: str) -> list[int]:
    lists = re.findall(r"[\[(]([\d, ]+)[\])]", text)
    products = (math.prod(map(int, re.findall(r"\d+", sizes))) for sizes in lists)
    return [*map(int, naming.NUMBER.findall(text)), *products]


def _is_slip(error: BaseException, places: list[Place], arguments: Mapping[str, Any]) -> bool:
    """An unknown name or tensor method, or an optional argument that is used while it is None."""
    if isinstance(error, NameError) and places:  # Unless an optional import would have bound it.
        nodes = ast.walk(project.source(places[-1].path).tree)
        return all(error.name != (n.asname or n.name) for n in nodes if isinstance(n, ast.alias))
    if isinstance(error, AttributeError) and torch.is_tensor(error.obj):
        return True
    if isinstance(error, AttributeError) and places and _is_misspelt(error, places[-1]):
        return True
    if "NoneType" not in str(error) or not places:
        return False
    absent = [name for name, value in arguments.items() if value is None]
    return len(absent) == 1 and absent[0] in re.findall(r"(?<![\w.])\w+", places[0].text)


def _is_misspelt(error: AttributeError, place: Place) -> bool:
    """Written once in its file, and like an attribute that exists."""
    found = re.search(r"has no attribute '(\w+)'", str(error))
    if not found or len(re.findall(rf"\b{found[1]}\b", project.source(place.path).text)) != 1:
        return False
    holder = error.obj if error.obj is not None else place.frame.f_locals.get("self")
    return bool(difflib.get_close_matches(found[1], dir(holder), cutoff=0.75))


def _function_at(place: Place) -> Function | None:
    functions = project.source(place.path).functions
    around = [f for f in functions if f.holds(place.line)]
    return around[-1] if around else None


def _conditions(place: Place) -> list[ast.AST] | None:
    """What led to the raise or assert at that place. None if it is another statement."""
    function = _function_at(place)
    holding = [
        node
        for node in (ast.walk(function.node) if function else ())
        if isinstance(node, ast.stmt) and node.lineno <= place.line <= (node.end_lineno or 0)
    ]
    if not holding or not isinstance(holding[-1], ast.Raise | ast.Assert):
        return None
    tests = [getattr(node, "test", None) or getattr(node, "subject", None) for node in holding]
    assert function
    if not any(tests):  # It may follow branches that returned, or be in a handler.
        branches = (n for n in ast.walk(function.node) if isinstance(n, ast.If | ast.Try))
        return [getattr(n, "test", ast.Constant(True)) for n in branches if n.lineno < place.line]
    return [test for test in tests if test][::-1]


def _judge_raise(error: BaseException, conditions: list[ast.AST], place: Place) -> Kind:
    if not conditions:
        return "rejection" if isinstance(error, NotImplementedError) else "bug"
    function = _function_at(place)
    given = {parameter.arg for parameter in function.parameters} if function else set()
    names = {node.id for node in ast.walk(conditions[0]) if isinstance(node, ast.Name)} - given
    computed = any(is_computed(place.frame.f_locals.get(name)) for name in names)
    # A check of a tensor that the code itself made is about the code.
    return (
        "shape" if computed and _SIZE_ATTRIBUTE.search(ast.unparse(conditions[0])) else "rejection"
    )


def _weigh(conditions: list[ast.AST], place: Place, failure: Failure) -> None:
    """Collects the values that the conditions compared."""
    for condition in conditions:
        failure.strings += [value for value in constants(condition) if isinstance(value, str)]
        for node in ast.walk(condition):
            failure.bounds |= isinstance(node, ast.Lt | ast.LtE | ast.Gt | ast.GtE)
            if isinstance(node, ast.expr):
                for value in _values(node, place):
                    if type(value) is int:
                        failure.numbers.append(value)
                    elif isinstance(value, str):
                        failure.strings.append(value)


def _values(node: ast.expr, place: Place) -> Iterator[object]:
    with contextlib.suppress(Exception):
        value = eval(ast.unparse(node), {**place.frame.f_globals, **place.frame.f_locals})
        many = isinstance(value, Collection) and not isinstance(value, str | torch.Tensor)
        yield from list(value)[:20] if many else [value]
