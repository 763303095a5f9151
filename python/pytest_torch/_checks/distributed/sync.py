"""Whether every rank holds the same values."""

from __future__ import annotations

import collections
from typing import Any

import torch
import torch.distributed as dist

from pytest_torch._core import messages
from pytest_torch._core.options import Options
from pytest_torch._core.paths import format_path
from pytest_torch._tensors import pipeline, values
from pytest_torch._tensors.fingerprints import fingerprint
from pytest_torch._tensors.holders import ARRAYS
from pytest_torch._tensors.trees import Entry, leaves

_EQUAL = Options(rtol=0, atol=0, check_device=False)


def assert_ranks_in_sync(tree: Any) -> None:
    """Call it on every rank: each raises the same error unless their trees are bit for bit equal.

    Fingerprints are exchanged, and tensors only where those differ. Of a DTensor, the ranks that
    should hold the same shard are compared.
    """
    __tracebackhide__ = True
    if not (dist.is_available() and dist.is_initialized()):
        raise ValueError("assert_ranks_in_sync needs a process group; call it in run_distributed")
    own = {format_path(path, whole=True): _local(leaf) for path, leaf in leaves(tree, "tree")}
    prints = gathered({path: (shard, _digest(leaf)) for path, (shard, leaf) in own.items()})
    if not (paths := list(dict.fromkeys(path for held in prints for path in held))):
        raise ValueError("the tree is empty on every rank, so nothing would be compared")
    splits = [
        (path, *split) for path in paths if (split := _split([held.get(path) for held in prints]))
    ]
    if not splits:
        return
    items = []
    for path, agreeing, differing in splits[: messages.MAX_ITEMS]:
        leaf = (
            own[path][1] if path in own and dist.get_rank() in (agreeing[0], differing[0]) else None
        )
        held = gathered(values.dense(leaf).detach().cpu() if torch.is_tensor(leaf) else leaf)
        absent = [number for number, one in enumerate(prints) if path not in one]
        detail = (
            f"absent on rank(s) {absent}"
            if absent
            else _detail(held[differing[0]], held[agreeing[0]])
        )
        items.append(f"{path}: rank(s) {differing} differ from rank(s) {agreeing}: {detail}")
    header = f"Ranks out of sync: {len(splits)} of {len(paths)} entries"
    raise AssertionError(messages.itemize(header, items, len(splits)))


def gathered(value: Any) -> list[Any]:
    found: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(found, value)
    return found


def _local(leaf: Any) -> tuple[Any, Any]:
    """Which shard this rank has, and its values."""
    if not values.is_distributed(leaf):
        return (), leaf
    place = zip(leaf.device_mesh.get_coordinate() or (), leaf.placements, strict=False)
    return tuple(at for at, how in place if not how.is_replicate()), leaf.to_local()


def _digest(leaf: Any) -> str:
    return fingerprint(values.as_tensor(leaf)) if isinstance(leaf, ARRAYS) else repr(leaf)


def _split(prints: list[Any]) -> tuple[list[int], list[int]] | None:
    """The largest group of ranks that agree, and those that should agree with them and do not."""
    shards: dict[Any, dict[Any, list[int]]] = collections.defaultdict(dict)
    for number, held in enumerate(prints):
        shard = held[0] if all(prints) else ()
        shards[shard].setdefault(held and held[1], []).append(number)
    for groups in shards.values():
        most, *others = sorted(groups.values(), key=len, reverse=True)
        if others:
            return most, sorted(number for group in others for number in group)
    return None


def _detail(actual: Any, expected: Any) -> str:
    for diff in pipeline.compare([Entry("", actual, expected)], _EQUAL):
        counted = f"{diff.mismatched}/{diff.compared} elements, by up to {diff.max_abs_error:.3e}"
        return diff.problem or counted
    return "equal values in other bits"
