"""What the plugins share in reading markers, parameters and options."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pytest

T = TypeVar("T")


def applied(marker: pytest.Mark, function: Callable[..., T]) -> T:
    """Calls the function with the marker's arguments. Wrong ones are an error of that test."""
    with bad_arguments_of(marker):
        return call(marker, function)


def call(marker: pytest.Mark, function: Callable[..., T]) -> T:
    try:
        inspect.signature(function).bind(*marker.args, **marker.kwargs)
    except TypeError as error:
        names = ", ".join(inspect.signature(function).parameters) or "no arguments"
        raise ValueError(f"{error}; it takes {names}") from None
    return function(*marker.args, **marker.kwargs)


def deselect(
    config: pytest.Config, items: list[pytest.Item], unwanted: Callable[[pytest.Item], bool]
) -> None:
    if dropped := dict.fromkeys(filter(unwanted, items)):
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


@contextlib.contextmanager
def bad_arguments_of(marker: pytest.Mark) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise pytest.fail.Exception(f"{marker.name}: {error}", pytrace=False) from None


@contextlib.contextmanager
def bad_value_of(option: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise pytest.UsageError(f"{option}: {error}") from None


def register(config: pytest.Config, *markers: str) -> None:
    for marker in markers:
        config.addinivalue_line("markers", marker)


def for_the_run(config: pytest.Config, scope: contextlib.AbstractContextManager[Any]) -> None:
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(scope)


def params_of(item: pytest.Item) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def device_of(item: pytest.Item) -> str | None:
    """The test's ``torch_device``, if it has one."""
    device = getattr(item, "funcargs", None) or {}
    found = device.get("torch_device") or params_of(item).get("torch_device")
    return None if found is None else str(found)


def gpu_of(item: pytest.Item) -> str | None:
    """The test's device if that is a GPU. A test without one is taken to use the first."""
    from pytest_torch._tensors.devices import available_devices

    devices = [device] if (device := device_of(item)) else available_devices()
    return next((name for name in devices if name != "cpu"), None)


def id_without_device(item: pytest.Item) -> str:
    """The part of a test's name in brackets, which is the same on every device."""
    parts = item.callspec.id.split("-") if hasattr(item, "callspec") else []
    if (device := str(params_of(item).get("torch_device", ""))) and device in parts:
        parts.remove(device)
    return "-".join(parts)
