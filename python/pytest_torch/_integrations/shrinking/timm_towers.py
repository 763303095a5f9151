"""A tower from timm has its sizes in code. The fields of its config only repeat them."""

from __future__ import annotations

import contextlib

import torch

from pytest_torch._core import extras
from pytest_torch._integrations.shrinking.fields import Section


def is_tower(section: Section) -> bool:
    return isinstance(section.new.get("architecture"), str) and "model_args" in section.new


def shrink(section: Section) -> None:
    """Narrows an architecture that takes a multiplier, and leaves any other as it is."""
    arguments = {**(section.new["model_args"] or {}), "channel_multiplier": 0.125}
    with contextlib.suppress(ImportError, TypeError, RuntimeError), torch.device("meta"):
        extras.require("timm", "a timm tower").create_model(
            section.new["architecture"], **arguments
        )
        section.new["model_args"] = arguments
