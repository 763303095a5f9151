"""The tolerance layers of a run: ``pyproject.toml``, then the ``torch_tolerance`` markers."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_torch._core.tolerances import Layer, applied, parse_layer
from pytest_torch._plugin import markers

_TABLE = "[tool.pytest_torch.tolerance]"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "torch_tolerance(**entries): default tolerances by dtype or check name"
    )
    path = config.rootpath / "pyproject.toml"
    if path.is_file():
        try:
            layer = _read_layer(path)
        except (OSError, ValueError) as error:
            raise pytest.UsageError(f"{path}: cannot read {_TABLE}: {error}") from None
        layer.from_config = True
        markers.for_the_run(config, applied(layer))


@pytest.fixture(autouse=True)
def _torch_tolerance(request: pytest.FixtureRequest) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if "torch_device" in request.fixturenames:
            device = str(request.getfixturevalue("torch_device"))
            stack.enter_context(applied(Layer(device_type=device.partition(":")[0])))
        for marker in reversed(list(request.node.iter_markers("torch_tolerance"))):
            try:
                if marker.args:
                    raise ValueError("it takes keywords only, as in float32=(1e-4, 1e-4)")
                stack.enter_context(applied(parse_layer(marker.kwargs)))
            except ValueError as error:
                pytest.fail(f"torch_tolerance: {error}", pytrace=False)
        yield


def _read_layer(path: Path) -> Layer:
    """A misspelt table is an error: ignoring it would run the tests under other tolerances."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
    for name in tools:
        if name != "pytest_torch" and name.lower().replace("-", "_") == "pytest_torch":
            raise ValueError(f"[tool.{name}] must be spelt [tool.pytest_torch]")
    settings = tools.get("pytest_torch", {})
    if not isinstance(settings, dict) or not isinstance(settings.get("tolerance", {}), dict):
        raise ValueError("it must be a table")
    if unknown := settings.keys() - {"tolerance"}:
        raise ValueError(f"unknown key {min(unknown)!r} in [tool.pytest_torch]")
    return parse_layer(settings.get("tolerance", {}))
