"""save_mismatch_heatmap."""

import math
import sys

import pytest
import torch

from pytest_torch import save_mismatch_heatmap
from pytest_torch._storage.heatmaps import pooled_excess


def test_one_bad_element_survives_the_pooling():
    expected = torch.zeros(4, 256, 512)
    actual = expected.clone()
    actual[2, 0, 511], actual[0, 0, 0] = 0.5, math.nan
    picture = pooled_excess(actual, expected, None, 0, 0.125)
    assert picture.shape == (256, 256) and picture.nonzero().tolist() == [[0, 0], [128, 255]]
    assert (picture[0, 0], picture[128, 255]) == (math.inf, 4)


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4)])
def test_png(tmp_path, shape):
    path, options = tmp_path / "new" / "it.png", {"rtol": 0, "atol": 0, "title": r"$\costs$"}
    assert save_mismatch_heatmap(torch.ones(shape), torch.zeros(shape), path, **options) == path
    assert path.read_bytes().startswith(b"\x89PNG")


def test_without_matplotlib(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.warns(UserWarning, match="pip install matplotlib"):
        path = save_mismatch_heatmap(
            torch.ones(2), torch.ones(2), tmp_path / "a.png", rtol=0, atol=0
        )
    assert path is None
