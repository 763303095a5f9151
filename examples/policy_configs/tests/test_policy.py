from pathlib import Path

import pytest_torch as pt
from policy import Policy


class TestPolicy(pt.ModelSuite):
    configs = sorted((Path(__file__).parents[1] / "configs").glob("*.yaml"))
    checks = ("contract", "output_spec", "checkpoint")
    output_spec = pt.Probabilities(("B", None))

    def make_model(self):
        return Policy(**self.config["policy"])

    def make_inputs(self, make_tensor):
        return make_tensor(4, self.config["policy"]["observations"])
