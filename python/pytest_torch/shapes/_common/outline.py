"""The functions of a source file and their annotations, from its syntax alone."""

from __future__ import annotations

import ast
import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source

from pytest_torch.shapes._common.findings import Span

Definition = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    node: Definition
    owner: ast.ClassDef | None
    local: bool

    @property
    def first_line(self) -> int:
        """As its code object has it."""
        return min(node.lineno for node in (self.node, *self.node.decorator_list))

    def holds(self, line: int) -> bool:
        return self.node.lineno <= line <= (self.node.end_lineno or 0)

    @property
    def decorators(self) -> set[str]:
        return {ast.unparse(node).rpartition(".")[2] for node in self.node.decorator_list}

    @property
    def parameters(self) -> list[ast.arg]:
        given = self.node.args
        every = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
        return [parameter for parameter in every if parameter]

    @property
    def signature(self) -> list[ast.expr]:
        annotations = (*(parameter.annotation for parameter in self.parameters), self.node.returns)
        return [annotation for annotation in annotations if annotation]

    @functools.cached_property
    def locals(self) -> list[ast.AnnAssign]:
        found = _assignments(self.node)
        return [node for node in found if isinstance(node.target, ast.Name) and node.value]

    @functools.cached_property
    def attributes(self) -> list[ast.AnnAssign]:
        """For a constructor: ``self.x: T`` in its body, and ``x: T`` in its class's."""
        if self.node.name != "__init__" or not self.owner or not self.parameters:
            return []
        prefix = f"{self.parameters[0].arg}."
        own = [n for n in _assignments(self.node) if ast.unparse(n.target).startswith(prefix)]
        return [*own, *_assignments(self.owner)]

    @property
    def annotations(self) -> list[ast.expr]:
        return [*self.signature, *(node.annotation for node in (*self.attributes, *self.locals))]

    @property
    def is_stub(self) -> bool:
        """Abstract, or in a protocol. An overload stands for its implementation."""
        return "overload" not in self.decorators and all(map(_is_filler, self.node.body))


class Source:
    """Raises SyntaxError or ValueError for what Python would not read."""

    def __init__(self, data: bytes) -> None:
        self.text = decode_source(data)
        self.lines = self.text.split("\n")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(self.text)
        self.line_span = functools.cache(self._line_span)

    @functools.cached_property
    def functions(self) -> list[Function]:
        return list(_functions(self.tree, "", None, local=False))

    @functools.cached_property
    def integers(self) -> set[int]:
        return {value for value in constants(self.tree) if type(value) is int}

    @property
    def relative_levels(self) -> int:
        imports = (node for node in ast.walk(self.tree) if isinstance(node, ast.ImportFrom))
        return max((node.level for node in imports), default=0)

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        """A definition spans its signature."""
        last, end = node.end_lineno or node.lineno, node.end_col_offset or 0
        if isinstance(node, Definition):
            last, end = self._end_of_signature(node)
        start = self._characters(node.lineno, node.col_offset)
        return Span(node.lineno - 1, start, last - 1, self._characters(last, end))

    def _line_span(self, number: int) -> Span:
        """The statement that holds the line, or the line itself if that has a body."""
        holders = [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, ast.stmt) and node.lineno <= number <= (node.end_lineno or 0)
        ]
        if holders and holders[-1].lineno == number and not hasattr(holders[-1], "body"):
            return self.span(holders[-1])
        text = "".join(self.lines[number - 1 : number])
        return Span(number - 1, len(text) - len(text.lstrip()), number - 1, len(text))

    def _end_of_signature(self, node: Definition) -> tuple[int, int]:
        first = node.body[0]
        parts = (part for top in (node.args, node.returns) if top for part in ast.walk(top))
        ends = [(getattr(p, "end_lineno", 0), getattr(p, "end_col_offset", 0)) for p in parts]
        line, start = max([(node.lineno, node.col_offset), *ends])
        for number in range(line, first.lineno + 1):
            code = self.lines[number - 1].encode()[start:].partition(b"#")[0]
            if b":" in code:
                return number, start + code.index(b":")
            start = 0
        return line, start

    def _characters(self, line: int, utf8_bytes: int) -> int:
        return len(self.lines[line - 1].encode()[:utf8_bytes].decode())


def constants(node: ast.AST) -> Iterator[object]:
    return (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))


def statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """Through branches and loops, but not into definitions."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, (*_SCOPES, ast.expr)):
            yield from statements(child)


def is_type_checking(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING"


def _assignments(scope: ast.AST) -> list[ast.AnnAssign]:
    return [node for node in statements(scope) if isinstance(node, ast.AnnAssign)]


def _is_filler(node: ast.stmt) -> bool:
    if isinstance(node, ast.Raise):
        return ast.unparse(node).startswith("raise NotImplementedError")
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def _functions(
    scope: ast.AST, prefix: str, owner: ast.ClassDef | None, local: bool
) -> Iterator[Function]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, Definition):
            yield Function(prefix + node.name, node, owner, local)
            yield from _functions(node, f"{prefix}{node.name}.", None, local=True)
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.", node, local)
        elif isinstance(node, ast.If) and is_type_checking(node):
            yield from _functions(ast.Module(node.orelse, []), prefix, owner, local)
        elif not isinstance(node, ast.expr):
            yield from _functions(node, prefix, owner, local)
