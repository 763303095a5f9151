"""Gives a case the cores and GPUs that its parameters ask for."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import pytest

from pytest_torch._plugin.workers import VISIBLE, usable_cores, visible_gpus
from pytest_torch._spaces.cases import Case, needs
from pytest_torch._storage.slots import reserved


@contextlib.contextmanager
def reserved_for(case: Case, parameters: Mapping[str, Any]) -> Iterator[None]:
    asked = needs(parameters)
    counts = {"cpus": 1, "gpus": 0} | asked
    pools: dict[str, list[Any]] = {
        "cpus": usable_cores(),
        "gpus": _gpus() if counts["gpus"] else [],
    }
    for kind, count in counts.items():
        if count > len(pools[kind]):
            dealt = kind == "gpus" and pools[kind] and "PYTEST_XDIST_WORKER" in os.environ
            pytest.skip(
                f"needs {count} {kind}, and has {len(pools[kind])}"
                + " (see --torch-xdist-gpus=none)" * bool(dealt)
            )
    with reserved(pools, counts) as slots, contextlib.ExitStack() as scopes:
        case.cpu_ids, case.gpu_ids = slots["cpus"], slots["gpus"]
        case.devices = [f"cuda:{pools['gpus'].index(gpu)}" for gpu in case.gpu_ids]
        if "cpus" in asked:
            from pytest_torch._tensors import modes

            scopes.enter_context(modes.threads(asked["cpus"]))
        if "gpus" in asked:
            import torch

            if torch.cuda.is_available():
                torch.cuda.init()  # Or this process would keep the narrowed view for good.
                scopes.enter_context(torch.cuda.device(next(iter(case.devices), -1)))
            scopes.enter_context(pytest.MonkeyPatch.context()).setenv(
                VISIBLE, ",".join(case.gpu_ids)
            )
        yield


def _gpus() -> list[str]:
    import torch

    listed = visible_gpus()
    return list(map(str, range(torch.cuda.device_count()))) if listed is None else listed
