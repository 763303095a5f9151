"""The ``[tool.torchtyc]`` table, and the files and interpreter that it leads to."""

from __future__ import annotations

import difflib
import math
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_torch.shapes._common.findings import OPT_IN_RULES, RULES, SEVERITIES
from pytest_torch.shapes._common.paths import relative

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class ToolError(Exception):
    """The checker itself cannot do what was asked."""


@dataclass(frozen=True)
class Settings:
    root: Path
    python: str | None = None
    severity: str = "info"
    ignore: Sequence[str] = ()
    enable: Sequence[str] = ()
    strict: bool = False
    cache: bool = True
    variadic_rank: int = 2
    einops: bool = True
    timeout: float = 60
    extra_paths: Sequence[str] = ()
    allow_effects: bool = False
    factories: Mapping[str, str] = field(default_factory=dict)
    run: Sequence[Any] = ()
    path_map: Mapping[str, str] = field(default_factory=dict)
    run_timeout: float = 300
    exclude: Sequence[str] = (".venv", "build", "dist", "__pycache__", ".git")

    @property
    def interpreter(self) -> str:
        if self.python is None:
            found = (self.root / name / "bin" / "python" for name in (".venv", "venv"))
            return next((str(path) for path in found if path.exists()), sys.executable)
        given = self.root / os.path.expanduser(self.python)
        for candidate in (given, given / "bin" / "python", self.python):
            if program := shutil.which(candidate):
                return program
        raise ToolError(f"python: there is no interpreter at {self.python}")

    @property
    def entries(self) -> list[tuple[str, list[str]]]:
        """Those of ``run``, with their arguments."""
        return [
            (e, []) if isinstance(e, str) else (e["entry"], e.get("args", [])) for e in self.run
        ]

    def is_on(self, rule: str) -> bool:
        return rule not in self.ignore and (rule in self.enable or rule not in OPT_IN_RULES)

    def relative(self, path: str | Path) -> str:
        return relative(path, self.root)

    def locate(self, path: Path, levels: int = 0) -> tuple[str, list[Path]]:
        """A file's module name and import path. Its relative imports climb ``levels`` packages."""
        top = path.parent
        while (top / "__init__.py").exists() and top != top.parent:
            top = top.parent
        extra = [(self.root / name).resolve() for name in self.extra_paths]
        roots = [self.root, self.root / "src"]
        # A folder without an __init__.py is a package too, where a relative import needs that.
        base = path.parents[min(levels, len(path.parents) - 1)]
        base = min(base, top, key=lambda folder: len(folder.parts))
        parts = path.relative_to(base).with_suffix("").parts
        name = ".".join(parts[:-1] if path.stem == "__init__" else parts)
        return name, [p for p in dict.fromkeys([*extra, base, top, *roots]) if p.is_dir()]

    def python_files(self, paths: Sequence[Path]) -> list[Path]:
        found: dict[Path, None] = {}
        for path in paths:
            if not path.exists():
                raise ToolError(f"{path} does not exist")
            found.update(dict.fromkeys(self._walk(path.resolve())))
        if not found:
            raise ToolError(f"no Python files in {', '.join(map(str, paths))}")
        return sorted(found)

    def excludes(self, beneath: Path) -> bool:
        return any(f"/{name.strip('/')}/" in f"/{beneath}/" for name in self.exclude)

    def _walk(self, top: Path) -> Iterator[Path]:
        if top.is_file() and top.suffix.lower() == ".py":
            yield top
        for folder, folders, files in os.walk(top):
            beneath = Path(folder).relative_to(top)
            folders[:] = [
                name
                for name in folders
                if not self.excludes(beneath / name)
                and not Path(folder, name, "pyvenv.cfg").exists()
            ]
            names = (name for name in files if name.lower().endswith(".py"))
            yield from (Path(folder, name) for name in names if not self.excludes(beneath / name))


def load(paths: Sequence[Path], **flags: Any) -> Settings:
    """Flags that are not None win, except that lists of rules add up."""
    common = Path(os.path.commonpath([path.resolve() for path in paths]))
    folder = common if common.is_dir() else common.parent
    fallback = Path.cwd() if folder.is_relative_to(Path.cwd()) else folder
    root = next(
        (p for p in (folder, *folder.parents) if (p / "pyproject.toml").is_file()), fallback
    )
    values = _table(root / "pyproject.toml")
    for name, value in flags.items():
        if value is not None:
            _validate(key := name.replace("_", "-"), value, f"--{key}")
            values[name] = [*values.get(name, ()), *value] if isinstance(value, list) else value
    return Settings(root, **values)


def _table(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        table = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {}).get("torchtyc", {})
        items = table.items()
    except (ValueError, OSError, AttributeError) as error:
        raise ToolError(f"cannot read [tool.torchtyc] in {file}: {error}") from None
    for key, value in items:
        _known("key", key, _KEYS, f"[tool.torchtyc] in {file}")
        _validate(key, value, f"{key} in {file}")
    return {key.replace("-", "_"): value for key, value in items}


def _validate(key: str, value: Any, where: str) -> None:
    wanted, fits = _KEYS[key]
    if not fits(value):
        raise ToolError(f"{where} must be {wanted}, not {value!r}")
    for rule in value if key in ("ignore", "enable") else ():
        _known("rule", rule, RULES, where)


def _known(kind: str, name: str, names: Collection[str], where: str) -> None:
    if name not in names:
        near = "".join(f"; did you mean {n!r}?" for n in difflib.get_close_matches(name, names, 1))
        raise ToolError(f"{where} has the unknown {kind} {name!r}{near}")


def _strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _string_table(value: Any) -> bool:
    return isinstance(value, dict) and _strings(list(value.values()))


def _is_entry(value: Any) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, str)
    given = {"args": [], **value}
    return (
        set(given) == {"entry", "args"} and _strings([given["entry"]]) and _strings(given["args"])
    )


_SWITCH = ("true or false", lambda value: isinstance(value, bool))
_SECONDS = ("a positive number", lambda value: type(value) in (int, float) and 0 < value < math.inf)
_STRINGS = ("a list of strings", _strings)

_KEYS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "python": ("a path", lambda value: isinstance(value, str)),
    "severity": ("error, warning or info", lambda value: value in SEVERITIES),
    "ignore": _STRINGS,
    "enable": _STRINGS,
    "strict": _SWITCH,
    "cache": _SWITCH,
    "variadic-rank": (
        "an integer from 0 to 5",
        lambda value: type(value) is int and 0 <= value < 6,
    ),
    "einops": _SWITCH,
    "timeout": _SECONDS,
    "extra-paths": _STRINGS,
    "allow-effects": _SWITCH,
    "factories": (
        'a table of "Class" = "module:function"',
        lambda value: _string_table(value) and all(":" in text for text in value.values()),
    ),
    "run": (
        "a list of entries or of {entry, args} tables",
        lambda value: isinstance(value, list) and all(map(_is_entry, value)),
    ),
    "path-map": ("a table of strings", _string_table),
    "run-timeout": _SECONDS,
    "exclude": _STRINGS,
}
