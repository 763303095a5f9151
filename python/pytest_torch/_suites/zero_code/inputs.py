"""Inputs for a model that comes with no test."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import nn

from pytest_torch._core.messages import raised
from pytest_torch._integrations.hf_inputs import LENGTH, SIDE, is_transformers_model, working_inputs
from pytest_torch._suites.zero_code.specs import INPUTS_SYNTAX, InputSpec
from pytest_torch._tensors.batches import BatchFactory
from pytest_torch._tensors.inputs import run_forward, to_device
from pytest_torch._tensors.models import float_dtype

BATCH = 4

_ZOO_SIDE = 224
_HOW_TO_SUPPLY = (
    f"Give them with --torch-model-inputs ({INPUTS_SYNTAX}), as in input_ids=long:4x16:1000, "
    "or as an example_inputs attribute or method of the model"
)


def inputs_for(
    model: nn.Module, source: str, given: list[InputSpec] | None, batches: BatchFactory
) -> Any:
    """Inputs on which the model has run."""
    inputs: Any
    origin = "those of --torch-model-inputs"
    try:
        if given:
            tensors = [_from_spec(spec, batches) for spec in given]
            named = {spec.name: tensor for spec, tensor in zip(given, tensors, strict=True)}
            inputs = named if given[0].name else tuple(tensors)
        elif hasattr(model, "example_inputs"):
            origin, inputs = "its example_inputs", _examples(model.example_inputs)
        elif is_transformers_model(model):
            origin = "inputs inferred from its config"
            return working_inputs(model, batches, BATCH)
        else:
            origin, inputs = "inputs inferred from its layers", _inferred(model, source, batches)
        inputs = to_device(inputs, batches.device)
        run_forward(model, inputs)
    except Exception as error:
        raise ValueError(
            f"it does not run on {origin}: {raised(error)}\n{_HOW_TO_SUPPLY}"
        ) from error
    return inputs


def _from_spec(spec: InputSpec, batches: BatchFactory) -> torch.Tensor:
    if spec.dtype == "mask":
        rows = torch.Size(spec.shape[:-1]).numel()
        return batches.tokens(rows, spec.shape[-1])["attention_mask"].reshape(spec.shape)
    dtype = getattr(torch, spec.dtype)
    bounds = {"low": 0, "high": spec.high} if spec.dtype in ("long", "int") else {}
    return batches.make_tensor(*spec.shape, dtype=dtype, **bounds)


def _examples(examples: Any) -> Any:
    if not callable(examples):
        return examples
    return examples(BATCH) if inspect.signature(examples).parameters else examples()


def _inferred(model: nn.Module, source: str, batches: BatchFactory) -> torch.Tensor:
    """From timm's config, or else from the first layer that says what it takes."""

    def normal(*shape: int) -> torch.Tensor:
        return batches.make_tensor(BATCH, *shape, dtype=float_dtype(model))

    if size := getattr(model, "pretrained_cfg", {}).get("input_size"):
        return normal(*size)
    side = getattr(model, "image_size", _ZOO_SIDE) if source == "torchvision" else SIDE
    for layer in model.modules():
        if isinstance(layer, nn.Embedding):
            return batches.make_tensor(BATCH, LENGTH, dtype=torch.long, high=layer.num_embeddings)
        if isinstance(layer, nn.Linear):
            return normal(layer.in_features)
        if isinstance(layer, nn.modules.conv._ConvNd):
            sides = {1: [SIDE], 2: [side, side], 3: [LENGTH, side, side]}
            return normal(layer.in_channels, *sides[len(layer.kernel_size)])
        attention = getattr(layer, "self_attn", layer)
        if isinstance(attention, nn.RNNBase | nn.MultiheadAttention):
            if not attention.batch_first:
                raise ValueError(f"its first layer, a {type(layer).__name__}, is not batch_first")
            recurrent = isinstance(attention, nn.RNNBase)
            return normal(LENGTH, getattr(attention, "input_size" if recurrent else "embed_dim"))
    raise ValueError("it has no Embedding, Linear, Conv, RNN or transformer layer")
