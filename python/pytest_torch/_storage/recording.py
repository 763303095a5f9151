"""Keeps what a test draws and records for its bundle, and hands it back on a replay."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from pytest_torch._core.paths import Path, brief
from pytest_torch._core.settings import Setting
from pytest_torch._storage import files
from pytest_torch._tensors import values
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.inputs import map_arrays
from pytest_torch._tensors.nodes import SCALAR_TYPES, SEQUENCE, open_node
from pytest_torch._tensors.trees import walk

T = TypeVar("T")


class Recorder:
    """Of one test. Everything is copied as it is seen, since the test may write into it."""

    def __init__(self, max_weights_mb: float, replayed: dict[str, Any] | None = None) -> None:
        self.max_weights_mb, self.replayed = max_weights_mb, replayed
        self.contents: dict[str, Any] = {
            "inputs": [],
            "recorded": {},
            "state_dicts": {},
            "weights_not_saved_mb": {},
        }
        self._stored_draws = iter(replayed["inputs"] if replayed else ())
        self._uses: Counter[str] = Counter()

    def drew(self, tensor: torch.Tensor) -> torch.Tensor:
        """``tensor`` is drawn on a replay too, so that later fresh draws are the same."""
        if torch.is_tensor(stored := next(self._stored_draws, None)):
            if (stored.shape, stored.dtype) == (tensor.shape, tensor.dtype):
                tensor = stored.clone()
            else:
                self._stored_draws = iter(())
                warnings.warn(
                    f"the bundle's next tensor is {tuple(stored.shape)} {stored.dtype}, but the "
                    f"test asks for {tuple(tensor.shape)} {tensor.dtype}; drawing afresh from now",
                    stacklevel=3,
                )
        self.contents["inputs"].append(files.storable(tensor))
        return tensor

    def record(self, name: str, value: Any) -> Any:
        self._uses[name] += 1
        key = name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"
        if isinstance(value, torch.nn.Module):
            self._record_module(key, value)
            return value
        if self.replayed and key in self.replayed["recorded"]:
            value = _restored(self.replayed["recorded"][key], value)
        try:
            self.contents["recorded"][key] = _plain(value)
        except (TypeError, ValueError) as error:  # Recording must not change how a test ends.
            warnings.warn(f"record_repro cannot keep {name!r}: {error}", stacklevel=3)
        return value

    def _record_module(self, key: str, module: torch.nn.Module) -> None:
        if self.replayed and key in self.replayed["state_dicts"]:
            module.load_state_dict(self.replayed["state_dicts"][key])
        state = {k: v for k, v in module.state_dict().items() if not torch.nn.parameter.is_lazy(v)}
        size = (
            sum(t.numel() * t.element_size() for t in state.values() if torch.is_tensor(t)) / 2**20
        )
        try:
            if size <= self.max_weights_mb:
                self.contents["state_dicts"][key] = _plain(state)
                return
        except (TypeError, ValueError) as error:
            warnings.warn(f"record_repro cannot keep {key!r}: {error}", stacklevel=4)
        self.contents["weights_not_saved_mb"][key] = size


current = Setting[Recorder | None](None)


def record_repro(name: str, value: T) -> T:
    """Add a tree or a module to the test's reproduction bundle, and return it.

    On a replay this returns the stored tree, or loads the stored weights into the module. With
    neither ``--torch-repro-dir`` nor ``--torch-repro`` it does nothing.
    """
    return current.value.record(str(name), value) if current.value else value


def _plain(tree: Any) -> Any:
    """What ``weights_only=True`` can load: any other container becomes a dict."""
    walk(tree, "value", lambda _, obj: not isinstance(obj, Iterator), once=False)  # Limits depth.

    def convert(obj: Any) -> Any:
        if type(obj) in SCALAR_TYPES or isinstance(obj, torch.dtype | torch.device):
            return obj
        if isinstance(obj, np.generic):
            return convert(obj.item())
        if isinstance(obj, Iterator) or not (node := open_node(obj)):
            if isinstance(obj, ARRAYS):
                return files.storable(values.as_tensor(obj))
            return brief.repr(obj)
        if node.kind == SEQUENCE:
            return (tuple if isinstance(obj, tuple) else list)(map(convert, node.items.values()))
        return {_key(key): convert(child) for key, child in {**node.items, **node.fields}.items()}

    return convert(tree)


def _key(key: Any) -> Any:
    return key if type(key) in SCALAR_TYPES else repr(key)


def _restored(stored: Any, live: Any) -> Any:
    """The stored values, in the live tree's classes and on its devices."""
    cls = type(live)
    if cls is dict and type(stored) is dict and all(_key(key) is key for key in live):
        return {key: _restored(child, live.get(key)) for key, child in stored.items()}
    if cls in (list, tuple) and type(stored) in (list, tuple):
        return cls(
            _restored(s, live[min(i, len(live) - 1)] if live else None)
            for i, s in enumerate(stored)
        )
    if cls in SCALAR_TYPES:
        return stored
    if isinstance(live, np.generic):
        return cls(stored)

    def graft(path: Path, array: Any) -> Any:
        if not torch.is_tensor(found := _at(stored, path)):
            return array
        if isinstance(array, np.ndarray):
            return found.numpy().copy()
        return found.to(array.device, copy=True).requires_grad_(array.requires_grad)

    return map_arrays(live, graft)


def _at(stored: Any, path: Path) -> Any:
    if isinstance(path, str):
        return stored
    parent, key = _at(stored, path[0]), path[2]
    if isinstance(parent, list | tuple):
        parent = dict(enumerate(parent))
    return parent.get(_key(key)) if isinstance(parent, dict) else None
