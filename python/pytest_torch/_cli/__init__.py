"""The ``pytest-torch`` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pytest_torch import __version__
from pytest_torch._cli import diff, info
from pytest_torch._core.namesake import conflict


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pytest-torch")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, dest="command")
    commands.add_parser("info", help=info.__doc__).set_defaults(run=info.run)
    comparing = commands.add_parser("diff", help=diff.__doc__, description=diff.__doc__)
    diff.add_arguments(comparing)
    comparing.set_defaults(run=diff.run)
    options = parser.parse_args(arguments)
    if message := conflict():
        parser.error(message)
    status: int = options.run(options)
    return status
