"""What `localize_divergence` found."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from pytest_torch._checks.divergence import page
from pytest_torch._core.messages import indented, itemize, table
from pytest_torch._storage import files

ROOT_NAME = "<root>"


def shown(name: str) -> str:
    return name or ROOT_NAME


@dataclass
class LayerDiff:
    """One call of one module. In a ``backward`` row, the inputs are the gradients that it is given,
    and the errors are of those that it computes.

    ``relative_error`` is the L2 error of its worst tensor, that at ``path``. ``rounding_limit`` is
    what rounding could explain, where that was the test.
    """

    name: str
    module_type: str
    call_index: int
    max_abs: float
    max_rel: float
    n_bad: int
    numel: int
    diverged: bool
    inputs_diverged: bool = False
    note: str = ""
    backward: bool = False
    path: str = ""
    relative_error: float = 0.0
    rounding_limit: float | None = None

    @property
    def label(self) -> str:
        call = f" (call {self.call_index + 1})" if self.call_index else ""
        return self.name + call + " (backward)" * self.backward


@dataclass(frozen=True)
class Operation:
    """A torch operation in the code of ``module``."""

    name: str
    module: str
    file: str
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.name} at {self.file}:{self.line}: {self.code}"


@dataclass
class DivergenceReport:
    """The layers in the order that the reference ran them, and then backwards.

    For a fault in the code between layers, ``enclosing`` names the module that holds the code.
    ``operation`` is the candidate's first whose result the reference never has, and
    ``reference_operation`` the reverse. ``weights`` says how those of the first layer differ.
    """

    layers: list[LayerDiff]
    rtol: float
    atol: float
    enclosing: str | None = None
    operation: Operation | None = None
    reference_operation: Operation | None = None
    weights: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _heatmap: list[list[float]] = field(default_factory=list, repr=False, compare=False)

    @property
    def diverged(self) -> list[LayerDiff]:
        return [layer for layer in self.layers if layer.diverged]

    @property
    def first(self) -> LayerDiff | None:
        return next(iter(self.diverged), None)

    def format(self, max_rows: int = 8) -> str:
        by_rounding = any(layer.rounding_limit for layer in self.layers)
        test = (
            "the expected rounding"
            if by_rounding
            else f"tolerance (rtol={self.rtol:g}, atol={self.atol:g})"
        )
        if not (first := self.first):
            header = f"No divergence: {len(self.layers)} layers are within {test}"
            return "\n".join([header, *self.notes])
        count, rows = len(self.diverged), self.diverged[:max_rows]
        columns = ["layer", "type", "max abs", "max rel", "inputs"] + [
            "L2 error",
            "limit",
        ] * by_rounding
        lines = [
            f"Divergence: {count} of {len(self.layers)} layers exceed {test}. "
            f"First: {first.name!r} ({first.module_type})",
            indented(table(columns, (_cells(row)[: len(columns)] for row in rows), 2)),
            *[f"  ... and {count - len(rows)} more"] * (count > len(rows)),
            *self._explanation(first),
        ]
        return "\n".join([*lines, *self.notes])

    __str__ = format

    def raise_if_diverged(self) -> None:
        __tracebackhide__ = True
        if self.diverged:
            raise AssertionError(self.format())

    def save_html(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained page: the error by layer, the modules and the culprit."""
        with files.replacing(Path(path)) as temporary:
            temporary.write_text(page.render(self), encoding="utf-8")
        return Path(path)

    def _explanation(self, first: LayerDiff) -> list[str]:
        during = " in the backward pass" * first.backward
        if self.enclosing is not None:
            lines = [f"The error arose between layers{during}, in the code of {self.enclosing!r}."]
        elif first.inputs_diverged:
            lines = [f"The error arose between layers{during}, before {first.name!r}."]
        else:
            lines = [f"The error arose inside {first.name!r}{during}, at {first.path}."]
        if first.note:
            lines = [f"{first.name!r}: {first.note}", *lines[: self.enclosing is not None]]
        sides = {"candidate": self.operation, "reference": self.reference_operation}
        lines += [
            f"  first to differ in the {side}: {step}" for side, step in sides.items() if step
        ]
        return lines + [itemize("Its weights differ:", self.weights)] * bool(self.weights)


def _cells(row: LayerDiff) -> list[str]:
    errors = f"{row.max_abs:.3e}", f"{row.max_rel:.3e}", "DIFF" if row.inputs_diverged else "ok"
    limit = f"{row.rounding_limit:.2%}" if row.rounding_limit else "-"
    return [row.label, row.module_type, *errors, f"{row.relative_error:.2%}", limit]
