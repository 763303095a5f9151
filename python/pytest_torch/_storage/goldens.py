"""The golden file: the leaves of an output by path."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pytest_torch._core import paths
from pytest_torch._core.messages import itemize
from pytest_torch._storage import files
from pytest_torch._tensors import values
from pytest_torch._tensors.finite import nonfinite_problems
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.nodes import SCALAR_TYPES, is_cache, open_node, read_iterator
from pytest_torch._tensors.trees import ROOT, tensors_by_path, walk

FORMAT = 2  # A file without a format is of pytest-torch 1.1.1, and has leaves only.

_REMEDY = "restore it, or record it again with --torch-update-golden"


class _NewerFormat(ValueError):
    pass


@dataclass
class Contents:
    """``empty`` has the kind of each empty container, and ``owner`` the test that it is of."""

    leaves: dict[str, Any]
    empty: dict[str, str] | None
    owner: str | None = None


def flatten(output: Any) -> Contents:
    """The tensors are not copied. Of a cache they are all that is kept: the rest is bookkeeping,
    which changes with the version of transformers."""
    leaves: dict[str, Any] = {}
    empty: dict[str, str] = {}

    def enter(path: paths.Path, obj: Any) -> bool:
        if is_cache(obj) or isinstance(obj, Iterator):
            return False
        if (node := open_node(obj)) and not node.items and not node.fields:
            empty[paths.format_path(path, whole=True)] = node.kind
        return True

    def add(tree: Any, root: str) -> None:
        for path, leaf in walk(tree, root, enter, once=False):
            key = paths.format_path(path, whole=True)
            if is_cache(leaf):
                add_arrays(tensors_by_path(leaf, key))
            elif isinstance(leaf, Iterator):
                add(read_iterator(leaf), key)
            elif isinstance(leaf, ARRAYS):
                add_arrays({key: values.as_tensor(leaf)})
            else:
                leaves[key] = _scalar(key, leaf)

    def add_arrays(tensors: dict[str, torch.Tensor]) -> None:
        for key, tensor in tensors.items():
            if tensor.is_nested:
                add(values.components(tensor), key)
            else:
                leaves[key] = values.readable(tensor, key)

    add(output, ROOT)
    return Contents(leaves, empty)


def write(contents: Contents, path: Path) -> None:
    if problems := nonfinite_problems(contents.leaves.items()):
        warnings.warn(itemize(f"Recording NaN or Inf in {path}", problems), stacklevel=3)
    stored = {
        "format": FORMAT,
        "leaves": {key: files.storable(leaf) for key, leaf in contents.leaves.items()},
        "empty": contents.empty,
        "owner": contents.owner,
        "torch_version": str(torch.__version__),
    }
    files.save(stored, path)


def read(path: Path) -> Contents:
    stored = files.load(path, "a golden file", _REMEDY)
    if not isinstance(stored, dict):
        stored = {}
    if (version := stored.get("format", 1)) not in (1, FORMAT):
        raise _NewerFormat(f"{path} has golden format {version!r}; upgrade pytest-torch-native")
    leaves, empty, owner = stored.get("leaves"), stored.get("empty"), stored.get("owner")
    if not (isinstance(leaves, dict) and isinstance(empty, dict | None)):
        raise ValueError(f"{path} is not a golden file: it has no leaves; {_REMEDY}")
    return Contents(leaves, empty, None if owner is None else str(owner))


def owner_of(path: Path) -> str | None:
    """A damaged file has none, and may be recorded over. One of a newer format may not."""
    try:
        return read(path).owner
    except _NewerFormat:
        raise
    except ValueError:
        return None


def _scalar(path: str, leaf: Any) -> Any:
    value = leaf.item() if isinstance(leaf, np.generic) else leaf
    if type(value) not in SCALAR_TYPES:
        raise TypeError(
            f"a golden cannot store the {type(leaf).__name__} at {path}; "
            "it takes tensors, arrays, int, float, bool, str and None"
        )
    return value
