"""Loads models by name, once."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from typing import Any

import torch

from pytest_torch._core import extras
from pytest_torch._integrations import tiny
from pytest_torch._integrations.shrinking import shrink_config
from pytest_torch._tensors.devices import as_dtype

Device = torch.device | str | None
DType = torch.dtype | str | None


class ModelLoader:
    """Gives models in eval mode. Equal arguments give the same object, so do not change one."""

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = device
        # The arguments are kept too, so that an address in a repr is not reused.
        self._cache: dict[str, tuple[Any, Any]] = {}

    def hf(
        self,
        name: str | os.PathLike[str],
        *,
        auto_class: Any = "AutoModel",
        dtype: DType = None,
        device: Device = None,
        **kwargs: Any,
    ) -> Any:
        """A pretrained transformers model. ``kwargs`` go to ``from_pretrained``."""

        def load() -> Any:
            return model_class(auto_class).from_pretrained(name, **kwargs)

        return self._model(("hf", name, auto_class, kwargs), load, dtype, device)

    def hf_tokenizer(self, name: str | os.PathLike[str], **kwargs: Any) -> Any:
        """A pretrained tokenizer."""
        auto = model_class("AutoTokenizer")
        return self._once(("tokenizer", name, kwargs), lambda: auto.from_pretrained(name, **kwargs))

    def hf_tiny(
        self,
        name: Any,
        *,
        auto_class: Any = "AutoModel",
        layers: int = 2,
        hidden_size: int = 64,
        heads: int = 4,
        vocab_size: int | None = None,
        seed: int = 0,
        dtype: DType = None,
        device: Device = None,
        trust_remote_code: bool = False,
        **overrides: Any,
    ) -> Any:
        """The architecture of a model id, folder or config after `shrink_config`, with weights from
        ``seed``. One that the shrinking breaks is a ValueError that names the field to override."""
        sizes = {"layers": layers, "hidden_size": hidden_size, "heads": heads, **overrides}

        def build() -> Any:
            remote = {"trust_remote_code": trust_remote_code}
            named = isinstance(name, str | os.PathLike)
            config = model_class("AutoConfig").from_pretrained(name, **remote) if named else name
            small = shrink_config(copy.deepcopy(config), vocab_size=vocab_size, **sizes)
            return tiny.build_tiny(model_class(auto_class), small, config, seed, **remote)

        key = ("hf-tiny", name, auto_class, sizes, vocab_size, seed, trust_remote_code)
        return self._model(key, build, dtype, device)

    def timm(
        self,
        name: str,
        *,
        pretrained: bool = False,
        dtype: DType = None,
        device: Device = None,
        **kwargs: Any,
    ) -> Any:
        """A timm model. ``kwargs`` go to ``create_model``."""

        def build() -> Any:
            timm = extras.require("timm", "a timm model")
            return timm.create_model(name, pretrained=pretrained, **kwargs)

        return self._model(("timm", name, pretrained, kwargs), build, dtype, device)

    def torchvision(
        self,
        name: str,
        *,
        weights: Any = None,
        dtype: DType = None,
        device: Device = None,
        **kwargs: Any,
    ) -> Any:
        """A torchvision model. ``kwargs`` go to ``get_model``."""

        def build() -> Any:
            models = extras.require("torchvision.models", "a torchvision model")
            return models.get_model(name, weights=weights, **kwargs)

        return self._model(("torchvision", name, weights, kwargs), build, dtype, device)

    def _model(self, key: Any, build: Callable[[], Any], dtype: DType, device: Device) -> Any:
        target, cast = torch.device(device or self.device), as_dtype(dtype) if dtype else None

        def placed() -> Any:
            with torch.inference_mode(False):  # Other tests share it, and may need gradients.
                model = build().eval().to(target)
                return model.to(cast) if cast else model

        return self._once((key, cast, target), placed)

    def _once(self, key: tuple[Any, ...], build: Callable[[], Any]) -> Any:
        if (text := repr(key)) not in self._cache:
            self._cache[text] = build(), key
        return self._cache[text][0]


def model_class(name: Any) -> Any:
    transformers = extras.require("transformers", "a Hugging Face model")
    if isinstance(name, str) and not hasattr(transformers, name):
        raise ValueError(
            f"transformers has no class {name!r}; use one such as AutoModelForCausalLM"
        )
    return getattr(transformers, name) if isinstance(name, str) else name
