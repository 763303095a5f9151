"""Keeps tensors on the meta device, for tracing and for running."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from pytest_torch.shapes._worker import project

_LIMIT = re.compile(
    r"(?<![a-z])meta(?![a-z])|data.dependent|DataDependent|DynamicOutputShape", re.I
)
_NEEDS_GPU = re.compile(
    r"NVIDIA driver|No CUDA GPUs|compiled with CUDA|CUDA (is not|driver)|active drivers|0 GPUs"
    r"|'CUDA' backend|a CUDA (tensor|device)|accelerator"
)
# These refuse operands of different dtypes on real devices, but not all of them do on meta.
_ONE_DTYPE = re.compile(
    r"(__r?)?matmul(__)?|b?mm|mv|v?dot|inner|(add|badd)(b?mm|mv)_?|(bi)?linear|einsum|tensordot"
    r"|conv(_transpose)?\dd|scaled_dot_product_attention"
)
_PLUMBING = (torch.overrides.__file__, torch.Tensor.split.__code__.co_filename)


class NeedsValues(RuntimeError):
    """The code cannot go on with tensors that have no data."""


def is_limit(error: BaseException) -> bool:
    return isinstance(error, NeedsValues) or bool(_LIMIT.search(f"{type(error).__name__} {error}"))


def needs_gpu(error: BaseException) -> bool:
    return bool(_NEEDS_GPU.search(str(error)))


def dtype_name(value: Any) -> str:
    return str(value.dtype).rpartition(".")[2]


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def caller() -> FrameType:
    """The code that asked for the operation being handled."""
    frame = sys._getframe(1)
    while frame.f_back and (project.is_ours(name := frame.f_code.co_filename) or name in _PLUMBING):
        frame = frame.f_back
    return frame


def autocast_dtype() -> torch.dtype | None:
    return _autocasts[-1] if _autocasts else None


class OnDevice(TorchFunctionMode):
    """Makes and moves every tensor to one device, whichever the code names."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__" or project.library_imports:
            return func(*args, **(kwargs or {}))
        return self.handle(func, name, args, dict(kwargs or {}))

    def handle(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in ("cuda", "cpu", "xpu", "pin_memory"):
            return args[0].to(self.device)
        if name == "to" and isinstance(args[1] if args[1:] else None, str | int | torch.device):
            args = (args[0], self.device, *args[2:])
        if kwargs.get("device") is not None or func in _device_constructors():
            kwargs["device"] = self.device
        kwargs.pop("pin_memory", None)
        if self.device == "meta" and name != "__set__":
            operands = list(tensors_in((args, kwargs)))
            if len({operand.is_meta for operand in operands}) > 1:
                args, kwargs = _mapped((args, kwargs), lambda tensor: tensor.to("meta"))
            if _ONE_DTYPE.fullmatch(name):
                args, kwargs = _with_one_dtype(name, args, kwargs)
        return func(*args, **kwargs)


_autocasts: list[torch.dtype | None] = []


@functools.cache
def patch_torch() -> None:
    """Initialisers do nothing on meta, and autocast takes any device for the CPU."""
    for name, initialise in vars(torch.nn.init).copy().items():
        if name.endswith("_") and not name.startswith("_"):
            setattr(torch.nn.init, name, _skipping_meta(initialise))

    autocast: Any = torch.autocast
    create, enter, leave = autocast.__init__, autocast.__enter__, autocast.__exit__

    def created(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        usual = torch.bfloat16 if device_type == "cpu" else torch.float16
        only_bfloat16 = torch.__version__ < "2.2"
        create(self, "cpu", torch.bfloat16 if only_bfloat16 else dtype or usual, *args, **kwargs)

    def entered(self: Any) -> Any:
        _autocasts.append(self.fast_dtype if self._enabled else None)
        return enter(self)

    def left(self: Any, *details: Any) -> Any:
        _autocasts.pop()
        return leave(self, *details)

    autocast.__init__, autocast.__enter__, autocast.__exit__ = created, entered, left


def _skipping_meta(initialise: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(initialise)
    def skipping(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return tensor if tensor.is_meta else initialise(tensor, *args, **kwargs)

    return skipping


def _mapped(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    return type(value)(_mapped(i, change) for i in value) if type(value) in (tuple, list) else value


def _with_one_dtype(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if dtype := autocast_dtype():
        castable = (torch.float32, torch.float16, torch.bfloat16)
        args, kwargs = _mapped((args, kwargs), lambda t: t.to(dtype) if t.dtype in castable else t)
    operands = list(tensors_in((args, kwargs)))
    if name == "scaled_dot_product_attention":
        operands = operands[:3]  # The mask may be boolean.
    if name == "einsum" and not _contracts(args[0]):
        operands = []  # It only multiplies, which promotes.
    if len(dtypes := dict.fromkeys(map(dtype_name, operands))) > 1:
        raise RuntimeError(
            f"{name.strip('_')} needs operands of one dtype, not {' and '.join(dtypes)}"
        )
    return args, kwargs


def _contracts(equation: object) -> bool:
    inputs, _, output = str(equation).partition("->")
    return any(inputs.count(c) > 1 and c not in output for c in inputs if c.isalpha())
