"""What the checks need to know about a module, and how they borrow one."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from pytest_torch._core.messages import raised
from pytest_torch._kernels.memory import PLAIN_TYPES


class Function(nn.Module):
    """A plain callable, for the tools that take only modules."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function
        self.training = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def model_device(model: Any) -> torch.device | None:
    """That of its first parameter or buffer."""
    if not isinstance(model, nn.Module):
        return None
    return next((t.device for t in itertools.chain(model.parameters(), model.buffers())), None)


def float_dtype(model: nn.Module) -> torch.dtype:
    """That of its first float parameter, which its float inputs must have."""
    return next((t.dtype for t in model.parameters() if t.is_floating_point()), torch.float32)


def training_modules(model: Any) -> list[str]:
    if not isinstance(model, nn.Module):
        return []
    # A frozen TorchScript module has no mode.
    parts = model.named_modules()
    return [name or "<root>" for name, part in parts if getattr(part, "training", False)]


@contextlib.contextmanager
def modes_kept(model: nn.Module) -> Iterator[None]:
    """Puts back the mode of each submodule, which one call of ``train`` could not."""
    modes = [(part, part.training) for part in model.modules() if hasattr(part, "training")]
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    with modes_kept(model):
        if training_modules(model):
            model.eval()
        yield


def model_state(model: nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and buffers, non-persistent ones too. A lazy module has none until it runs."""
    named = itertools.chain(model.named_parameters(), model.named_buffers())
    return {name: tensor for name, tensor in named if not nn.parameter.is_lazy(tensor)}


@contextlib.contextmanager
def buffers_kept(model: nn.Module) -> Iterator[None]:
    """The block works on copies of the buffers, so the model's own are never written."""
    owners = [(part._buffers, dict(part._buffers.items())) for part in model.modules()]
    copies = {id(t): t.clone() for t in model.buffers() if not nn.parameter.is_lazy(t)}
    swaps = [(live, k, t) for live, own in owners for k, t in own.items() if id(t) in copies]
    try:
        for live, name, buffer in swaps:
            live[name] = copies[id(buffer)]
        yield
    finally:
        for live, name, buffer in swaps:
            live[name] = buffer


@contextlib.contextmanager
def gradients_kept(model: nn.Module) -> Iterator[None]:
    """The block starts with none."""
    before = [(weight, weight.grad) for weight in model.parameters()]
    try:
        for weight, _ in before:
            weight.grad = None
        yield
    finally:
        for weight, gradient in before:
            weight.grad = gradient


def copy_model(model: nn.Module, target: torch.device | torch.dtype | None = None) -> nn.Module:
    """A copy, perhaps on another device or in another float dtype."""
    moved = {}
    if isinstance(target, torch.device):  # Directly, so that the first device never holds two.
        moved = dict.fromkeys(map(id, model.parameters()), target)
    copied = converted_copy(model, moved)
    return copied if target is None else copied.to(target)


def converted_copy(model: nn.Module, targets: Mapping[int, Any]) -> nn.Module:
    """``targets`` has a device or a dtype for some parameters and buffers, by their id."""
    with torch.inference_mode(False):
        # `deepcopy` refuses a tensor with a history, such as the weight that `weight_norm` makes.
        attributes = (value for part in model.modules() for value in vars(part).values())
        memo = {
            id(t): t.detach().clone() for t in attributes if torch.is_tensor(t) and not t.is_leaf
        }
        for tensor in model_state(model).values():
            if id(tensor) in targets and type(tensor) in PLAIN_TYPES:
                new = tensor.detach().to(targets[id(tensor)], copy=True)
                if isinstance(tensor, nn.Parameter):
                    new = nn.Parameter(new, tensor.requires_grad)
                vars(new).update(vars(tensor))
                memo[id(tensor)] = new
        try:
            return copy.deepcopy(model, memo)
        except (TypeError, RuntimeError, AssertionError) as error:
            raise ValueError(
                f"this check needs a copy of the model, but {raised(error)}"
            ) from error


def tied_groups(model: nn.Module) -> list[list[str]]:
    """The keys of the state dict that are one tensor under several names."""
    groups: dict[Any, list[str]] = {}
    for key, value in model.state_dict(keep_vars=True).items():
        if torch.is_tensor(value):
            groups.setdefault(_identity(value), []).append(key)
    return [keys for keys in groups.values() if len(keys) > 1]


def _identity(tensor: torch.Tensor) -> Any:
    plain = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout is torch.strided
    if not plain or not tensor.data_ptr():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride()
