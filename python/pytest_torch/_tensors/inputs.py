"""Calls a model on its own copy of the inputs, and copies outputs that a later run could spoil."""

from __future__ import annotations

import copy
import io
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from pytest_torch._core.paths import Path, format_path
from pytest_torch._kernels.memory import span
from pytest_torch._tensors import values
from pytest_torch._tensors.holders import ARRAYS, ATOMS
from pytest_torch._tensors.nodes import read_iterator
from pytest_torch._tensors.trees import ROOT, walk

Model = Callable[..., Any]

_OTHER_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def run_forward(model: Model, inputs: Any, prepare: Callable[[Any], Any] | None = None) -> Any:
    """In inference mode. ``prepare`` may replace each input array before it is copied."""
    own = _copy_tree(inputs, "inputs", prepare, keep_iterators=False)
    with torch.inference_mode():
        if isinstance(own, Mapping):
            return model(**own)
        return model(*own) if isinstance(own, (tuple, list)) else model(own)


def snapshot(output: Any) -> Any:
    """A copy that stays as it is when the model reuses its buffers or its cache."""
    with torch.inference_mode():
        return _copy_tree(output, ROOT, None, keep_iterators=True)


def batch_size(inputs: Any) -> int | None:
    """Dim 0 of the first tensor that has one."""
    for _, leaf in _own_leaves(inputs, "inputs"):
        if isinstance(leaf, torch.Tensor) and leaf.ndim:
            return leaf.size(0)
    return None


def _own_leaves(tree: Any, root: str) -> list[tuple[Path, Any]]:
    return walk(tree, root, lambda _, obj: not isinstance(obj, (torch.nn.Module, Iterator)))


def _copy_tree(
    tree: Any, root: str, prepare: Callable[[Any], Any] | None, keep_iterators: bool
) -> Any:
    """``deepcopy`` rebuilds the containers, around leaves that are put in its memo beforehand."""
    memo: dict[int, Any] = {}
    found = _own_leaves(tree, root)
    for path, leaf in found:
        if id(leaf) in memo:
            continue
        if isinstance(leaf, ARRAYS):
            memo[id(leaf)] = _clone(prepare(leaf) if prepare else leaf)
        elif isinstance(leaf, Iterator) and not isinstance(leaf, io.IOBase):
            if not keep_iterators:
                raise ValueError(f"{format_path(path)} can be read only once; pass a list")
            memo[id(leaf)] = snapshot(read_iterator(leaf))
        elif not isinstance(leaf, ATOMS):
            memo[id(leaf)] = _copy_other(leaf)
    try:
        return copy.deepcopy(tree, memo)
    except RecursionError:
        raise ValueError(f"{root} is nested too deeply to be copied") from None
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"{root} cannot be copied for a second run: {error}") from error


def _copy_other(leaf: Any) -> Any:
    """A random generator has state that a run advances. The rest are shared: they may be equal
    only to themselves, or as large as a model."""
    if isinstance(leaf, torch.Generator):
        return torch.Generator(leaf.device).set_state(leaf.get_state())
    return copy.deepcopy(leaf) if isinstance(leaf, _OTHER_GENERATORS) else leaf


def _clone(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array.copy(order="K")
    source = array.detach()
    if values.is_ordinary(source) and source.numel() and not source.is_contiguous():
        # `clone` would close the gaps and undo the overlaps, and so hide a bug in stride handling.
        memory = source.as_strided((span(source),), (1,)).clone()
        copied = memory.as_strided(source.shape, source.stride())
    else:
        copied = source.clone()
    if torch.is_inference_mode_enabled():
        return copied
    return copied.requires_grad_(array.requires_grad)
