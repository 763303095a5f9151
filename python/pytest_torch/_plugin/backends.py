"""``--torch-require-native``, and the header lines about torch and the back ends."""

from __future__ import annotations

import importlib.metadata

import pytest

from pytest_torch import _native
from pytest_torch._plugin import markers
from pytest_torch._plugin.devices import requested_devices_key


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("torch").addoption(
        "--torch-require-native",
        action="store_true",
        help="fail, rather than take the portable path, on a device with no native kernels",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--torch-require-native"):
        from pytest_torch._kernels.backends import requiring_native

        markers.for_the_run(config, requiring_native())


def pytest_report_header(config: pytest.Config) -> list[str]:
    """Trying a device takes torch and a GPU context, so only a run that asks for one pays that."""
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return ["pytest-torch: torch is not installed"]
    requested = config.stash[requested_devices_key]
    if requested or config.getoption("--torch-require-native"):
        from pytest_torch._tensors.devices import available_devices, describe_backend

        lines = [describe_backend(device) for device in requested or available_devices()]
    else:
        lines = ["; ".join(map(_describe_module, _native.MODULES))]
    return [f"pytest-torch: {line}" for line in (f"torch {version}", *lines)]


def _describe_module(name: str) -> str:
    if reason := _native.absence(name):
        return f"{name}: portable ({reason})"
    return f"{name}: native{'' if name == 'cpu' else ' if present'} (its module is built)"
