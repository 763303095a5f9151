"""Shares the GPUs, their memory and the cores among pytest-xdist's workers."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from pytest_torch._core.tolerances import non_negative
from pytest_torch._plugin import markers
from pytest_torch._plugin.devices import requested_devices_key

VISIBLE = "CUDA_VISIBLE_DEVICES"
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_SHARERS = "PYTEST_TORCH_GPU_SHARERS"
_USABLE_MEMORY = 0.95

# Each option's values besides `auto` and `none`, and how to say so.
_VALUES = {
    "--torch-xdist-gpus": (r"\d+(, *\d+)*", "indices such as 0,1"),
    "--torch-num-threads": (r"[1-9]\d{0,3}", "a number of threads"),
    "--torch-gpu-memory-fraction": (r"0?\.\d*[1-9]\d*|1(\.0*)?", "a fraction above 0 and up to 1"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    for option, default, purpose in (
        ("--torch-xdist-gpus", "auto", "the CUDA devices to deal to the workers"),
        (
            "--torch-num-threads",
            "auto",
            "torch's threads; auto divides the cores among the workers",
        ),
        ("--torch-gpu-memory-fraction", "none", "the share of a GPU's memory for each process"),
    ):
        text = f"{purpose}: auto, none or {_VALUES[option][1]} (default: {default})"
        parser.getgroup("torch").addoption(option, default=default, type=str.lower, help=text)


def pytest_configure(config: pytest.Config) -> None:
    markers.register(config, "torch_gpu_exclusive(timeout=1800): one such test at a time on a GPU")
    for option, (pattern, form) in _VALUES.items():
        if not re.fullmatch(f"auto|none|{pattern}", value := config.getoption(option)):
            raise pytest.UsageError(f"{option}: use auto, none or {form}; got {value!r}")
    if (threads := config.getoption("--torch-num-threads")).isdigit():
        from pytest_torch._tensors import modes

        markers.for_the_run(config, modes.threads(int(threads)))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: Sequence[Any]) -> None:
    """Through the environment, which takes effect before a worker imports anything."""
    workers = [spec for spec in specs if spec.popen]
    gpus = _gpus_to_deal(config)
    divide = config.getoption("--torch-num-threads") == "auto" and not any(map(os.getenv, _THREADS))
    for number, spec in enumerate(workers):
        # The specs of `-n` share one dict.
        spec.env = {**spec.env, _SHARERS: str(len(workers))}
        if gpus:
            spec.env[VISIBLE] = gpus[number % len(gpus)]
            spec.env[_SHARERS] = str(len(workers[number % len(gpus) :: len(gpus)]))
        if divide:
            spec.env |= dict.fromkeys(_THREADS, str(max(1, len(usable_cores()) // len(workers))))


@pytest.fixture(scope="session", autouse=True)
def _torch_gpu_memory_fraction(pytestconfig: pytest.Config) -> Iterator[None]:
    """A fixture, so that xdist's controller opens no GPU."""
    if (value := pytestconfig.getoption("--torch-gpu-memory-fraction")) == "none":
        yield
        return
    import torch

    share = _USABLE_MEMORY / int(os.environ.get(_SHARERS, 1)) if value == "auto" else float(value)
    for device in range(torch.cuda.device_count()):
        torch.cuda.set_per_process_memory_fraction(share, device)
    yield
    for device in range(torch.cuda.device_count()):
        torch.cuda.set_per_process_memory_fraction(1.0, device)


@pytest.fixture(autouse=True)
def _torch_gpu_exclusive(request: pytest.FixtureRequest) -> Iterator[None]:
    if not (marker := request.node.get_closest_marker("torch_gpu_exclusive")):
        yield
        return
    from pytest_torch._storage.locks import lock_named

    timeout = markers.applied(marker, lambda timeout=1800: non_negative("timeout", timeout))
    kind, _, index = (markers.device_of(request.node) or "cuda").partition(":")
    if kind == "cpu":
        yield
        return
    visible = dict(enumerate(visible_gpus() or ())) if kind == "cuda" else {}
    with lock_named(f"{kind}:{visible.get(int(index or 0), index or 0)}", timeout):
        yield


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def visible_gpus() -> list[str] | None:
    listed = os.environ.get(VISIBLE)
    return None if listed is None else [gpu.strip() for gpu in listed.split(",") if gpu.strip()]


def _gpus_to_deal(config: pytest.Config) -> list[str]:
    """Indices count among the visible devices, as torch's do."""
    choice, visible = config.getoption("--torch-xdist-gpus"), visible_gpus()
    by_index = any(":" in device for device in config.stash[requested_devices_key])
    if choice == "none" or (choice == "auto" and by_index):
        return []
    if choice != "auto":
        indices = [int(index) for index in choice.split(",")]
        if visible is not None and max(indices) >= len(visible):
            raise pytest.UsageError(
                f"--torch-xdist-gpus={choice}, but {VISIBLE} has {len(visible)}"
            )
        return [visible[index] if visible else str(index) for index in indices]
    if visible is None and shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
        visible = re.findall(r"^GPU (\d+):", listing, re.MULTILINE)
    return visible if visible and len(visible) > 1 else []
