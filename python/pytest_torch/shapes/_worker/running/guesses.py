"""Guesses what a number in a run's error stands for, from configs and einops calls."""

from __future__ import annotations

import collections
import contextlib
import functools
import re
import traceback
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from pytest_torch.shapes._worker import project
from pytest_torch.shapes._worker.tracing.naming import NUMBER

_SMALLEST_KEY = 128
_CONFIGS = ("config", "cfg", "args", "hparams")

_einops_axes: set[tuple[str, int]] = set()


def install() -> None:
    project.when_imported("einops", _record_axes)


class Guesses:
    def __init__(self, error: BaseException) -> None:
        self._names = collections.defaultdict(set)
        for name, size in (*_einops_axes, *_config_keys(error)):
            self._names[size].add(name)

    def __call__(self, text: str) -> str:
        def guess(number: re.Match[str]) -> str:
            names = self._names[int(number[0])]
            return f"{number[0]} ({next(iter(names))}?)" if len(names) == 1 else number[0]

        return NUMBER.sub(guess, text)


def _config_keys(error: BaseException) -> Iterator[tuple[str, int]]:
    for frame, _ in traceback.walk_tb(error.__traceback__):
        values = {
            **frame.f_locals,
            **(frame.f_globals if project.owns(frame.f_code.co_filename) else {}),
        }
        holders = [values, *(getattr(value, "__dict__", {}) for value in values.values())]
        for config in (holder[name] for holder in holders for name in _CONFIGS if name in holder):
            fields = config if isinstance(config, dict) else getattr(config, "__dict__", {})
            yield from ((k, v) for k, v in fields.items() if type(v) is int and v >= _SMALLEST_KEY)


def _record_axes(einops: ModuleType) -> None:
    for name in ("rearrange", "reduce", "repeat"):
        setattr(einops, name, _recording(getattr(einops, name)))


def _recording(operation: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(operation)
    def recording(tensor: Any, pattern: str, *args: Any, **lengths: Any) -> Any:
        with contextlib.suppress(AttributeError, ValueError):
            axes = re.findall(r"\(.*?\)|\S+", pattern.partition("->")[0])
            pairs = [*zip(axes, tensor.shape, strict=True), *lengths.items()]
            _einops_axes.update(
                (a, n) for a, n in pairs if a.isidentifier() and type(n) is int and n > 4
            )
        return operation(tensor, pattern, *args, **lengths)

    return recording
