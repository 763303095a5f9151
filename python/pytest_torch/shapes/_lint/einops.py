"""Checks the literal patterns of einops calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator

_RESHAPES = {"rearrange": 1, "reduce": 1, "repeat": 1, "Rearrange": 0, "Reduce": 0}
_AXIS = re.compile(r"[^\W\d]\w*")


def problems(call: ast.Call, operation: str, dims: Collection[str]) -> Iterator[tuple[str, str]]:
    """Rules and messages. ``dims`` are the names in the enclosing function's annotations."""
    position = -1 if operation == "einsum" else _RESHAPES.get(operation)
    if position is None:
        return
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    match keywords.get("pattern", next(iter(call.args[position:]), None)):
        case ast.Constant(str(pattern)):
            pass
        case _:
            return
    if fault := _malformed(pattern) or _miscounted(pattern, call, operation):
        yield "einops-pattern", f"in the pattern {pattern!r}, {fault}"
        return
    inputs, outputs = (dict.fromkeys(_AXIS.findall(side)) for side in pattern.split("->"))
    for axis in outputs:
        may_be_new = operation == "repeat" and (axis in keywords or None in keywords)
        if axis not in inputs and not may_be_new:
            yield "einops-unknown-axis", f"the output axis {axis!r} of {pattern!r} is in no input"
    absent = sorted(set(dims) - {*inputs, *outputs})
    for axis in inputs:
        if axis not in dims and axis not in keywords:
            for dim in (dim for dim in absent if _looks_misspelt(axis, dim)):
                yield "einops-unknown-axis", f"the axis {axis!r} is one edit from the dim {dim!r}"


def _malformed(pattern: str) -> str | None:
    if (arrows := pattern.count("->")) != 1:
        return f"there must be one '->', not {arrows}"
    for side in pattern.split("->"):
        if not re.fullmatch(r"(\(\))*", re.sub(r"[^()]", "", side)):
            return "brackets are unbalanced or nested"
    return None


def _miscounted(pattern: str, call: ast.Call, operation: str) -> str | None:
    wanted, given = pattern.partition("->")[0].count(",") + 1, len(call.args) - 1
    if operation != "einsum":
        return f"{operation} takes one operand, not {wanted}" if wanted > 1 else None
    if wanted == given or any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    return f"there are {wanted} operand(s), but the call passes {given}"


def _looks_misspelt(axis: str, dim: str) -> bool:
    """Short names and numbered ones, such as seq2, are near each other on purpose."""
    if min(len(axis), len(dim)) < 3 or axis[-1].isdigit() or dim[-1].isdigit():
        return False
    common = next((i for i, (a, b) in enumerate(zip(axis, dim, strict=False)) if a != b), None)
    if common is None:
        return abs(len(axis) - len(dim)) == 1
    a, b = axis[common:], dim[common:]
    if a[1:] == b[1:]:
        return "_" not in (
            axis[common - 1 : common],
            a[1:2],
        )  # Not d_k for d_v, or q_len for k_len.
    return a[1:] == b or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])
