"""Follows the names in an annotation through aliases and the project's imports, running nothing."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pytest_torch.shapes._common.outline import Source, statements

_RECORDS = ("NamedTuple", "TypedDict", "dataclass")
_DTYPES = ("Float", "BFloat", "Int", "UInt", "Bool", "Complex", "Inexact", "Real", "Num", "Shaped")
_DEEPEST_ALIAS = 20


class Names:
    """The top-level names of one file. ``load`` gives those of another, if it can be read."""

    def __init__(self, path: Path, source: Source, load: Callable[[Path], Names | None]) -> None:
        self.path, self.source, self._load = path, source, load
        self.imports: dict[str, str] = {}
        self._stars: list[str] = []
        self._aliases: dict[str, list[ast.expr]] = {}
        for node in statements(source.tree):
            self._declare(node)

    def dotted(self, node: ast.expr) -> str:
        """``F.relu`` as ``torch.nn.functional.relu``."""
        if isinstance(node, ast.Attribute):
            return f"{self.dotted(node.value)}.{node.attr}"
        return self.imports.get(node.id, node.id) if isinstance(node, ast.Name) else "?"

    def shapes(self, annotation: ast.expr, roots: Sequence[Path]) -> list[str | None]:
        """The dimension strings that it stands for; None for one that only running would give."""
        return list(self._shapes(annotation, roots, frozenset()))

    def _shapes(
        self, node: ast.AST, roots: Sequence[Path], seen: frozenset[object]
    ) -> Iterator[str | None]:
        match node:
            case ast.Constant(str(text)):
                try:
                    yield from self._shapes(ast.parse(text.strip(), mode="eval").body, roots, seen)
                except (SyntaxError, ValueError):
                    return
            case ast.Name() | ast.Attribute():
                for names, value in self._meanings(ast.unparse(node), roots, frozenset()):
                    if value not in seen and len(seen) < _DEEPEST_ALIAS:
                        yield from names._shapes(value, roots, seen | {value})
            case ast.Subscript(kind, ast.Tuple([_, dims])) if self._is_dtype(kind, roots):
                values = [dims, *(v for _, v in self._meanings(ast.unparse(dims), roots, seen))]
                texts = [value.value for value in values if isinstance(value, ast.Constant)]
                yield texts[0] if texts and isinstance(texts[0], str) else None
            case ast.Subscript(kind) if ast.unparse(kind).endswith(("Callable", "Literal")):
                return
            case ast.Subscript() | ast.Tuple() | ast.BinOp():
                for child in ast.iter_child_nodes(node):
                    yield from self._shapes(child, roots, seen)

    def _is_dtype(self, node: ast.expr, roots: Sequence[Path]) -> bool:
        for names, value in [(self, node), *self._meanings(ast.unparse(node), roots, frozenset())]:
            dotted = names.dotted(value)
            starred = "jaxtyping" in names._stars and dotted.startswith(_DTYPES)
            if starred or (dotted.startswith("jaxtyping.") and not dotted.endswith("PyTree")):
                return True
        return False

    def _meanings(
        self, name: str, roots: Sequence[Path], seen: frozenset[object]
    ) -> Iterator[tuple[Names, ast.expr]]:
        if (self.path, name) in seen:
            return
        head, dot, rest = name.partition(".")
        if name in self._aliases:
            yield from ((self, value) for value in self._aliases[name])
        elif seen and self.imports.get(name, "").startswith("jaxtyping."):
            yield self, ast.Name(name)
            return
        imported = [self.imports[head] + dot + rest] if head in self.imports else []
        for dotted in imported or [f"{module}.{name}" for module in self._stars]:
            for names, inner in self._modules(dotted, roots):
                yield from names._meanings(inner, roots, seen | {(self.path, name)})

    def _modules(self, dotted: str, roots: Sequence[Path]) -> Iterator[tuple[Names, str]]:
        *parts, inner = dotted.lstrip(".").split(".")
        level = len(dotted) - len(dotted.lstrip("."))
        for root in self.path.parents[level - 1 : level] if level else roots if parts else ():
            stem = root.joinpath(*parts)
            if names := self._load(stem / "__init__.py") or self._load(Path(f"{stem}.py")):
                yield names, inner
                return

    def _declare(self, node: ast.stmt) -> None:
        match node:
            case ast.Import(names):
                for alias in names:
                    bound = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.imports[alias.asname or bound] = bound
            case ast.ImportFrom(module, names, level):
                prefix = "." * level + (f"{module}." if module else "")
                self._stars += [prefix[:-1] for name in names if name.name == "*"]
                self.imports |= {name.asname or name.name: prefix + name.name for name in names}
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                self._aliases[name] = [value] if value else []
            case ast.ClassDef(name, bases):
                marks = " ".join(map(ast.unparse, [*bases, *node.decorator_list]))
                if any(word in marks for word in _RECORDS):
                    fields = (item for item in node.body if isinstance(item, ast.AnnAssign))
                    self._aliases[name] = [item.annotation for item in fields]
                elif "AbstractDtype" in marks:
                    self.imports[name] = f"jaxtyping.{name}"
            case _ if type(node).__name__ == "TypeAlias":  # Python 3.12's statement.
                self._aliases[vars(node)["name"].id] = [vars(node)["value"]]
