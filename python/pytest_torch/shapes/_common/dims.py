"""The grammar of jaxtyping's dimension strings."""

from __future__ import annotations

import ast
import functools
import re
from dataclasses import dataclass

_TOKEN = re.compile(r"(?P<before>[#*_?]*)(?:[^=]*=(?!.*=))?(?P<after>[#*_?]*)(?P<body>.*)")
_ARGUMENT = re.compile(r"\{[^}]*\}")
_FUNCTIONS = frozenset({"min", "max", "abs", "int", "round", "pow"})


@dataclass(frozen=True)
class Axis:
    text: str
    body: str  # A name, an integer or an expression. Empty if the axis is anonymous.
    variadic: bool = False
    broadcast: bool = False
    names: tuple[str, ...] = ()

    @property
    def name(self) -> str | None:
        return self.body if self.body.isidentifier() else None


@functools.cache
def parse(text: str) -> tuple[Axis, ...]:
    axes = tuple(map(_axis, text.split()))
    if sum(axis.variadic for axis in axes) > 1:
        raise ValueError("only one axis may be *name or ...")
    return axes


def _axis(token: str) -> Axis:
    if token == "...":
        return Axis(token, "", variadic=True)
    if "," in token and "(" not in token:
        raise ValueError("axes are separated by spaces, not commas")
    parts = _TOKEN.fullmatch(token)
    assert parts
    marks, body = parts["before"] + parts["after"], parts["body"]
    if len(set(marks)) < len(marks) or {"#", "_"} <= set(marks) or "..." in body or "#" in body:
        raise ValueError(f"{token!r} is not an axis")
    if body and not body.isidentifier() and set(marks) - {"#"}:
        raise ValueError(f"in {token!r}, only a name may follow {marks}")
    body = "" if "_" in marks else body
    return Axis(token, body, "*" in marks, "#" in marks, _names(body))


def _names(body: str) -> tuple[str, ...]:
    if body.isidentifier():  # Keywords too, such as "in".
        return (body,)
    try:
        tree = ast.parse(_ARGUMENT.sub("1", body) or "1", mode="eval")
    except SyntaxError:
        raise ValueError(f"{body!r} is not a name, an integer or an expression") from None
    found = (node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    return tuple(name for name in found if name not in _FUNCTIONS)
