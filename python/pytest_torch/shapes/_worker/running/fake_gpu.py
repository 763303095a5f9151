"""Shows the project one GPU, and keeps torch from reaching for a real one."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from pytest_torch.shapes._common.findings import RunStatus
from pytest_torch.shapes._worker import project

_MEMORY = 80 * 2**30
_IDLE = (
    "init set_device synchronize empty_cache reset_peak_memory_stats reset_max_memory_allocated "
    "set_per_process_memory_fraction"
)
_ZERO = "current_device memory_allocated max_memory_allocated memory_reserved max_memory_reserved"


class _Idle(contextlib.nullcontext[None]):
    """A stream, an event or a device scope."""

    def __getattr__(self, name: str) -> Callable[..., float]:
        return lambda *_, **__: 1.0


_ANSWERS: dict[str, object] = {
    **dict.fromkeys(_IDLE.split()),
    **dict.fromkeys(_ZERO.split(), 0),
    **dict.fromkeys(("current_stream", "default_stream", "stream"), _Idle()),
    "is_available": True,
    "is_bf16_supported": True,
    "device_count": 1,
    "get_device_name": "meta",
    "get_device_capability": (8, 0),
    "get_device_properties": SimpleNamespace(
        name="meta", major=8, minor=0, total_memory=_MEMORY, multi_processor_count=108
    ),
    "mem_get_info": (_MEMORY, _MEMORY),
    "memory_summary": "",
}


def install(status: RunStatus) -> None:
    for name, answer in _ANSWERS.items():
        setattr(torch.cuda, name, _answering(getattr(torch.cuda, name), answer))
    for name in ("Stream", "Event", "device"):
        setattr(torch.cuda, name, _idle_class(getattr(torch.cuda, name)))
    vars(torch)["compile"] = lambda model=None, **_: (lambda f: f) if model is None else model
    _overriding(torch.utils.data.DataLoader, "__init__", _in_process)
    _overriding(torch.optim.Optimizer, "__init__", _unfused)
    status.active += ["device", "cuda", "compile", "autocast"]


def _asked_by_project() -> bool:
    """Libraries get the truth, or they would go on to load CUDA."""
    return project.owns(sys._getframe(2).f_code.co_filename)


def _answering(real: Callable[..., Any], answer: object) -> Callable[..., Any]:
    @functools.wraps(real)
    def answering(*args: Any, **kwargs: Any) -> Any:
        return answer if _asked_by_project() else real(*args, **kwargs)

    return answering


def _idle_class(real: Any) -> type:
    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        return _Idle() if _asked_by_project() else real(*args, **kwargs)

    return type(real.__name__, (real,), {"__new__": new})


def _overriding(cls: type, name: str, change: Callable[..., None]) -> None:
    original = getattr(cls, name)

    @functools.wraps(original)
    def changed(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        change(self)

    setattr(cls, name, changed)


def _in_process(loader: Any) -> None:
    vars(loader).update(num_workers=0, pin_memory=False, persistent_workers=False, timeout=0)


def _unfused(optimizer: Any) -> None:
    for group in optimizer.param_groups:
        group.update({name: False for name in ("fused", "capturable") if name in group})
