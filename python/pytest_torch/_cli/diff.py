"""Compare two checkpoints, traces or goldens. Exits with 0 if they are the same, 1 if they differ,
and 2 if they could not be compared."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import json
import math
import sys
from typing import Any

from tqdm import tqdm

from pytest_torch._core import messages
from pytest_torch._core.options import Options
from pytest_torch._core.records import OutputsDiff, TensorDiff

_MOST_ROWS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("actual", metavar="A")
    parser.add_argument("expected", metavar="B")
    for name in ("--rtol", "--atol"):
        parser.add_argument(name, type=float, help="default: that of each dtype")
    parser.add_argument("--ignore-dtype", action="store_true", help="compare across dtypes")
    parser.add_argument("--json", action="store_true", help="print every difference as JSON")


def run(arguments: argparse.Namespace) -> int:
    from pytest_torch._checks.stored import diff_stored, read_stored

    try:
        options = Options(arguments.rtol, arguments.atol, not arguments.ignore_dtype, False)
        (kind, actual), (other, expected) = map(read_stored, (arguments.actual, arguments.expected))
        if kind != other:
            raise ValueError(
                f"{arguments.actual} is a {kind}, but {arguments.expected} is a {other}"
            )
        progress = functools.partial(tqdm, unit="tensor", leave=False, disable=None)
        diff = diff_stored(
            actual, expected, options, math.inf if arguments.json else _MOST_ROWS, progress
        )
    except Exception as error:  # A traceback would exit with 1, which means that they differ.
        known = isinstance(error, ValueError | OSError)
        print(f"pytest-torch diff: {error if known else messages.raised(error)}", file=sys.stderr)
        return 2
    print(_json(kind, diff) if arguments.json else _text(kind, diff))
    return 0 if diff.ok else 1


def _text(kind: str, diff: OutputsDiff) -> str:
    if diff.ok:
        return f"The {kind}s agree in all {diff.entries} entries"
    rows = messages.table(
        ["entry", "finding", "differing", "max abs"], map(_cells, diff.problems[:_MOST_ROWS]), 2
    )
    hidden = len(diff.problems) - _MOST_ROWS
    header = f"The {kind}s differ in {len(diff.problems)} of {diff.entries} entries"
    return "\n".join([header, rows, *[f"... and {hidden} more; see --json"] * (hidden > 0)])


def _cells(diff: TensorDiff) -> list[str]:
    findings = [diff.problem, diff.nan_mismatches and "NaN", diff.inf_mismatches and "Inf"]
    findings += [pattern.description for pattern in diff.patterns]
    counts = [f"{diff.mismatched}/{diff.compared}", f"{diff.max_abs_error:.3e}"]
    text = "; ".join(map(str, filter(None, findings))) or "other values"
    # A key comes from the file, and may hold a terminal's control codes.
    name = diff.path if diff.path.isprintable() else repr(diff.path)
    return [name, text, *(["-", "-"] if diff.problem else counts)]


def _json(kind: str, diff: OutputsDiff) -> str:
    found = [dataclasses.asdict(problem) for problem in diff.problems]
    report = {
        "version": 1,
        "kind": kind,
        "same": diff.ok,
        "entries": diff.entries,
        "differences": found,
    }
    # JSON has no NaN or Inf, so they become strings.
    plain: Any = json.loads(json.dumps(report, default=str), parse_constant=str)
    return json.dumps(plain, indent=2)
