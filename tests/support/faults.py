"""A small residual network, and ways to damage a copy of it."""

import copy

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act = nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU()
        self.down = nn.Linear(16, 16)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


class NoResidual(Block):
    def forward(self, x):
        return self.down(self.act(self.up(self.norm(x))))


class Halved(Block):
    def forward(self, x):
        hidden = self.up(self.norm(x)) * 0.5
        return x + self.down(self.act(hidden))


class Doubling(torch.autograd.Function):
    """Right forwards, and wrong backwards."""

    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)


class WrongGradient(nn.GELU):
    def forward(self, x):
        return Doubling.apply(super().forward(x))


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 16), Block(), Block(), nn.Linear(16, 3)).eval()


def changed(model, name=None, cls=None):
    """A copy in which the named module is of another class."""
    port = copy.deepcopy(model)
    if name:
        port.get_submodule(name).__class__ = cls
    return port


def mean_square(output):
    return 1e-6 * output.float().square().mean()
