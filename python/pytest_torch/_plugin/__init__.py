"""The pytest plugin: one small plugin per feature. They import torch only inside functions."""

from __future__ import annotations

import importlib

import pytest

from pytest_torch._core.namesake import conflict

_FEATURES = (
    "devices",
    "seeds",
    "tensors",
    "tolerances",
    "backends",
    "conditions",
    "modes",
    "limits",
    "workers",
    "training",
    "suites",
    "baselines",
    "benchmarks",
    "spaces",
    "goldens",
    "zero_code",
    "shapes",
    "repro",
    "artifacts",
    "annotations",
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    """Not by ``pytest_plugins``, for each name of which pytest reads every installed package."""
    if message := conflict():
        raise pytest.UsageError(message)
    for feature in _FEATURES:
        pluginmanager.register(importlib.import_module(f"{__name__}.{feature}"))
