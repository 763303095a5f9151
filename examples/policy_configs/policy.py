from torch import Tensor, nn


class Policy(nn.Module):
    """Maps observations to a distribution over actions."""

    def __init__(self, observations: int, actions: int, widths: list[int]) -> None:
        super().__init__()
        sizes = zip([observations, *widths], widths, strict=False)
        self.body = nn.Sequential(*(nn.Sequential(nn.Linear(*pair), nn.Tanh()) for pair in sizes))
        self.head = nn.Linear(widths[-1], actions)

    def forward(self, observation: Tensor) -> Tensor:
        return self.head(self.body(observation)).softmax(-1)
