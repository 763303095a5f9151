"""Builds the model that a spec names."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from pytest_torch._core import extras
from pytest_torch._integrations import tiny
from pytest_torch._integrations.loader import ModelLoader, model_class
from pytest_torch._storage.files import short_hash
from pytest_torch._suites.zero_code.specs import ModelSpec

Builder = Callable[[], torch.nn.Module]


def build(spec: ModelSpec, pretrained: bool) -> tuple[torch.nn.Module, Builder]:
    """The model, and a way to build another of its architecture."""
    if spec.source in ("hf", "hf-tiny"):
        model = _hugging_face(spec, pretrained).float()
        return model, lambda: tiny.from_config(type(model), copy.deepcopy(model.config)).float()
    if spec.source == "timm":
        model = ModelLoader().timm(spec.name, pretrained=pretrained)
        return model, lambda: ModelLoader().timm(spec.name)
    if spec.source == "torchvision":
        again = functools.partial(_torchvision, spec.name, pretrained)
    else:
        again = functools.partial(_from_factory, _factory(spec), spec)
    return again(), again


def _hugging_face(spec: ModelSpec, pretrained: bool) -> Any:
    if spec.source == "hf-tiny":
        seed = torch.initial_seed()
        return ModelLoader().hf_tiny(spec.name, auto_class=spec.auto_class, seed=seed)
    if pretrained:
        return ModelLoader().hf(spec.name, auto_class=spec.auto_class)
    config = model_class("AutoConfig").from_pretrained(spec.name)
    return tiny.from_config(model_class(spec.auto_class), config)


def _torchvision(name: str, pretrained: bool) -> Any:
    """A detector or a segmenter would download its backbone even when it is not pretrained."""
    models = extras.require("torchvision.models", "a torchvision model")
    has_backbone = (
        "weights_backbone" in inspect.signature(models.get_model_builder(name)).parameters
    )
    options = {"weights_backbone": None} if has_backbone else {}
    return ModelLoader().torchvision(name, weights="DEFAULT" if pretrained else None, **options)


def _factory(spec: ModelSpec) -> Any:
    if spec.source.lower().endswith(".py"):
        module = _import_file(Path(spec.source).resolve())
    else:
        with _importing_from(Path.cwd()):
            module = importlib.import_module(spec.source)
    return functools.reduce(getattr, spec.name.split("."), module)


def _from_factory(factory: Any, spec: ModelSpec) -> torch.nn.Module:
    with _importing_from(Path(spec.source).resolve().parent):
        model = copy.deepcopy(factory) if isinstance(factory, torch.nn.Module) else factory()
    if not isinstance(model, torch.nn.Module):
        raise ValueError(f"{spec.name} must give an nn.Module, but gave a {type(model).__name__}")
    return model


def _import_file(path: Path) -> Any:
    """Under a name of its own: a file called model.py may not be the only one."""
    name = f"{path.stem}_{short_hash(str(path))}"
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with _importing_from(path.parent):
        loader.exec_module(module)
    return module


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
