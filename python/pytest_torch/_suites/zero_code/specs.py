"""Parses the values of ``--torch-model`` and ``--torch-model-inputs``, without torch."""

from __future__ import annotations

import re
from typing import NamedTuple

ZOOS = ("hf", "hf-tiny", "timm", "torchvision")

# The test of each check. Those of the first are run by default.
DEFAULT_CHECKS = {
    "contract": "test_inference_contract",
    "invariance": "test_invariance",
    "checkpoint": "test_checkpoint_roundtrip",
    "gradients": "test_gradients_finite",
}
CHECKS = DEFAULT_CHECKS | {"export": "test_export_parity", "compile": "test_compile_parity"}

MODEL_SYNTAX = (
    "hf:NAME[@AutoClass], hf-tiny:NAME, timm:NAME, torchvision:NAME, pkg.module:Factory or "
    "file.py:Factory"
)
INPUTS_SYNTAX = "[name=][dtype:]4x16[:high], separated by commas"
INPUT_DTYPES = ("float", "float16", "float32", "float64", "bfloat16", "long", "int", "bool", "mask")

_INPUT = re.compile(
    r"(?:(?P<name>[^\W\d]\w*)\s*=\s*)?(?:(?P<dtype>[a-z]\w*):)?"
    r"(?P<shape>[1-9]\d*(?:x[1-9]\d*)*)(?::(?P<high>[1-9]\d*))?",
    re.IGNORECASE,
)


class ModelSpec(NamedTuple):
    """``source`` is a zoo, a module or a file."""

    text: str
    source: str
    name: str
    auto_class: str = "AutoModel"


class InputSpec(NamedTuple):
    name: str | None
    dtype: str
    shape: tuple[int, ...]
    high: int


def parse_model(text: str) -> ModelSpec:
    zoo, _, name = text.partition(":")
    if (zoo := zoo.lower()) in ZOOS and name:
        base, at, auto_class = name.rpartition("@")
        if zoo.startswith("hf") and at and base and auto_class.isidentifier():
            return ModelSpec(text, zoo, base, auto_class)
        return ModelSpec(text, zoo, name)
    source, _, factory = text.rpartition(":")
    if not (source.lower().endswith(".py") or _is_dotted(source)) or not _is_dotted(factory):
        raise ValueError(f"cannot read {text!r}; use {MODEL_SYNTAX}")
    return ModelSpec(text, source, factory)


def parse_inputs(text: str) -> list[InputSpec]:
    specs = []
    for item in text.split(","):
        if not (match := _INPUT.fullmatch(item.strip())):
            raise ValueError(f"cannot read {item!r}; use {INPUTS_SYNTAX}")
        if (dtype := (match["dtype"] or "float").lower()) not in INPUT_DTYPES:
            raise ValueError(f"unknown dtype {dtype!r} in {item!r}; use {', '.join(INPUT_DTYPES)}")
        shape = tuple(map(int, match["shape"].lower().split("x")))
        specs.append(InputSpec(match["name"], dtype, shape, int(match["high"] or 100)))
    names = [spec.name for spec in specs]
    if any(names) and (None in names or len(set(names)) < len(names)):
        raise ValueError(f"give every input of {text!r} a name of its own, or name none")
    return specs


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))
