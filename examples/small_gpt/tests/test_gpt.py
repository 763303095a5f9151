import pytest
import torch

import pytest_torch as pt
from gpt import GPT


@pytest.fixture
def model(torch_seed, torch_device):
    return GPT().to(torch_device).eval()


@pytest.fixture
def ids(make_tensor):
    return make_tensor(2, 40, dtype=torch.long)


def test_does_not_see_the_future(model, ids):
    pt.assert_causal(model, ids, vocab_size=100)


def test_the_cache_changes_nothing(model, ids):
    pt.assert_streaming_equivalent(model, model.step, ids, init_state=lambda: None)
