import pytest

import pytest_torch as pt
from network import Network


@pytest.fixture
def model(torch_seed, torch_device):
    return Network().to(torch_device).eval()


def test_export_serves_other_batch_sizes(model, make_batch):
    four, two = make_batch.images(4, height=32), make_batch.images(2, height=32)
    pt.assert_export_parity(model, four, two, dynamic_batch=True)


def test_onnx_serves_other_batch_sizes(model, make_batch):
    options = {"dynamic_shapes": ({0: "batch"},)}
    pt.assert_onnx_parity(model, make_batch.images(4, height=32), export_kwargs=options)


def test_channels_last(model, make_batch):
    pt.assert_layout_invariant(model, make_batch.images(4, height=32))
