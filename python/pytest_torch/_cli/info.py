"""Say which back end serves each device, and why."""

from __future__ import annotations

import argparse
import platform

from pytest_torch import __version__, _native


def run(options: argparse.Namespace) -> int:
    import torch

    from pytest_torch._core.tolerances import DEVICE_TYPES
    from pytest_torch._tensors.devices import describe_backend, device_count

    print(f"pytest-torch-native {__version__}")
    print(f"torch {torch.__version__}, Python {platform.python_version()}")
    for kind in DEVICE_TYPES:
        count = device_count(kind)
        if not count and kind in _native.MODULES:
            print(f"{kind}: not available ({_native.absence(kind) or 'its module is built'})")
            continue
        for name in [f"{kind}:{index}" for index in range(count)] if count > 1 else [kind]:
            print(describe_backend(name))
    return 0
