"""The ``golden`` fixture, and the name of each test's file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from pytest_torch._plugin import markers
from pytest_torch._plugin.suites import config_id_of, suite_of

if TYPE_CHECKING:
    from pytest_torch._checks.golden import Golden


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("torch").addoption(
        "--torch-update-golden", action="store_true", help="record the golden files"
    )


def pytest_configure(config: pytest.Config) -> None:
    markers.register(config, "torch_golden(name): the name of the test's golden file")


@pytest.fixture
def golden(request: pytest.FixtureRequest) -> Golden:
    """``golden.check(output)`` compares with a file in ``__golden__``, beside the test."""
    from pytest_torch._checks.golden import GoldenOfTest

    item = request.node
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name, old_name = ".".join([*classes, item.originalname]), item.originalname
    if suite_of(item.cls) and item.originalname == "test_golden":
        name, old_name = ".".join(classes), _with(classes[-1], config_id_of(item))
    if marker := item.get_closest_marker("torch_golden"):
        name = old_name = markers.applied(marker, _given_name)
    name = _with(name, markers.id_without_device(item))
    owner = None if marker else f"{item.path.name}::{name}"
    update = request.config.getoption("--torch-update-golden")
    return GoldenOfTest(item.path.parent / "__golden__", name, old_name, owner, update)


def _with(name: str, parameters: str) -> str:
    return f"{name}[{parameters}]" if parameters else name


def _given_name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise ValueError(f"the name must be a string, got {name!r}")
    return name
