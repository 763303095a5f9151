import torch
from torch import Tensor, nn


def original(width: int = 64) -> nn.Sequential:
    layers = ((nn.LayerNorm(width), nn.Linear(width, width), nn.GELU()) for _ in range(4))
    return nn.Sequential(*(nn.Sequential(*layer) for layer in layers))


def port(weights: dict[str, Tensor]) -> nn.Sequential:
    """The same model in bfloat16, from a checkpoint that stores each matrix as (in, out)."""
    model = original()
    model.load_state_dict({name: weight.t() for name, weight in weights.items()})
    return model.to(torch.bfloat16)
