"""Loads models and checkpoints as shapes alone, and sends their paths through ``path-map``."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import json
import os
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch

from pytest_torch.shapes._common.findings import RunStatus
from pytest_torch.shapes._common.jobs import Job
from pytest_torch.shapes._worker import meta, project

_LONGEST_HEADER = 100_000_000  # As in the safetensors format.
_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
_KINDS = {"F": "float", "I": "int", "U": "uint", "C": "complex"}
_HUB_OPTIONS = (
    "cache_dir",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
    "local_files_only",
)

Mapped = Callable[[Any], Any]


def install(job: Job, status: RunStatus) -> None:
    mapped = functools.partial(_mapped, job.path_map)
    if job.path_map:
        vars(builtins)["open"] = vars(io)["open"] = _taking_path(open, mapped)
        status.active.append("path-map")
    vars(torch)["load"] = functools.partial(_load, _taking_path(torch.load, mapped))
    status.active.append("torch.load")

    def patch(shim: str, module: str, change: Callable[[ModuleType], None]) -> None:
        def patching(imported: ModuleType) -> None:
            change(imported)
            if shim in status.inactive:
                status.inactive.remove(shim)
                status.active.append(shim)

        status.inactive += [] if shim in (*status.inactive, *status.active) else [shim]
        project.when_imported(module, patching)

    headers = _taking_path(_Headers, mapped)
    for name in ("safetensors", "safetensors.torch"):
        patch("safetensors", name, lambda module: vars(module).update(safe_open=headers))
    models = functools.partial(_patch_models, mapped=mapped, ignored=status.ignored)
    patch("from_pretrained", "transformers.modeling_utils", models)
    for name, cls in (
        ("configuration_utils", "PretrainedConfig"),
        ("models.auto.configuration_auto", "AutoConfig"),
        ("models.auto.auto_factory", "_BaseAutoModelClass"),
        ("models.auto.tokenization_auto", "AutoTokenizer"),
    ):
        project.when_imported(f"transformers.{name}", functools.partial(_patch_path, cls, mapped))


def _mapped(prefixes: Mapping[str, str], path: Any) -> Any:
    if isinstance(path, str | os.PathLike):
        text = os.fsdecode(path)
        for old in sorted(prefixes, key=len, reverse=True):
            if f"{text}/".startswith(f"{old.rstrip('/')}/"):
                return prefixes[old].rstrip("/") + text[len(old.rstrip("/")) :]
    return path


def _taking_path(function: Callable[..., Any], mapped: Mapped, position: int = 0) -> Any:
    @functools.wraps(function, updated=())
    def taking(*args: Any, **kwargs: Any) -> Any:
        moved = (mapped(arg) if index == position else arg for index, arg in enumerate(args))
        paths = {"f", "file", "filename", "pretrained_model_name_or_path"} & set(kwargs)
        return function(*moved, **kwargs | {name: mapped(kwargs[name]) for name in paths})

    return taking


def _load(load: Callable[..., Any], f: Any, map_location: Any = None, **options: Any) -> Any:
    return load(f, **{"weights_only": True, **options, "map_location": "meta"})


class _Headers(contextlib.nullcontext[Any]):
    """Stands for ``safetensors.safe_open``. The file may end after its header."""

    def __init__(self, filename: Any, *_: Any, **__: Any) -> None:
        super().__init__(self)
        with open(filename, "rb") as file:
            if (length := int.from_bytes(file.read(8), "little")) > _LONGEST_HEADER:
                raise meta.NeedsValues(f"{filename} has no safetensors header")
            self._entries = json.loads(file.read(length))
        self._metadata = self._entries.pop("__metadata__", None)

    def metadata(self) -> Any:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted(self._entries)

    offset_keys = keys

    def get_tensor(self, name: str) -> torch.Tensor:
        code, shape = self._entries[name]["dtype"], self._entries[name]["shape"]
        dtype = _DTYPES.get(code) or _KINDS[code[0]] + code[1:]
        return torch.empty(shape, dtype=getattr(torch, dtype), device="meta")

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self.keys()}

    def get_slice(self, name: str) -> torch.Tensor:
        tensor, entry = self.get_tensor(name), self._entries[name]
        vars(tensor).update(get_shape=lambda: entry["shape"], get_dtype=lambda: entry["dtype"])
        return tensor


def _patch_path(name: str, mapped: Mapped, module: ModuleType) -> None:
    cls = getattr(module, name)
    cls.from_pretrained = classmethod(_taking_path(cls.from_pretrained.__func__, mapped, 1))


def _patch_models(module: ModuleType, mapped: Mapped, ignored: list[str]) -> None:
    def from_pretrained(
        cls: Any, pretrained_model_name_or_path: Any, *args: Any, **options: Any
    ) -> Any:
        config = options.pop("config", None)
        hub = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
        dtype = options.pop("dtype", None) or options.pop("torch_dtype", None)
        attention = options.pop("attn_implementation", None)
        if not hasattr(config, "to_dict"):
            path = mapped(config or pretrained_model_name_or_path)
            config, options = cls.config_class.from_pretrained(
                path, return_unused_kwargs=True, **hub, **options
            )
        built = {"attn_implementation": attention} if attention in ("eager", "sdpa") else {}
        options |= {"attn_implementation": attention} if attention and not built else {}
        ignored.extend(
            n
            for n, v in options.items()
            if v and n[0] != "_" and n not in ("name_or_path", *ignored)
        )
        model = cls._from_config(config, **built).eval()
        dtype = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
        return model.to(dtype) if dtype else model

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)
