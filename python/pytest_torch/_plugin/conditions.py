"""The markers that skip a test, or expect it to fail, by machine, device and dtype."""

from __future__ import annotations

import functools
import importlib.util
import platform
from collections.abc import Iterator
from typing import Any

import pytest

from pytest_torch._core.arguments import one_of, several
from pytest_torch._core.tolerances import DEVICE_TYPES, non_negative
from pytest_torch._plugin import markers


def pytest_configure(config: pytest.Config) -> None:
    markers.register(
        config,
        "torch_requires(cuda=, xpu=, mps=, gpu=, compile=, torch=, python=, gpu_memory_gb=, "
        "cuda_capability=, packages=): skip unless all of these hold",
        "torch_skip_on(*devices, dtype=None, reason=): skip on these devices",
        "torch_xfail_on(*devices, dtype=None, reason=, raises=None, strict=True): expect a failure "
        "on these devices",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Before pytest evaluates its own markers, which these add to."""
    for marker in list(item.iter_markers()):
        if marker.name == "torch_requires":
            with markers.bad_arguments_of(marker):
                lacking = list(markers.applied(marker, _lacking))
            if lacking:
                item.add_marker(pytest.mark.skip(reason=f"requires {', '.join(lacking)}"))
        elif marker.name == "torch_skip_on":
            markers.applied(marker, functools.partial(_skip_on, item))
        elif marker.name == "torch_xfail_on":
            markers.applied(marker, functools.partial(_xfail_on, item))


def _skip_on(item: pytest.Item, *devices: Any, dtype: Any = None, reason: str = "") -> None:
    if where := _matched(item, devices, dtype):
        item.add_marker(pytest.mark.skip(reason=reason or f"skipped on {where}"))


def _xfail_on(
    item: pytest.Item,
    *devices: Any,
    dtype: Any = None,
    reason: str = "",
    raises: Any = None,
    strict: bool = True,
) -> None:
    kinds = several(raises or ())
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise ValueError(f"raises must be an exception class or a tuple of them, got {raises!r}")
    if where := _matched(item, devices, dtype):
        options: dict[str, Any] = {"raises": tuple(kinds) or None, "strict": strict}
        item.add_marker(pytest.mark.xfail(reason=reason or f"fails on {where}", **options))


def _matched(item: pytest.Item, devices: tuple[Any, ...], dtype: Any) -> str | None:
    from pytest_torch._tensors.devices import as_dtype

    if not devices and dtype is None:
        raise ValueError("name a device or a dtype")
    for name in devices:
        one_of("device", str(name).partition(":")[0], DEVICE_TYPES)
    if (device := markers.device_of(item)) is None:
        raise ValueError("the test must use the torch_device fixture")
    kind, _, index = device.partition(":")
    on_device = not devices or not {kind, f"{kind}:{index or 0}"}.isdisjoint(map(str, devices))
    if dtype is None:
        return device if on_device else None
    # A test without the fixture runs in float32.
    own = as_dtype(markers.params_of(item).get("torch_dtype", "float32"))
    in_dtype = own in [as_dtype(one) for one in several(dtype)]
    return f"{device} in {own}" if on_device and in_dtype else None


def _lacking(
    *,
    cuda: bool = False,
    xpu: bool = False,
    mps: bool = False,
    gpu: bool = False,
    compile: bool = False,
    torch: str | None = None,
    python: str | None = None,
    gpu_memory_gb: float | None = None,
    cuda_capability: Any = None,
    packages: Any = (),
) -> Iterator[str]:
    import torch as library

    from pytest_torch._checks.compilation import is_compile_supported
    from pytest_torch._tensors.devices import available_devices

    devices = available_devices()
    wanted = {"cuda": cuda, "xpu": xpu, "mps": mps}
    yield from (name for name, needed in wanted.items() if needed and name not in devices)
    if gpu and len(devices) == 1:
        yield "a GPU"
    if compile and not is_compile_supported():
        yield "torch.compile"
    yield from _version("torch", str(library.__version__), torch)
    yield from _version("python", platform.python_version(), python)
    if gpu_memory_gb is not None:
        cards = (getattr(library, name) for name in devices if name in ("cuda", "xpu"))
        most = max((card.get_device_properties(0).total_memory for card in cards), default=0)
        if most < non_negative("gpu_memory_gb", gpu_memory_gb) * 2**30:
            yield f"{gpu_memory_gb} GB of GPU memory"
    if cuda_capability is not None:
        least = tuple(several(cuda_capability))
        if not all(isinstance(part, int) for part in least):
            raise ValueError(f"cuda_capability must be like (8, 0), got {cuda_capability!r}")
        if "cuda" not in devices or library.cuda.get_device_capability() < least:
            yield f"CUDA capability {'.'.join(map(str, least))}"
    yield from (f"the package {name}" for name in several(packages) if not _is_installed(name))


def _version(name: str, version: str, specifier: Any) -> Iterator[str]:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        if specifier is not None and not SpecifierSet(str(specifier)).contains(version, True):
            yield f"{name}{specifier} (this is {version})"
    except InvalidSpecifier:
        raise ValueError(f"{name} must be a specifier such as '>=2.4', got {specifier!r}") from None


def _is_installed(name: Any) -> bool:
    if not all(part.isidentifier() for part in str(name).split(".")):
        raise ValueError(f"packages takes import names, got {name!r}")
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False
