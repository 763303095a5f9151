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
from pytest_torch._tensors.models import float_dtype, model_device
from pytest_torch._tensors.nodes import is_cache, read_iterator
from pytest_torch._tensors.trees import ROOT, leaves, walk
from pytest_torch._tensors.wrappers import resharding

Model = Callable[..., Any]

INPUTS = "inputs"

_OTHER_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def run_forward(model: Model, inputs: Any) -> Any:
    """In inference mode, on a copy of the inputs."""
    return infer(model, copy_inputs(inputs))


def infer(model: Model, inputs: Any) -> Any:
    """A sharded model would keep the inference tensors that it gathers, and never train again."""
    with resharding(model) as sharded, torch.no_grad() if sharded else torch.inference_mode():
        return call(model, inputs)


def reference_output(model: Model, inputs: Any) -> Any:
    """The output that later runs are held to."""
    return require_content(snapshot(run_forward(model, inputs)))


def require_content(output: Any) -> Any:
    if all(leaf is None for _, leaf in leaves(output)):
        raise ValueError(f"the reference output is {output!r}, so nothing would be compared")
    return output


def call(model: Model, inputs: Any) -> Any:
    args, kwargs = spread(inputs)
    return model(*args, **kwargs)


def spread(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)), {}


def copy_inputs(inputs: Any) -> Any:
    return _rebuild(inputs, INPUTS, lambda path, array: _clone(array))


def snapshot(output: Any) -> Any:
    """A copy that stays as it is when the model reuses its buffers or its cache."""
    with torch.inference_mode():
        return _rebuild(output, ROOT, lambda path, array: _clone(array))


def plain_copy(tree: Any) -> Any:
    """With the values of sparse and sharded tensors whole, and with no history."""
    return map_tensors(tree, lambda tensor: values.dense(tensor).detach().clone())


def map_arrays(tree: Any, change: Callable[[Path, Any], Any], root: str = INPUTS) -> Any:
    """New containers around each changed tensor or array. One held twice is changed once."""
    return _rebuild(tree, root, change)


def map_tensors(tree: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    return map_arrays(tree, lambda _, array: change(array) if torch.is_tensor(array) else array)


def to_device(tree: Any, device: torch.device | str | None) -> Any:
    return tree if device is None else map_tensors(tree, lambda tensor: tensor.to(device))


def cast_floats(tree: Any, dtype: torch.dtype) -> Any:
    return map_tensors(tree, lambda t: t.to(dtype) if t.is_floating_point() else t)


def cast_to_model(inputs: Any, model: torch.nn.Module) -> Any:
    """On its device, with floats in its dtype."""
    has_floats = any(weight.is_floating_point() for weight in model.parameters())
    moved = to_device(inputs, model_device(model))
    return cast_floats(moved, float_dtype(model)) if has_floats else moved


def input_tensors(inputs: Any) -> list[tuple[Path, torch.Tensor]]:
    return [(path, leaf) for path, leaf in _own_leaves(inputs, INPUTS) if torch.is_tensor(leaf)]


def batch_size(inputs: Any) -> int | None:
    """Dim 0 of the first tensor that has one."""
    return next((tensor.size(0) for _, tensor in input_tensors(inputs) if tensor.ndim), None)


def _own_leaves(tree: Any, root: str) -> list[tuple[Path, Any]]:
    shared = (torch.nn.Module, Iterator)  # In transformers 4, a cache is a module too.
    return walk(tree, root, lambda _, obj: not isinstance(obj, shared) or is_cache(obj))


def _rebuild(tree: Any, root: str, change: Callable[[Path, Any], Any]) -> Any:
    """``deepcopy`` rebuilds the containers, around leaves that are put in its memo beforehand."""
    memo: dict[int, Any] = {}
    found = _own_leaves(tree, root)
    for path, leaf in found:
        if id(leaf) in memo:
            continue
        if isinstance(leaf, ARRAYS):
            memo[id(leaf)] = change(path, leaf)
        elif isinstance(leaf, Iterator) and not isinstance(leaf, io.IOBase):
            if root == INPUTS:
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
