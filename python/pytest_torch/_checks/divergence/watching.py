"""Runs a model with a hook on every module, and leaves it as it was."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from pytest_torch._core.paths import format_path
from pytest_torch._storage.traces import INPUT_GRADIENTS, INPUTS, OUTPUT_GRADIENTS, OUTPUTS, Call
from pytest_torch._tensors import gradients
from pytest_torch._tensors.inputs import copy_inputs, spread
from pytest_torch._tensors.models import buffers_kept, gradients_kept
from pytest_torch._tensors.nodes import is_cache
from pytest_torch._tensors.rng import rng_kept
from pytest_torch._tensors.trees import walk
from pytest_torch._tensors.wrappers import (
    eagerly,
    plain_modules,
    plain_parameters,
    resharding,
    unwrapped,
)

Tensors = dict[str, torch.Tensor]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass
class Subject:
    """A module with its arguments. ``root`` is its own name among ``modules``."""

    model: nn.Module
    modules: dict[str, nn.Module]
    arguments: Arguments
    loss_fn: gradients.LossFn | None = None
    root: str = ""

    @classmethod
    def of(cls, model: Any, inputs: Any, loss_fn: gradients.LossFn | None) -> Subject:
        if not isinstance(model, nn.Module):
            raise ValueError(
                f"layers can be found only in an nn.Module, got a {type(model).__name__}"
            )
        return cls(unwrapped(model), plain_modules(model), spread(inputs), loss_fn)

    def part(self, name: str, arguments: Arguments) -> Subject:
        return Subject(self.modules[name], self.modules, arguments, None, name)


def activations(tree: Any, root: str, caches: bool = False) -> Tensors:
    """A cache passes through every layer, and is left to the final output."""

    def enter(_: Any, obj: Any) -> bool:
        opaque = isinstance(obj, (nn.Module, Iterator)) or callable(obj)
        return not opaque and (caches or not is_cache(obj))

    found = [(root, tree)] if torch.is_tensor(tree) else walk(tree, root, enter)
    return {format_path(path, whole=True): t for path, t in found if torch.is_tensor(t)}


def input_activations(arguments: Arguments) -> Tensors:
    return activations({**dict(enumerate(arguments[0])), **arguments[1]}, "input")


@contextlib.contextmanager
def undisturbed(model: nn.Module, grad: bool) -> Iterator[None]:
    """Not in inference mode, whose tensors do not count the writes into them."""
    with torch.inference_mode(False), torch.set_grad_enabled(grad), rng_kept(), buffers_kept(model):
        yield


class Watch:
    """A subclass looks at the tensors. It may give others to take their place, by path."""

    final_caches = True

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.calls: list[Call] = []  # In the order that they end.
        self.stack: list[Call] = []
        self.loss: torch.Tensor | None = None
        self._counts: collections.Counter[str] = collections.Counter()
        self._paused = False

    def see(self, call: Call, slot: str, tensors: Tensors) -> Tensors | None:
        return None

    def entered(self, call: Call, arguments: Arguments) -> None:
        """Before `see` has the inputs."""

    def run(self) -> None:
        subject = self.subject
        with contextlib.ExitStack() as scopes:
            scopes.enter_context(undisturbed(subject.model, grad=bool(subject.loss_fn)))
            scopes.enter_context(eagerly(subject.model))
            scopes.enter_context(resharding(subject.model))
            for name, part in subject.modules.items():
                if name != subject.root and not isinstance(part, torch.jit.ScriptModule):
                    before, after = (functools.partial(f, name) for f in (self._enter, self._leave))
                    hook = part.register_forward_pre_hook(before, prepend=True, with_kwargs=True)
                    scopes.callback(hook.remove)
                    scopes.callback(part.register_forward_hook(after).remove)
            if subject.loss_fn:
                scopes.enter_context(gradients_kept(subject.model))
            args, kwargs = self._enter(subject.root, subject.model, *copy_inputs(subject.arguments))
            output = self._leave(subject.root, subject.model, args, subject.model(*args, **kwargs))
            if subject.loss_fn:
                with self.paused():  # Activation checkpointing runs modules again.
                    self.loss = gradients.backward(subject.loss_fn(output))
                self._see_parameter_gradients()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def _enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> Arguments:
        if self._paused:
            return args, kwargs
        parent = self.stack[-1] if self.stack else None
        is_layer = not len(module._modules) or any(True for _ in module.parameters(recurse=False))
        call = Call(
            name,
            type(module).__name__,
            self._counts[name],
            parent,
            is_layer,
            len(self.calls) + len(self.stack),
        )
        self._counts[name] += 1
        self.stack.append(call)
        if parent:
            parent.calls_others = True
        self.entered(call, (args, kwargs))
        tensors = input_activations((args, kwargs))
        given = self.see(call, INPUTS, tensors) or {}
        # The gradient of a view of an input is that from this call alone.
        views = {id(t): given.get(at, t).view_as(t) for at, t in tensors.items() if _can_view(t)}
        self._hook(
            call, INPUT_GRADIENTS, {at: views[id(t)] for at, t in tensors.items() if id(t) in views}
        )
        new = {id(tensors[at]): t for at, t in given.items()} | views
        return _swapped(args, new), {key: _swapped(value, new) for key, value in kwargs.items()}

    def _leave(self, name: str, module: nn.Module, args: Any, output: Any) -> Any:
        if self._paused:
            return output
        while (call := self.stack.pop()).name != name:  # It raised, and the model went on.
            self.calls.append(call)
        self.calls.append(call)
        tensors = activations(output, "output", caches=self.final_caches and not call.parent)
        given = self.see(call, OUTPUTS, tensors) or {}
        self._hook(call, OUTPUT_GRADIENTS, tensors | given)
        return (
            _swapped(output, {id(tensors[at]): t for at, t in given.items()}) if given else output
        )

    def _hook(self, call: Call, slot: str, tensors: Tensors) -> None:
        def arrived(path: str, gradient: torch.Tensor | None) -> torch.Tensor | None:
            return (
                None
                if gradient is None
                else (self.see(call, slot, {path: gradient}) or {}).get(path)
            )

        for path, tensor in tensors.items():
            if tensor.grad_fn and self.subject.loss_fn:  # A hook on a parameter would stay.
                tensor.register_hook(functools.partial(arrived, path))

    def _see_parameter_gradients(self) -> None:
        """Each goes to the first call of the nearest module that was called."""
        firsts = {call.name: call for call in self.calls if not call.index}
        for name, weight in plain_parameters(self.subject.model).items():
            owner = name.rpartition(".")[0]
            while owner not in firsts:
                owner = owner.rpartition(".")[0]
            if weight.requires_grad:
                gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
                own = name.removeprefix(owner).lstrip(".")
                self.see(firsts[owner], INPUT_GRADIENTS, {own: gradient})


def backward_order(calls: list[Call]) -> list[Call]:
    """Later calls first, and each before the one that made it."""
    return sorted(calls, key=lambda call: -call.started)


def _can_view(tensor: torch.Tensor) -> bool:
    plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided and not tensor.is_nested
    return plain and tensor.requires_grad and torch.is_grad_enabled()


def _swapped(value: Any, new: Mapping[int, Any]) -> Any:
    """Only tuples are rebuilt. The model may rely on sharing a list or a dict."""
    swap: Callable[[Any], Any] = functools.partial(_swapped, new=new)
    return tuple(map(swap, value)) if type(value) is tuple else new.get(id(value), value)
