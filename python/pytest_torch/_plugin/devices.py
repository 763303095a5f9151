"""The ``torch_device`` and ``torch_dtype`` fixtures, and what parametrizes them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pytest

from pytest_torch._core import settings
from pytest_torch._core.tolerances import DEVICE_TYPES
from pytest_torch._plugin import markers

if TYPE_CHECKING:
    import torch

_DTYPES = ("float64", "float32", "float16", "bfloat16")

requested_devices_key = pytest.StashKey[list[str]]()
_dtypes_key = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torch", "testing PyTorch models")
    group.addoption(
        "--torch-device",
        action="append",
        default=[],
        metavar="DEVICE",
        help="run torch_device tests on this device; repeatable (default: all available)",
    )
    group.addoption(
        "--torch-dtype",
        action="append",
        default=[],
        metavar="DTYPE",
        help=f"run torch_dtype tests in one of {', '.join(_DTYPES)}; repeatable (default: float32)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "torch_dtypes(*dtypes): the values of torch_dtype")
    devices = list(dict.fromkeys(config.getoption("--torch-device")))
    for device in devices:
        # A misspelt device would count as unavailable, and skip every test.
        if not re.fullmatch(rf"({'|'.join(DEVICE_TYPES)})(:(0|[1-9][0-9]*))?", device):
            raise pytest.UsageError(
                f"--torch-device: unknown device {device!r}; use {', '.join(DEVICE_TYPES)}, "
                "with an index if you like (cuda:1), and repeat the option for several"
            )
    config.stash[requested_devices_key] = devices
    markers.for_the_run(config, settings.requested_devices.set_to(tuple(devices)))
    with markers.bad_value_of("--torch-dtype"):
        config.stash[_dtypes_key] = _dtype_names(config.getoption("--torch-dtype") or ["float32"])


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _needs_values(metafunc, "torch_device"):
        from pytest_torch._tensors.devices import available_devices

        devices = metafunc.config.stash[requested_devices_key] or available_devices()
        metafunc.parametrize("torch_device", devices, indirect=True)
    if _needs_values(metafunc, "torch_dtype"):
        marker = metafunc.definition.get_closest_marker("torch_dtypes")
        try:
            names = _dtype_names(marker.args) if marker else metafunc.config.stash[_dtypes_key]
        except ValueError as error:
            pytest.fail(f"{metafunc.definition.nodeid}: torch_dtypes: {error}", pytrace=False)
        metafunc.parametrize("torch_dtype", names, indirect=True)


@pytest.fixture
def torch_device(request: pytest.FixtureRequest) -> str:
    """Each device of ``--torch-device``, or else each available one, as a string."""
    from pytest_torch._tensors.devices import is_available

    device = str(getattr(request, "param", "cpu"))
    if not is_available(device):
        pytest.skip(f"device {device} is not available")
    return device


@pytest.fixture
def torch_dtype(request: pytest.FixtureRequest, torch_device: str) -> torch.dtype:
    """Each dtype of the ``torch_dtypes`` marker, or else of ``--torch-dtype``."""
    import torch

    from pytest_torch._tensors.devices import can_run

    (name,) = _dtype_names([getattr(request, "param", "float32")])
    dtype: torch.dtype = getattr(torch, name)
    if not can_run(torch_device, dtype):
        pytest.skip(f"{torch_device} cannot run {name}")
    return dtype


def _dtype_names(dtypes: Iterable[Any]) -> list[str]:
    names = list(dict.fromkeys(str(dtype).removeprefix("torch.") for dtype in dtypes))
    if not names or not set(names) <= set(_DTYPES):
        raise ValueError(f"choose from {', '.join(_DTYPES)}; got {', '.join(names) or 'none'}")
    return names


def _needs_values(metafunc: pytest.Metafunc, fixture: str) -> bool:
    """Whether the test uses the fixture, and the user has not parametrized it."""
    if fixture not in metafunc.fixturenames:
        return False
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0] if marker.args else marker.kwargs["argnames"]
        if fixture in (re.split(r"[\s,]+", names) if isinstance(names, str) else names):
            return False
    # Pytest has no public record of what an overriding fixture or a conftest hook parametrized.
    return not any(fixture in call.params for call in metafunc._calls)
