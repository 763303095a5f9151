"""Small models, healthy and with one planted fault."""

import functools

import torch
import transformers
from torch import nn

from pytest_torch import ModelLoader
from pytest_torch._tensors.batches import seeded_batches

VOCABULARY = 96


def mlp(*extra):
    return nn.Sequential(nn.Linear(4, 8), *extra, nn.Tanh(), nn.Linear(8, 3)).eval()


class Wrapped(nn.Module):
    """A linear layer, used by ``function(layer, *inputs)``."""

    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(4, 4), function
        self.eval()

    def forward(self, *inputs):
        return self.function(self.layer, *inputs)


class Attention(nn.Module):
    """``sees(query, key)`` says which positions attend to which."""

    def __init__(self, sees=None, *, uses_mask=True, pools_padding=False, width=8):
        super().__init__()
        self.embed, self.qkv = nn.Embedding(VOCABULARY, width), nn.Linear(width, 3 * width)
        self.sees, self.uses_mask, self.pools_padding = sees, uses_mask, pools_padding
        self.eval()

    def forward(self, input_ids, attention_mask=None, position_ids=None):
        real = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        at = torch.arange(input_ids.size(1), device=input_ids.device)
        allowed = (real if self.uses_mask else torch.ones_like(real))[:, None].bool()
        if self.sees:
            allowed = allowed & self.sees(at[:, None], at)
        q, k, v = self.qkv(self.embed(input_ids)).chunk(3, -1)
        states = (q @ k.transpose(1, 2)).masked_fill(~allowed, -1e9).softmax(-1) @ v
        weights = torch.ones_like(real) if self.pools_padding else real
        pooled = (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)
        return {"states": states, "pooled": pooled}


def tokens(batch=3, length=8, **options):
    return seeded_batches(0).tokens(batch, length, vocab_size=VOCABULARY, **options)


def new_tiny(model_type, auto_class="AutoModel", **overrides):
    config = transformers.AutoConfig.for_model(model_type)
    return ModelLoader().hf_tiny(config, auto_class=auto_class, vocab_size=VOCABULARY, **overrides)


tiny = functools.cache(new_tiny)
