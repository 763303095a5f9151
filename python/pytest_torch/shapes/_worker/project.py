"""Tells the project's files from libraries, and imports the former from their current text."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from pytest_torch.shapes._common.jobs import Job
from pytest_torch.shapes._common.outline import Source

_OURS = str(Path(__file__).parents[2]) + os.sep
_SITES = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
_LIBRARIES = ("<", _OURS, *(os.path.join(folder, "") for folder in _SITES))

compiled: set[str] = set()
opened: set[str] = set()
after_import: dict[str, list[Callable[[ModuleType], None]]] = {}
library_imports = 0  # How many are under way.

_unsaved: dict[str, str] = {}
_checked: list[str] = []  # What is being checked is the project's, wherever it is installed.


def enter(job: Job) -> None:
    os.chdir(job.root)
    _unsaved.update(job.unsaved)
    folder = Path(job.path).parents[job.module.count(".") + job.path.endswith("__init__.py")]
    _checked.append(str(folder / job.module.partition(".")[0]))
    owns.cache_clear()
    sys.path[:0] = job.import_paths
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    _forget_shadowed([path for path in job.import_paths if owns(os.path.join(path, ""))])
    vars(sys)["argv"] = [job.path, *job.arguments]
    setattr(SourceFileLoader, "get_code", _get_code)  # noqa: B010
    setattr(SourceFileLoader, "exec_module", _exec_module)  # noqa: B010


@functools.cache
def owns(filename: str) -> bool:
    if any(filename.startswith((f"{top}{os.sep}", f"{top}.")) for top in _checked):
        return True
    installed = f"{os.sep}site-packages{os.sep}" in filename
    return os.path.isabs(filename) and not installed and not filename.startswith(_LIBRARIES)


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


def file_of(cls: type) -> str:
    return getattr(sys.modules.get(cls.__module__), "__file__", None) or ""


def read(filename: str) -> bytes:
    text = _unsaved.get(os.path.realpath(filename))
    return Path(filename).read_bytes() if text is None else text.encode()


@functools.cache
def source(filename: str) -> Source:
    return Source(read(filename))


def load(job: Job, as_script: bool = False) -> ModuleType:
    """Imports the job's file after its packages, whichever of them imports it first."""
    if package := job.module.rpartition(".")[0]:
        importlib.import_module(package)
    found = sys.modules.get(job.module)
    if found and not as_script and vars(found).get("__file__") == job.path:
        return found
    name = "__main__" if as_script else f"{job.module}_" if found else job.module
    loader = SourceFileLoader(name, job.path)
    spec = importlib.util.spec_from_file_location(name, job.path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if as_script:
        module.__spec__, module.__package__ = None, package or None
    loader.exec_module(module)
    return module


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        after_import.setdefault(name, []).append(patch)


def inputs() -> set[str]:
    """The files and folders that this job's result depends on."""
    folders = {os.path.dirname(name) for name in compiled}
    return {*compiled, *opened, *folders, *filter(os.path.isabs, sys.path)}


def libraries_since(before: set[str]) -> list[str]:
    specs = (
        (name, getattr(module, "__spec__", None)) for name, module in list(sys.modules.items())
    )
    return [
        name
        for name, spec in specs
        if name not in before
        and spec
        and spec.name == name
        and spec.origin
        and not owns(spec.origin)
    ]


def precompile(filenames: Iterable[str]) -> None:
    for filename in filenames:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            _compile(read(filename), filename)


@functools.lru_cache(maxsize=4096)
def _compile(data: bytes, filename: str) -> CodeType:
    return compile(data, filename, "exec", dont_inherit=True)


def _get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    """A .pyc file misses an edit that keeps the size and falls in the same second."""
    if not owns(loader.path):
        return super(SourceFileLoader, loader).get_code(name)
    compiled.add(loader.path)
    rewrites = type(loader) is not SourceFileLoader  # As jaxtyping's import hook does.
    return (loader.source_to_code if rewrites else _compile)(read(loader.path), loader.path)


def _exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
    global library_imports
    before = library_imports
    library_imports = 0 if owns(loader.path) else before + 1
    try:
        super(SourceFileLoader, loader).exec_module(module)
    finally:
        library_imports = before
    for patch in after_import.pop(module.__name__, ()):
        patch(module)


def _forget_shadowed(paths: list[str]) -> None:
    """An earlier job's library may have the name of one of this job's files, such as datasets."""
    tops = {name.partition(".")[0] for name in sys.modules} - {"__main__", "pytest_torch"}
    specs = (PathFinder.find_spec(top, paths) for top in tops - sys.stdlib_module_names)
    shadowed = {spec.name for spec in specs if spec and spec.origin}
    shadowed |= {os.path.basename(top) for top in _checked} - sys.stdlib_module_names
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed & tops]:
        del sys.modules[name]
