"""The pytest plugin: one small plugin per feature. They import torch only inside functions."""

pytest_plugins = [
    "pytest_torch._plugin.devices",
    "pytest_torch._plugin.seeds",
    "pytest_torch._plugin.tensors",
    "pytest_torch._plugin.tolerances",
    "pytest_torch._plugin.backends",
]
