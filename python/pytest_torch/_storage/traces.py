"""The trace: each module call of one run, with its tensors, in a safetensors file."""

from __future__ import annotations

import collections
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.utils import dlpack

from pytest_torch._kernels.memory import dtype_name
from pytest_torch._storage import files
from pytest_torch._tensors.devices import as_dtype

FORMAT = 1

INPUTS, OUTPUTS = "inputs", "outputs"
# The second has those of the parameters too.
OUTPUT_GRADIENTS, INPUT_GRADIENTS = "output_gradients", "input_gradients"

_KEY = "pytest_torch_trace"
_REMEDY = "record it again with record_trace"


@dataclass(eq=False)
class Call:
    """A layer has no children, or has parameters of its own. ``tensors`` is by slot and path."""

    name: str
    module_type: str
    index: int
    parent: Call | None
    is_layer: bool
    started: int
    calls_others: bool = False
    makes_nan: bool = False
    tensors: dict[str, dict[str, Any]] = field(
        default_factory=lambda: collections.defaultdict(dict)
    )

    @property
    def key(self) -> tuple[str, int]:
        return self.name, self.index

    def ancestors(self) -> list[Call]:
        """The nearest first."""
        return [self.parent, *self.parent.ancestors()] if self.parent else []


@dataclass
class Trace:
    """``calls`` are in the order that they ended. ``weights`` has a shape and a sample of each."""

    calls: list[Call]
    dtype: torch.dtype
    has_backward: bool
    weights: dict[str, tuple[tuple[int, ...], torch.Tensor]] = field(default_factory=dict)


def label(call: Call, slot: str, path: str) -> str:
    return f"{call.name or '<root>'}#{call.index} {slot} {path}"


def write(trace: Trace, path: Path) -> None:
    tensors = {f"weight {name}": sample for name, (_, sample) in trace.weights.items()}
    keys: dict[int, str] = {}

    def stored(tensor: torch.Tensor, name: str) -> str:
        key = keys.setdefault(id(tensor), name)
        tensors[key] = tensor
        return key

    calls = [
        {
            **vars(call),
            "parent": call.parent.started if call.parent else None,
            "tensors": {
                slot: {at: stored(t, label(call, slot, at)) for at, t in held.items()}
                for slot, held in call.tensors.items()
            },
        }
        for call in trace.calls
    ]
    index = {
        "format": FORMAT,
        "torch": str(torch.__version__),
        "dtype": dtype_name(trace.dtype),
        "has_backward": trace.has_backward,
        "calls": calls,
        "weights": {name: shape for name, (shape, _) in trace.weights.items()},
    }
    # An arena's tensors are parts of one storage, which safetensors takes for sharing.
    separate = {
        key: dlpack.from_dlpack(t.cpu())
        if t.storage_offset() or t.untyped_storage().nbytes() > t.numel() * t.element_size()
        else t
        for key, t in tensors.items()
    }
    with files.replacing(path) as temporary:
        safetensors.torch.save_file(separate, temporary, {_KEY: json.dumps(index)})


def is_trace(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return _KEY in (file.metadata() or {})
    except (safetensors.SafetensorError, OSError):
        return False


def read(path: Path) -> Trace:
    """The tensors are mapped, not read."""
    files.refuse_pointer(path, "a trace")
    try:
        with safetensors.safe_open(path, "pt") as file:
            index = json.loads((file.metadata() or {})[_KEY])
            if index["format"] == FORMAT:
                return _parsed(index, {key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise ValueError(f"cannot read {path} as a trace ({error!r}); {_REMEDY}") from error
    raise ValueError(f"{path} has trace format {index['format']!r}; upgrade pytest-torch-native")


def _parsed(index: dict[str, Any], tensors: dict[str, torch.Tensor]) -> Trace:
    by_start: dict[int, Call] = {}
    for fields in reversed(index["calls"]):  # A parent ends after its children.
        held, parent = fields.pop("tensors"), fields.pop("parent")
        call = Call(**fields, parent=None if parent is None else by_start[parent])
        for slot, keys in held.items():
            call.tensors[slot] = {at: tensors[key] for at, key in keys.items()}
        by_start[call.started] = call
    weights = {k: (tuple(shape), tensors[f"weight {k}"]) for k, shape in index["weights"].items()}
    return Trace(
        [*by_start.values()][::-1], as_dtype(index["dtype"]), index["has_backward"], weights
    )
