"""The lint pass: what a file's syntax alone tells."""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_torch.shapes._common import dims
from pytest_torch.shapes._common.findings import Finding
from pytest_torch.shapes._common.outline import Function
from pytest_torch.shapes._lint import einops
from pytest_torch.shapes._lint.names import Names


@dataclass
class Linted:
    findings: list[Finding] = field(default_factory=list)
    targets: list[Function] = field(default_factory=list)
    shaped: list[list[int]] = field(default_factory=list)  # Where the annotations with shapes are.


def lint(names: Names, roots: Sequence[Path]) -> Linted:
    source = names.source
    shapes = {function: _shaped(function, names, roots) for function in source.functions}
    linted = Linted(targets=[f for f, found in shapes.items() if found and not f.is_stub])
    linted.shaped = [[node.lineno, node.col_offset] for found in shapes.values() for node in found]
    written: dict[Function, list[tuple[str, ast.expr]]] = {function: [] for function in shapes}

    def report(rule: str, message: str, node: ast.expr | ast.stmt, at: Function | None) -> None:
        linted.findings.append(Finding(rule, message, source.span(node), at.name if at else None))

    for function, found in shapes.items():
        for node, text in [(n, t) for n, texts in found.items() for t in texts if t]:
            try:
                written[function] += [(n, node) for axis in dims.parse(text) for n in axis.names]
            except ValueError as error:
                report("unsupported-annotation", f"cannot read {text!r}: {error}", node, function)
        if linted.targets and not function.is_stub:
            for rule, message in _remarks(function, found):
                report(rule, message, function.node, function)

    for name, node, function in _lone_names(written):
        report("unused-dim", f"the dim {name!r} is written only once", node, function)

    if "einops" in source.text:
        for call in (node for node in ast.walk(source.tree) if isinstance(node, ast.Call)):
            if (dotted := names.dotted(call.func)).startswith("einops."):
                around = [f for f in shapes if f.holds(call.lineno)]
                known = {name for function in around for name, _ in written[function]}
                for rule, message in einops.problems(call, dotted.rpartition(".")[2], known):
                    report(rule, message, call, around[-1] if around else None)
    return linted


def _shaped(
    function: Function, names: Names, roots: Sequence[Path]
) -> dict[ast.expr, list[str | None]]:
    return {node: texts for node in function.annotations if (texts := names.shapes(node, roots))}


def _remarks(
    function: Function, shaped: dict[ast.expr, list[str | None]]
) -> Iterator[tuple[str, str]]:
    name, returns = function.name, function.node.returns
    if not shaped:
        if function.node.name == "forward":
            yield "missing-annotation", f"{name} has no shape annotations"
    elif function.local:
        yield "local-definition", f"{name} is defined inside a function, so it is not traced"
    elif returns not in shaped and any(node in shaped for node in function.signature):
        untyped = not returns and function.node.name != "__init__"
        if untyped or (returns and "Tensor" in ast.unparse(returns)):
            yield "anonymous-return", f"the result of {name} has no shape to be checked against"


def _lone_names(
    written: dict[Function, list[tuple[str, ast.expr]]],
) -> Iterator[tuple[str, ast.expr, Function]]:
    counts: collections.Counter[tuple[ast.AST, str]] = collections.Counter()
    for function, uses in written.items():
        mentions = [*(name for name, _ in uses), *(p.arg for p in function.parameters)]
        counts.update((function.owner or function.node, name) for name in mentions)
    for function, uses in written.items():
        scope = function.owner or function.node
        yield from ((name, node, function) for name, node in uses if counts[scope, name] == 1)
