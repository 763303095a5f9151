"""Notices pytest-torch 1.x, which installs its files into the same package as ours."""

from __future__ import annotations

import importlib.metadata


def conflict() -> str | None:
    for found in importlib.metadata.distributions(name="pytest-torch"):
        return (
            f"pytest-torch {found.version} is installed beside pytest-torch-native, and both "
            "provide pytest_torch. Uninstall both, then install only the one that you want."
        )
    return None
