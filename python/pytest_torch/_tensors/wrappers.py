"""Sees through ``torch.compile``, DDP and the other wrappers that add a prefix to every name."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn

_INNER_NAMES = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def unwrapped(model: nn.Module) -> nn.Module:
    """Without the outer wrappers that it can run without."""
    while isinstance(model, _PARALLEL) or "_orig_mod" in model._modules:
        model = next(model.children())
    return model


def plain_modules(model: nn.Module) -> dict[str, nn.Module]:
    """By the names that they had before any wrapping, and without the wrappers."""
    names = _plain_names(model)
    return {names[name]: part for name, part in model.named_modules()}


def plain_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    return _renamed(model, model.named_parameters())


def plain_buffers(model: nn.Module) -> dict[str, torch.Tensor]:
    return _renamed(model, model.named_buffers())


@contextlib.contextmanager
def resharding(model: Any) -> Iterator[bool]:
    """Says whether any of it is under ``fully_shard``, whose root stays gathered after a forward
    pass until a backward pass comes."""
    fsdp = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    parts = model.modules() if fsdp and isinstance(model, nn.Module) else ()
    sharded: list[Any] = [part for part in parts if isinstance(part, fsdp)]
    try:
        yield bool(sharded)
    finally:
        for part in sharded:
            part.reshard()


def is_compiled(model: nn.Module) -> bool:
    return any(
        "_orig_mod" in part._modules
        or getattr(part, "_compiled_call_impl", None)
        or hasattr(part.forward, "_torchdynamo_orig_callable")
        for part in model.modules()
        if not isinstance(part, torch.jit.ScriptModule)
    )


@contextlib.contextmanager
def eagerly(model: nn.Module) -> Iterator[None]:
    """Compiled code would skip new hooks, or try to trace them."""
    with contextlib.ExitStack() as scopes:
        if torch.__version__ < "2.6":
            for part in (part for part in model.modules() if "_orig_mod" in part._modules):
                scopes.enter_context(mock.patch.dict(vars(part), forward=part._orig_mod))
        elif "torch._dynamo" in sys.modules:
            scopes.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _plain_names(model: nn.Module) -> dict[str, str]:
    parts, names = dict(model.named_modules(remove_duplicate=False)), {"": ""}
    for name in filter(None, parts):
        parent, _, own = name.rpartition(".")
        wrapped = own in _INNER_NAMES or isinstance(parts[parent], _PARALLEL)
        names[name] = names[parent] if wrapped else f"{names[parent]}.{own}".lstrip(".")
    return names


def _renamed(model: nn.Module, named: Any) -> dict[str, Any]:
    names, split = _plain_names(model), ((name.rpartition("."), t) for name, t in named)
    return {f"{names.get(owner, owner)}.{own}".lstrip("."): t for (owner, _, own), t in split}
