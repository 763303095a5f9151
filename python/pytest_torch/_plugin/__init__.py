"""The pytest plugin: one small plugin per feature. They import torch only inside functions."""

# A plugin comes after those that it imports, or pytest could not rewrite their assertions.
pytest_plugins = [
    "pytest_torch._plugin.devices",
    "pytest_torch._plugin.seeds",
    "pytest_torch._plugin.tensors",
    "pytest_torch._plugin.tolerances",
    "pytest_torch._plugin.backends",
    "pytest_torch._plugin.conditions",
    "pytest_torch._plugin.modes",
    "pytest_torch._plugin.limits",
    "pytest_torch._plugin.workers",
    "pytest_torch._plugin.suites",
    "pytest_torch._plugin.goldens",
    "pytest_torch._plugin.zero_code",
    "pytest_torch._plugin.repro",
    "pytest_torch._plugin.artifacts",
    "pytest_torch._plugin.annotations",
]
