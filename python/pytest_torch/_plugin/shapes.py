"""``--torch-shapes``: one test for each function with jaxtyping annotations."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_torch.shapes._checker import Checker

NODE_ID = "torch-shapes"

_work_key: pytest.StashKey[tuple[Checker, list[Path]]] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("torch").addoption(
        "--torch-shapes",
        action="append",
        default=[],
        metavar="PATH",
        help="check the jaxtyping annotations in this file or folder; repeatable",
    )


def pytest_configure(config: pytest.Config) -> None:
    paths = [config.invocation_params.dir / path for path in config.getoption("--torch-shapes")]
    if not paths:
        return
    from pytest_torch.shapes import _checker, _settings

    try:
        checker = _checker.Checker(_settings.load(paths))
        config.stash[_work_key] = checker, checker.settings.python_files(paths)
    except _settings.ToolError as error:
        raise pytest.UsageError(f"--torch-shapes: {error}") from None
    config.add_cleanup(checker.close)
    # From addopts it adds to the usual tests, which would otherwise go unrun and unnoticed.
    typed = any(str(word).startswith("--torch-shapes") for word in config.invocation_params.args)
    if typed and not config.option.file_or_dir:
        config.args = []


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> Any:
    """Before every plugin that selects or orders tests."""
    if _work_key in config.stash:
        from pytest_torch.shapes._checker import Loader
        from pytest_torch.shapes._items import ShapeFile

        (checker, files), loader = config.stash[_work_key], Loader({})
        for path in files:
            nodeid = f"{checker.settings.relative(path)}::{NODE_ID}"
            file = ShapeFile.from_parent(
                session, path=path, nodeid=nodeid, checker=checker, loader=loader
            )
            items += session.genitems(file)
    yield
