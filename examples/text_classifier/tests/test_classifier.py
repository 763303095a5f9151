import pytest
import torch

import pytest_torch as pt
from classifier import Classifier


@pytest.fixture
def model(torch_seed, torch_device):
    return Classifier().to(torch_device).eval()


@pytest.fixture
def batch(make_batch):
    return make_batch.tokens(4, 12)


def test_fit_to_serve(model, batch):
    pt.check_inference_contract(model, batch)
    pt.assert_output_spec(model(**batch), pt.TensorSpec((4, 3), torch.float32))


def test_padding_changes_nothing(model, batch):
    pt.assert_padding_invariant(model, batch)
    pt.assert_mask_invariant(model, batch)


def test_can_learn(model, batch, torch_device):
    labels = torch.tensor([0, 1, 2, 0], device=torch_device)
    pt.assert_loss_decreases(
        model, batch, lambda logits: torch.nn.functional.cross_entropy(logits, labels)
    )
