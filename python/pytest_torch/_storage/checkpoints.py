"""Reads weights as people save them: torch or safetensors, in one file or in shards."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from pytest_torch._core.messages import listed
from pytest_torch._storage import files

_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "module", "net")
# In the order that they are looked for in a folder.
_PATTERNS = (
    "*.safetensors.index.json",
    "model.safetensors",
    "*.safetensors",
    "*.index.json",
    "pytorch_model.bin",
    "*.bin",
    "*.pt",
    "*.pth",
    "*.ckpt",
)


def read_checkpoint(path: Path, weights_only: bool = True) -> Any:
    if path.is_dir():
        return _read_folder(path, weights_only)
    files.refuse_pointer(path, "a checkpoint")
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _merged(_shards(path), weights_only)
    if suffix != ".safetensors":
        remedy = "if you trust a file with pickled objects, pass weights_only=False"
        mapped = zipfile.is_zipfile(path)  # Torch's older format cannot be.
        return files.load(path, "a checkpoint", remedy, weights_only=weights_only, mmap=mapped)
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot read {path} as safetensors ({error}); fetch it again") from error


def weights_in(checkpoint: Any, key: str | None = None) -> Mapping[str, Any]:
    if not isinstance(checkpoint, (Mapping, nn.Module)):
        raise ValueError(f"the checkpoint is a {type(checkpoint).__name__}, not a dict of weights")
    if isinstance(checkpoint, nn.Module):
        return checkpoint.state_dict()
    names = listed([repr(name) for name in checkpoint], 10)
    if key is not None and key not in checkpoint:
        raise ValueError(f"the checkpoint has no key {key!r}; it has {names}")
    holders = (k for k in _USUAL_KEYS if isinstance(checkpoint.get(k), (Mapping, nn.Module)))
    if (key := key or next(holders, None)) is not None:
        return weights_in(checkpoint[key], None)
    if checkpoint and not any(map(torch.is_tensor, checkpoint.values())):
        raise ValueError(f"found no weights in the checkpoint; pass key=, one of {names}")
    return checkpoint


def _read_folder(folder: Path, weights_only: bool) -> Any:
    present = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    for pattern in _PATTERNS:
        found = [path for path in present if Path(path.name.lower()).match(pattern)]
        if len(found) == 1:
            return read_checkpoint(found[0], weights_only)
        if found and pattern == "*.safetensors":
            return _merged(found, weights_only)
        if found:
            raise ValueError(f"{folder} holds {listed([path.name for path in found])}; name one")
    raise ValueError(f"{folder} holds no checkpoint: looked for {', '.join(_PATTERNS)}")


def _shards(index: Path) -> list[Path]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        shards = [index.parent / name for name in names]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{index} is not an index with a weight_map: {error!r}") from error
    if absent := [shard.name for shard in shards if not shard.is_file()]:
        raise ValueError(f"{index} lists shards that are not beside it: {listed(absent)}")
    if any(shard.suffix.lower() == ".json" for shard in shards):
        raise ValueError(f"{index} lists another index as a shard")
    return shards


def _merged(shards: Iterable[Path], weights_only: bool) -> dict[str, Any]:
    weights: dict[str, Any] = {}
    for shard in shards:
        part = read_checkpoint(shard, weights_only)
        if not isinstance(part, Mapping):
            raise ValueError(f"the shard {shard} holds a {type(part).__name__}, not a dict")
        if repeated := weights.keys() & part.keys():
            raise ValueError(f"{shard} repeats {min(repeated)!r} of another shard; name one file")
        weights.update(part)
    return weights
