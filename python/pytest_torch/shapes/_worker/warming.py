"""Does once, in the server, the slow things that every job would do."""

from __future__ import annotations

import contextlib
import gc
import importlib
import sys
import warnings
from collections.abc import Iterable


def prepare() -> None:
    gc.disable()  # Imports make little garbage, so collecting would only slow them.
    warnings.simplefilter("ignore")
    import torch

    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    # The first operations on meta tensors import the compiler's modules.
    x = torch.empty(2, 3, device="meta")
    torch.cat([x @ x.T, (x + x).softmax(-1).sin()], 1).norm(dim=0)
    for job in ("tracing", "running"):
        importlib.import_module(f"{__package__}.{job}")
    learn(["jaxtyping", "jaxtyping._array_types"])


def learn(libraries: Iterable[str]) -> None:
    """Imports what a job had to, so that later jobs start with it."""
    for name in libraries:
        if name not in sys.modules:
            with contextlib.suppress(Exception):
                importlib.import_module(name)
    gc.freeze()  # Or a child's collector would touch, and so copy, every page.
    gc.enable()
