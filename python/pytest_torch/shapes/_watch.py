"""``torchtyc watch``: checks again on every change, with the worker kept warm."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import watchfiles

from pytest_torch.shapes import _formats
from pytest_torch.shapes._checker import Checker, Report
from pytest_torch.shapes._settings import Settings, ToolError

_CLEAR = "\x1b[2J\x1b[H"


def watch(paths: Sequence[Path], load: Callable[[], Settings], style: str) -> int:
    checker = Checker(load())
    checker.settings.python_files(paths)
    root = checker.settings.root
    # The whole project, since the files import from it. The first timeout starts the first check,
    # so that no edit falls between that and the start of watching.
    batches = watchfiles.watch(
        *{root, *(path.resolve() for path in paths)},
        watch_filter=watchfiles.PythonFilter(extra_extensions=(".toml",)),
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    try:
        for number, changes in enumerate(batches):
            if changes or not number:
                try:
                    checker.reconfigure(load())
                    report = checker.check(checker.settings.python_files(paths))
                except ToolError as error:
                    report = Report(failure=str(error))
                clear = _CLEAR if sys.stdout.isatty() else ""
                print(clear + _formats.render(report, style, root), flush=True)
    except KeyboardInterrupt:
        pass
    finally:
        checker.close()
    return 0
