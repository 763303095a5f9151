import pytest
import torch

import pytest_torch as pt
from training import loss, make_setup, parallel


@pytest.fixture
def batches(torch_seed):
    return [(x, x.sum(1, keepdim=True)) for x in torch.randn(4, 16, 8)]


def test_two_ranks_train_as_one(batches):
    pt.assert_distributed_equivalent(make_setup, batches, loss_fn=loss, wrap=parallel)


def test_a_resumed_run_goes_on_the_same(batches):
    pt.assert_resume_equivalent(make_setup, batches, loss_fn=loss)
