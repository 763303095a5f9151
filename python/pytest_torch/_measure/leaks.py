"""Whether repeating some work keeps more and more tensors alive."""

from __future__ import annotations

import gc
import itertools
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from pytest_torch._core.messages import MAX_ITEMS, itemize
from pytest_torch._kernels.memory import PLAIN_TYPES


def find_leak(work: Callable[[], object], iterations: int) -> str | None:
    """The first run may fill caches. A leak is what then grows with every further one."""
    history = []
    known: dict[int, weakref.ref[torch.Tensor]] = {}
    for number in range(iterations + 1):
        work()
        gc.collect()
        history.append(_census())
        if number == iterations - 1:
            known = {id(tensor): weakref.ref(tensor) for tensor in _live_tensors()}
    counts = {name: [census[name] for census in history] for name in history[0]}
    growing = {k: v for k, v in counts.items() if all(a < b for a, b in itertools.pairwise(v))}
    if not growing:
        return None
    new = [t for t in _live_tensors() if id(t) not in known or known[id(t)]() is not t]
    lines = [f"Memory leak: over {iterations} repeats of the test"]
    lines += [f"  {name}: {' -> '.join(map(str, sizes))}" for name, sizes in growing.items()]
    described = [_describe(new[at], new) for at in range(min(len(new), MAX_ITEMS))]
    lines += [itemize("New in the last repeat:", described, len(new))] * bool(new)
    if any(tensor.grad_fn for tensor in new):
        lines.append(
            "hint: a kept tensor keeps its whole graph; store loss.item() or loss.detach()"
        )
    return "\n".join(lines)


def _live_tensors() -> list[torch.Tensor]:
    # `isinstance` would wake lazy proxies.
    return [obj for obj in gc.get_objects() if issubclass(type(obj), torch.Tensor)]


def _census() -> dict[str, int]:
    tensors = _live_tensors()
    plain = [t for t in tensors if type(t) in PLAIN_TYPES and t.layout is torch.strided]
    nodes, pending = set(), [tensor.grad_fn for tensor in plain]
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [source for source, _ in node.next_functions]
    runtimes = (getattr(torch, name, None) for name in ("cuda", "xpu"))
    in_use = [runtime for runtime in runtimes if runtime and runtime.is_initialized()]
    return {
        "live tensors": len(tensors),
        "their bytes": sum(tensor.numel() * tensor.element_size() for tensor in plain),
        "autograd nodes": len(nodes),
        "GPU bytes": sum(r.memory_allocated(n) for r in in_use for n in range(r.device_count())),
    }


def _describe(tensor: torch.Tensor, ours: list[torch.Tensor]) -> str:
    history = f", grad_fn={tensor.grad_fn.name()}" if tensor.grad_fn else ""
    shape = "nested" if tensor.is_nested else tuple(tensor.shape)
    return f"{shape} {tensor.dtype} on {tensor.device}{history}, held by {_holder(tensor, ours)}"


def _holder(tensor: torch.Tensor, ours: list[torch.Tensor]) -> str:
    holders = [
        h
        for h in gc.get_referrers(tensor)
        if h is not ours and not isinstance(h, types.FrameType | types.CellType)
    ]
    if not holders:
        return "native code"
    holder: Any = holders[0]
    owners = [(holder, tensor), *((owner, holder) for owner in gc.get_referrers(holder))]
    names = (
        k for owner, held in owners if type(owner) is dict for k, v in owner.items() if v is held
    )
    name = next(names, None)
    return f"a {type(holder).__name__}" + f" ({name!r})" * (name is not None)
