import torch
from torch import Tensor, nn

from pytest_torch import TrainingSetup


def make_setup() -> TrainingSetup:
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
    return TrainingSetup(model, torch.optim.SGD(model.parameters(), lr=0.05))


def loss(model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
    return (model(batch[0]) - batch[1]).square().mean()


def parallel(model: nn.Module) -> nn.Module:
    return nn.parallel.DistributedDataParallel(model)
