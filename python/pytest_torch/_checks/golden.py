"""An output against the one that was recorded."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pytest_torch._core.options import Options
from pytest_torch._storage import files, goldens
from pytest_torch._storage.locks import lock_named
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.trees import Entry, pair_by_path


class Golden:
    """The golden file at ``path``, which `check` compares with or, if ``update``, records.

    A second call has a file of its own, ``NAME.2.pt``, and so on.
    """

    def __init__(self, path: str | os.PathLike[str], update: bool = False) -> None:
        self.path, self.update = Path(path), update
        self._calls = 0
        self._owner: str | None = None

    def check(self, actual: Any, *, rtol: float | None = None, atol: float | None = None) -> None:
        """Assert that a tree is close to the recorded one, on whatever device it is."""
        __tracebackhide__ = True
        tally = pipeline.Tally(Options(rtol, atol, check_device=False))
        contents = goldens.flatten(actual)
        if all(leaf is None for leaf in contents.leaves.values()) and not contents.empty:
            raise ValueError(f"the output is {actual!r}, so nothing would be compared")
        self._calls += 1
        if self.update:
            return self._record(contents)
        path, stored = self._recorded()
        tally.add(pair_by_path(contents.leaves, stored.leaves))
        if stored.empty is not None:
            tally.add(_empty_entries(contents.empty or {}, stored.empty))
        if message := tally.message(f"Golden mismatch against {path}"):
            raise AssertionError(f"{message}\nIf this is intended, run with --torch-update-golden")

    def _record(self, contents: goldens.Contents) -> None:
        contents.owner = self._owner
        with lock_named(str(self.path.parent.resolve())):
            path = self._of_call(self._own_path())
            if path.exists():
                goldens.owner_of(path)  # Refuses a newer format.
            goldens.write(contents, path)

    def _recorded(self) -> tuple[Path, goldens.Contents]:
        """Calls that were recorded as one share the first one's file."""
        __tracebackhide__ = True
        first = self._own_path()
        for path in (self._of_call(first), first, *self._old_paths()):
            if path.exists():
                return path, goldens.read(path)
        raise AssertionError(f"No golden file at {first}; record it with --torch-update-golden")

    def _of_call(self, first: Path) -> Path:
        return first if self._calls == 1 else first.with_suffix(f".{self._calls}{first.suffix}")

    def _own_path(self) -> Path:
        return self.path

    def _old_paths(self) -> list[Path]:
        return []


class GoldenOfTest(Golden):
    """The golden of one test, among those of the other tests in its folder.

    ``owner`` is ``module.py::name``, or None for a name that tests share on purpose. ``old_name``
    is the file's name under pytest-torch 1.1.1.
    """

    def __init__(
        self, folder: Path, name: str, old_name: str, owner: str | None, update: bool
    ) -> None:
        super().__init__(folder / f"{_file_name(name)}.pt", update)
        self._owner = owner
        self._old_names = [old_name, files.slug(old_name)]

    def _own_path(self) -> Path:
        """Tests of one name in two modules: the second to record gets a hash in its name."""
        if self._owner is None:
            return self.path
        hashed = self.path.with_suffix(f".{files.short_hash(self._owner)}.pt")
        return hashed if hashed.exists() or self._is_anothers(self.path) else self.path

    def _old_paths(self) -> list[Path]:
        paths = [self.path.parent / f"{name}.pt" for name in self._old_names]
        return [path for path in paths if os.path.exists(path) and goldens.read(path).empty is None]

    def _is_anothers(self, path: Path) -> bool:
        owner = goldens.owner_of(path) if path.exists() else None
        if owner is None or owner == self._owner:
            return False
        # A module that is gone was renamed, and its goldens go with its tests.
        return (path.parent.parent / owner.partition("::")[0]).exists()


def _file_name(name: str) -> str:
    """A hash keeps apart the names that a file system could not hold as they are."""
    plain = name.replace("[", "_").replace("]", "")
    kept = plain.strip("_") == files.slug(plain) and not name.startswith(".")
    return name if kept else f"{files.slug(name)}-{files.short_hash(name)}"


def _empty_entries(actual: dict[str, str], expected: dict[str, str]) -> list[Entry]:
    return [
        entry._replace(problem=entry.problem and f"empty container {entry.problem}")
        for entry in pair_by_path(actual, expected)
    ]
