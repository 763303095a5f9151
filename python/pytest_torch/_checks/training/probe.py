"""What a model is really given in each step, and the precision that it really works in."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from pytest_torch._checks.divergence.watching import input_activations
from pytest_torch._checks.training.setup import TrainingSetup
from pytest_torch._tensors.fingerprints import fingerprint
from pytest_torch._tensors.gradients import roundoff


class Probe:
    """``inputs`` has a fingerprint for each step: that of the first call of any module."""

    def __init__(self, setup: TrainingSetup) -> None:
        self.setup = setup
        self.inputs: dict[int, tuple[str, ...]] = {}
        self.rounding = 0.0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # Hooks inside compiled code would change what is compiled.
        parts = self.setup.model.named_modules()
        with contextlib.ExitStack() as hooks:
            for name, part in parts:
                if "_orig_mod" not in name and not isinstance(part, torch.jit.ScriptModule):
                    hooks.callback(
                        part.register_forward_pre_hook(self._given, with_kwargs=True).remove
                    )
            yield

    def _given(self, module: Any, args: Any, kwargs: Any) -> None:
        tensors = input_activations((args, kwargs)).values()
        if self.setup.step_index not in self.inputs:
            self.inputs[self.setup.step_index] = tuple(map(fingerprint, tensors))
        for kind in {tensor.device.type for tensor in tensors} & {"cpu", "cuda", "xpu"}:
            if torch.__version__ >= "2.4" and torch.is_autocast_enabled(kind):
                self.rounding = max(self.rounding, roundoff(torch.get_autocast_dtype(kind)))
        self.rounding = max(self.rounding, roundoff(*(tensor.dtype for tensor in tensors)))
