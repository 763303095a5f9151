"""The rules, and the records that pass from the worker to the reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

SEVERITIES = ("error", "warning", "info")

RULES = {
    "shape-mismatch": ("error", "an axis has another size than its annotation"),
    "rank-mismatch": ("error", "a tensor has another number of axes than its annotation"),
    "dtype-mismatch": ("error", "a tensor's dtype is outside its annotation"),
    "dim-inconsistent": ("error", "one name stands for two sizes"),
    "attribute-mismatch": ("error", "an attribute does not fit its annotation"),
    "not-a-tensor": ("error", "a value annotated as a tensor is something else"),
    "tuple-arity": ("error", "a value annotated as a tuple is none, or has another length"),
    "einops-pattern": ("error", "an einops pattern has a bad arrow, bracket or operand count"),
    "trace-error": ("error", "the function raised"),
    "import-error": ("error", "importing the file raised"),
    "run-error": ("error", "the entry raised"),
    "worker-error": ("error", "the file has a syntax error, timed out or crashed"),
    "device-mismatch": ("warning", "a tensor is made on the CPU, whatever the inputs' device"),
    "einops-unknown-axis": ("warning", "an einops axis comes from nowhere, or looks misspelt"),
    "uninstantiable": ("warning", "the class could not be built"),
    "unresolved-arg": ("warning", "no workable argument was found"),
    "unsupported-annotation": ("warning", "an annotation could not be read"),
    "run-unsupported": ("warning", "the code needs a kernel or a GPU that is not there"),
    "local-definition": ("info", "a function inside a function cannot be traced"),
    "anonymous-return": ("info", "only the arguments have shapes"),
    "missing-annotation": ("info", "a forward method has no shapes"),
    "unused-dim": ("info", "a name is written only once (off unless enabled)"),
    "suppression-unused": ("info", "an ignore comment hides nothing"),
    "trace-retried": ("info", "the function was traced with other sizes than primes"),
    "run-stopped": ("info", "the run could not go on without values, files or effects"),
}

OPT_IN_RULES = frozenset({"unused-dim"})
UNCHECKED_RULES = frozenset(
    {
        "uninstantiable",
        "unresolved-arg",
        "unsupported-annotation",
        "local-definition",
        "run-unsupported",
        "run-stopped",
    }
)


class Span(NamedTuple):
    """Lines and characters count from 0."""

    line: int = 0
    column: int = 0
    end_line: int | None = None
    end_column: int | None = None


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    span: Span = Span()  # noqa: RUF009 (immutable)
    function: str | None = None
    expected: str | None = None
    got: str | None = None
    hint: str | None = None
    note: str | None = None
    suggestion: str | None = None
    via: str | None = None
    traceback: str | None = None
    path: str = ""
    severity: str = ""  # Set with the path, when the settings are applied.

    @classmethod
    def load(cls, fields: dict[str, Any]) -> Finding:
        return cls(**{**fields, "span": Span(*fields["span"])})


@dataclass(frozen=True)
class Traced:
    """The shapes that a function was called with and gave back."""

    function: str
    line: int
    arguments: dict[str, str]
    returns: str
    retried: str | None = None  # The sizes used in place of primes.


@dataclass
class RunStatus:
    entry: str
    state: str
    path: str | None = None
    line: int | None = None
    reason: str | None = None
    active: list[str] = field(default_factory=list)
    inactive: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
