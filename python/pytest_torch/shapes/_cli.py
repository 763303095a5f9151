"""The ``torchtyc`` command."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_torch import __version__
from pytest_torch._core.extras import require
from pytest_torch.shapes import _formats, _settings
from pytest_torch.shapes._checker import Checker, Loader, Report
from pytest_torch.shapes._common.findings import RULES, SEVERITIES
from pytest_torch.shapes._settings import Settings, ToolError

_FLAGS = ("severity", "ignore", "enable", "strict", "cache", "variadic_rank", "allow_effects")


def main(arguments: Sequence[str] | None = None) -> int:
    given = list(sys.argv[1:] if arguments is None else arguments)
    passed_on: list[str] = []
    if given[:1] == ["run"] and "--" in given:
        given, passed_on = given[: given.index("--")], given[given.index("--") + 1 :]
    options = _parser().parse_args(given, argparse.Namespace(arguments=passed_on))
    try:
        status: int = options.command(options)
    except ToolError as error:
        status = _print(Report(failure=str(error)), options, Path())
    except KeyboardInterrupt:
        status = 130
    return status


def _parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(add_help=False)
    add = flags.add_argument
    add("--python", help="the project's interpreter")
    add("--severity", choices=SEVERITIES, help="hide lower levels")
    add("--ignore", action="append", metavar="RULE", help="turn a rule off")
    add("--enable", action="append", metavar="RULE", help="turn unused-dim on")
    add("--strict", action="store_true", default=None, help="fail on whatever was not checked")
    add("--no-cache", action="store_false", default=None, dest="cache", help="trace every file")
    add("--variadic-rank", type=int, metavar="N", help="the number of axes for ... and *name")
    add("--timeout", type=float, metavar="SECONDS", help="for each file, or for the run")
    add("--allow-effects", action="store_true", default=None, help="lift the effects guard")
    add("--format", choices=_formats.FORMATS, default="full")

    parser = argparse.ArgumentParser(prog="torchtyc", description="Checks jaxtyping shapes.")
    parser.add_argument("--version", action="version", version=f"torchtyc {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {}
    for command in (_check, _trace, _run, _watch, _lsp, _rules, _version):
        name, parents = command.__name__[1:], [] if command in (_rules, _version) else [flags]
        parsers[name] = commands.add_parser(name, help=command.__doc__, parents=parents)
        parsers[name].set_defaults(command=command)
    for name in ("check", "watch"):
        parsers[name].add_argument("paths", nargs="*", type=Path, default=[Path()], metavar="PATH")
    parsers["trace"].add_argument("target", metavar="FILE::NAME")
    parsers["run"].add_argument("entry", metavar="FILE[::FUNCTION] [-- ARGS]")
    parsers["lsp"].add_argument("--tcp", type=int, metavar="PORT", help="on loopback, not stdio")
    parsers["lsp"].add_argument("--stdio", action="store_true", help="the default")
    return parser


def _check(options: argparse.Namespace) -> int:
    """Lint and trace files."""
    settings = _load(options.paths, options)
    with contextlib.closing(Checker(settings)) as checker:
        return _print(checker.check(settings.python_files(options.paths)), options, settings.root)


def _trace(options: argparse.Namespace) -> int:
    """Print the shapes that go into and out of one function."""
    file, _, name = options.target.partition("::")
    if not name or not Path(file).is_file():
        raise ToolError(f"{options.target} must be FILE::NAME, with a file that exists")
    path = Path(file).resolve()
    with contextlib.closing(Checker(_load([path], options))) as checker:
        prepared = checker.prepare(path, Loader({}), only=name, describe=True)
        result = prepared.result
        if prepared.job:
            result.take(checker.start().submit(prepared.job).result(), prepared.job)
    for traced in result.traced:
        print(_formats.shapes(traced))
    if not result.traced:
        findings = [f for f in checker.shown(path, result) if f.function in (name, None)]
        report = Report(findings, files=1, skipped=1)
        print(
            f"cannot trace {name}"
            + ("" if findings else f": {file} has no such annotated function")
        )
        if findings:
            _print(report, options, checker.settings.root)
    return int(not result.traced)


def _run(options: argparse.Namespace) -> int:
    """Run a script or a function with every tensor on the meta device."""
    settings = _load([Path(options.entry.partition("::")[0])], options, timeout="run_timeout")
    with contextlib.closing(Checker(settings)) as checker:
        return _print(checker.run(options.entry, options.arguments), options, settings.root)


def _watch(options: argparse.Namespace) -> int:
    """Check again on every change."""
    _need("watchfiles", "watch")
    from pytest_torch.shapes._watch import watch

    return watch(options.paths, lambda: _load(options.paths, options), options.format)


def _lsp(options: argparse.Namespace) -> int:
    """Serve an editor."""
    _need("pygls", "lsp")
    from pytest_torch.shapes._lsp import serve

    return serve(lambda path: _load([path], options), options.tcp)


def _rules(_: argparse.Namespace) -> int:
    """List the rules."""
    for name, (severity, meaning) in RULES.items():
        print(f"{name:<24}{severity:<9}{meaning}")
    return 0


def _version(_: argparse.Namespace) -> int:
    """Print the version."""
    print(f"torchtyc {__version__}")
    return 0


def _load(paths: Sequence[Path], options: argparse.Namespace, timeout: str = "timeout") -> Settings:
    flags: dict[str, Any] = {name: getattr(options, name) for name in _FLAGS}
    python = options.python
    if python and Path(python).exists():
        python = str(Path(python).absolute())  # Not resolved: a link's place chooses the venv.
    return _settings.load(paths, **flags, python=python, **{timeout: options.timeout})


def _need(package: str, command: str) -> None:
    try:
        require(package, f"torchtyc {command}")
    except ModuleNotFoundError as error:
        raise ToolError(str(error)) from None


def _print(report: Report, options: argparse.Namespace, root: Path) -> int:
    if text := _formats.render(report, options.format, root):
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
    return report.status
