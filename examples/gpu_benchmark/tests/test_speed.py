import pytest_torch as pt
from block import Block


class TestSpeed(pt.BenchmarkSuite):
    batch_sizes = (8, 64)

    def make_model(self):
        return Block()

    def make_inputs(self, batch_size, make_tensor):
        return make_tensor(batch_size, 256)
