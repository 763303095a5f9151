"""How often `localize_divergence` names exactly the module of a planted fault, in pretrained models
that run in bfloat16 and float16 against float32. The places are drawn from a seed."""

from __future__ import annotations

import copy
import inspect
import random
import re
import textwrap
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional as F

import harness
from pytest_torch import ModelLoader, localize_divergence

TARGET, PLACES = 0.95, 3
TEXT = ["The quick brown fox jumps over the lazy dog, and then it runs off into the quiet woods."]
MODELS = (
    "distilbert/distilgpt2",
    "distilbert/distilbert-base-uncased",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "facebook/dinov2-small",
    "microsoft/resnet-50",
)
RESIDUAL = re.compile(
    r" \+ (residual|hidden_states)\b|\b(residual|hidden_states) \+ |\w+ \+= residual"
)


def has_matrix(module: Any) -> bool:
    return getattr(getattr(module, "weight", None), "ndim", 0) > 1


def is_square(module: Any) -> bool:
    return has_matrix(module) and module.weight.size(0) == module.weight.size(1)


def has_bias(module: Any) -> bool:
    return torch.is_tensor(getattr(module, "bias", None)) and bool(module.bias.any())


def is_activation(module: nn.Module) -> bool:
    return bool(re.search("ReLU|GELU|SiLU", type(module).__name__))


def has_residual(module: nn.Module) -> bool:
    is_block = re.search("(Block|Layer|LayerFF)$", type(module).__name__)
    return bool(is_block and RESIDUAL.search(inspect.getsource(type(module).forward)))


def swap_activation(module: Any) -> None:
    module.forward = F.gelu if isinstance(module, nn.ReLU) else F.relu


def drop_residual(module: Any) -> None:
    forward = inspect.unwrap(type(module).forward)
    scope = dict(forward.__globals__)
    exec(RESIDUAL.sub("", textwrap.dedent(inspect.getsource(forward)), count=1), scope)
    module.forward = types.MethodType(scope["forward"], module)


FAULTS: dict[str, tuple[Callable[[Any], bool], Callable[[Any], object]]] = {
    "3% scale": (has_matrix, lambda m: m.weight.data.mul_(1.03)),
    "Transposed weight": (
        is_square,
        lambda m: m.weight.data.copy_(m.weight.transpose(0, 1).clone()),
    ),
    "Dropped bias": (has_bias, lambda m: m.bias.data.zero_()),
    "Wrong activation": (is_activation, swap_activation),
    "Missing residual": (has_residual, drop_residual),
}


def inputs_of(name: str, model: Any) -> dict[str, Any]:
    if model.main_input_name == "pixel_values":
        return {"pixel_values": F.interpolate(torch.randn(1, 3, 14, 14), 112, mode="bicubic")}
    ids = ModelLoader().hf_tokenizer(name)(TEXT, return_tensors="pt")["input_ids"]
    return {"input_ids": ids} | (
        {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    )


def main() -> None:
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    draws, named, tried = random.Random(0), Counter[str](), Counter[str]()
    for name in MODELS:
        model = ModelLoader().hf(name, dtype=torch.float32)
        inputs = inputs_of(name, model)
        for dtype in (torch.bfloat16, torch.float16):
            clean = copy.deepcopy(model).to(dtype)
            cases: list[tuple[str, str | None]] = [("No alarm on the clean model", None)]
            for fault, (applies, _) in FAULTS.items():
                places = [at for at, module in clean.named_modules() if applies(module)]
                cases += [(fault, at) for at in draws.sample(places, min(PLACES, len(places)))]
            for fault, place in cases:
                port = copy.deepcopy(clean)
                if place:
                    FAULTS[fault][1](port.get_submodule(place))
                first = localize_divergence(model, port, inputs).first
                tried[fault] += 1
                named[fault] += (first and first.name) == place
                if (first and first.name) != place:
                    print(f"{name} in {dtype}, {fault} at {place}: {first}", flush=True)
    rows = [[fault, f"{named[fault]} of {count}"] for fault, count in tried.items()]
    share = sum(named[fault] for fault in FAULTS) / sum(tried[fault] for fault in FAULTS)
    rows.append(["All faults", harness.judged(f"{share:.1%}", share >= TARGET)])
    harness.print_table(["Fault", "Named exactly"], rows)


if __name__ == "__main__":
    main()
