"""A small regression task to train on."""

import torch
from torch import nn
from torch.nn import functional as F

from pytest_torch import TrainingSetup


def batch(size=8, seed=0):
    x = torch.randn(size, 4, generator=torch.Generator().manual_seed(seed))
    return x, x[:, :2].sin()


def mse(model, batch):
    x, y = (tensor.to(next(model.parameters()).dtype) for tensor in batch)
    return F.mse_loss(model(x).float(), y.float())


def maker(
    *layers, optimizer=torch.optim.Adam, lr=0.01, dtype=torch.float32, decay=None, scale=None
):
    """Each of ``layers`` builds one. ``decay`` adds a scheduler, and ``scale`` a scaler."""

    def make_setup(device):
        middle = (layer() for layer in layers)
        model = nn.Sequential(nn.Linear(4, 8), *middle, nn.Tanh(), nn.Linear(8, 2)).to(
            device, dtype
        )
        stepper = optimizer(model.parameters(), lr=lr)
        scheduler = decay and torch.optim.lr_scheduler.ExponentialLR(stepper, decay)
        scaler = scale and torch.amp.GradScaler(torch.device(device).type, init_scale=scale)
        return TrainingSetup(model, stepper, scheduler, scaler)

    return make_setup
