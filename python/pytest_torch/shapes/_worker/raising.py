"""Where in the project an exception arose, and what was there."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch

from pytest_torch.shapes._worker import project

_LONGEST_MESSAGE = 600


class Place(NamedTuple):
    frame: FrameType
    line: int

    @property
    def path(self) -> str:
        return self.frame.f_code.co_filename

    @property
    def function(self) -> str:
        return self.frame.f_code.co_name

    @property
    def text(self) -> str:
        """The whole statement."""
        source = project.source(self.path)
        span = source.line_span(self.line)
        return "\n".join(source.lines[span.line : (span.end_line or span.line) + 1])

    def tensors(self, shape: Callable[[Sequence[int]], str]) -> str:
        """Those that the statement names."""
        found = {}
        for dotted in re.findall(r"(?<![\w.])[^\W\d][\w.]*", self.text):
            name, *attributes = dotted.split(".")
            value = self.frame.f_locals.get(name)
            while attributes and not torch.is_tensor(value) and value is not None:
                name, value = f"{name}.{attributes[0]}", _attribute(value, attributes.pop(0))
            if isinstance(value, torch.nn.Module):
                name, value = f"{name}.weight", _attribute(value, "weight")
            if torch.is_tensor(value):
                found[name] = f"{name} is {shape(value.shape)}"
        return ", ".join(found.values())


def places(error: BaseException) -> list[Place]:
    """The project's frames, outermost first."""
    steps = traceback.walk_tb(error.__traceback__)
    return [Place(frame, line) for frame, line in steps if project.owns(frame.f_code.co_filename)]


def chain(error: BaseException) -> Iterator[BaseException]:
    """The exception, then those that it was raised for."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        yield link
        seen.append(link)
        link = link.__cause__ or link.__context__


def message(error: BaseException) -> str:
    text = " ".join(str(error).split())
    text = text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def formatted(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    shown = [frame for frame in frames if not project.is_ours(frame.filename)]
    return "".join([*traceback.format_list(shown), *traceback.format_exception_only(error)])


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:
        return None
