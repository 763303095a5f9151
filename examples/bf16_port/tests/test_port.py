import pytest_torch as pt
from models import original, port


def test_every_layer_agrees_within_rounding(make_tensor, torch_seed, torch_device):
    reference = original().to(torch_device).eval()
    checkpoint = {name: weight.t() for name, weight in reference.state_dict().items()}
    candidate, x = port(checkpoint).to(torch_device).eval(), make_tensor(8, 64)

    pt.localize_divergence(reference, candidate, x, inputs_b=x.bfloat16()).raise_if_diverged()
    pt.assert_models_agree(reference, candidate, x, inputs_candidate=x.bfloat16(), min_cosine=0.999)
