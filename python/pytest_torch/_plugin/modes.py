"""The markers and the fixture that set one of torch's global settings for one test."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pytest

from pytest_torch._plugin import markers

_MARKERS = {
    "torch_threads": "(n): run with n threads",
    "torch_deterministic": ": run with deterministic kernels",
    "torch_default_dtype": "(dtype): run with this default dtype",
    "torch_matmul_precision": "(precision): highest, high or medium, for matmul and cuDNN",
    "torch_detect_anomaly": ": run with autograd's anomaly detection",
}


def pytest_configure(config: pytest.Config) -> None:
    markers.register(config, *(name + text for name, text in _MARKERS.items()))


@pytest.fixture(autouse=True)
def _torch_modes(request: pytest.FixtureRequest) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in _MARKERS:
            if marker := request.node.get_closest_marker(name):
                from pytest_torch._tensors import modes

                scope = {
                    "torch_threads": modes.threads,
                    "torch_deterministic": modes.deterministic_algorithms,
                    "torch_default_dtype": modes.default_dtype,
                    "torch_matmul_precision": modes.matmul_precision,
                    "torch_detect_anomaly": modes.detecting_anomalies,
                }[name]
                with markers.bad_arguments_of(marker):
                    stack.enter_context(markers.applied(marker, scope))  # type: ignore[arg-type]
        yield


@pytest.fixture
def inference_mode() -> Iterator[None]:
    """Runs the test in ``torch.inference_mode``."""
    import torch

    with torch.inference_mode():
        yield
