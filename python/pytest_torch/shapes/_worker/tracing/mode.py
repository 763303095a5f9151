"""Watches the torch operations of one trial."""

from __future__ import annotations

import linecache
import math
import sys
from typing import Any

import torch
from torch.utils._device import _device_constructors

from pytest_torch.shapes._worker import meta, project

MOST_ELEMENTS = 2**25
_MOST_OPERATIONS = 5000  # More are a Python loop over a size, which small sizes make quick.
_ON_HOST = "_torchtyc_on_host"
_TAKES_HOST = ("__getitem__", "__setitem__", "copy_", "expand_as", "view_as", "reshape_as")
_MOVES = ("to", "cuda", "type_as")


class TooLarge(RuntimeError):
    """The sizes are too large for a quick trial."""


def on_host(tensor: torch.Tensor) -> bool:
    """Whether it would be on the CPU even with the inputs on a GPU."""
    return _ON_HOST in vars(tensor)


class Watching(meta.OnDevice):
    def __init__(self, real: bool, limited: bool) -> None:
        super().__init__("cpu" if real else "meta")
        self.calling = False
        self.steps: set[tuple[object, int]] = set()
        self.failed: dict[int, tuple[BaseException, list[int]]] = {}  # With the operands' sizes.
        self.hit_limit = False  # Kept apart, since the code may catch the exception.
        self.squeezed = False
        self.mixed_devices: tuple[str, int] | None = None
        self._operations_left = _MOST_OPERATIONS if limited else math.inf

    def handle(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        frame, named_device = meta.caller(), kwargs.get("device")
        operands = list(meta.tensors_in((args, kwargs)))
        self.squeezed |= name == "squeeze" and len(args) + len(kwargs) == 1
        self._operations_left -= self.calling
        tracer = sys.gettrace()
        sys.settrace(None)  # Meta kernels are written in Python, and tracing them is slow.
        try:
            if self._operations_left < 0:
                raise TooLarge("the call takes too many operations")
            if self.device == "cpu":
                func = self._bounded(func, name, args, kwargs)
            elif self.calling and (name == "cpu" or meta.autocast_dtype()):
                raise meta.NeedsValues(f"{name} needs real tensors")
            result = super().handle(func, name, args, kwargs)
        except Exception as error:
            self.hit_limit |= self.device == "meta" and meta.is_limit(error)
            self.failed[id(error)] = error, [size for t in operands for size in t.shape]
            raise
        finally:
            sys.settrace(tracer)
        self.steps.add((frame.f_code, -frame.f_lasti))
        if self.calling and self.device == "meta":
            place = frame.f_code.co_filename, frame.f_lineno
            if self._lands_on_host(func, name, args, named_device, operands, place):
                for tensor in meta.tensors_in(result):
                    setattr(tensor, _ON_HOST, True)
            elif name in _MOVES and on_host(result):
                return result.clone()  # On meta a move gives back the tensor itself.
        return result

    def _bounded(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in ("empty", "zeros", "ones", "rand", "randn", "full"):
            if func(*args, **{**kwargs, "device": "meta"}).numel() > MOST_ELEMENTS:
                raise TooLarge("a tensor is too large to hold real values")
            if name == "empty":
                return torch.zeros
        return func

    def _lands_on_host(
        self,
        func: Any,
        name: str,
        args: tuple[Any, ...],
        device: object,
        operands: list[torch.Tensor],
        place: tuple[str, int],
    ) -> bool:
        if device is not None or (name in _MOVES and not isinstance(args[-1], torch.dtype)):
            # A variable that holds "cpu" here holds "cuda" on a machine with a GPU.
            return device == "cpu" and "cpu" in linecache.getline(*place)
        if not operands:
            return func in _device_constructors() and project.owns(place[0])
        hosted = [tensor for tensor in operands if on_host(tensor)]
        if len(hosted) < len(operands) and name not in _TAKES_HOST and any(t.dim() for t in hosted):
            self.mixed_devices = self.mixed_devices or place
        return len(hosted) == len(operands)
