import pytest
import torch

from support import backends


@pytest.fixture(params=backends.NAMES)
def device(request, monkeypatch):
    """A device, served in turn by each back end."""
    return backends.install(monkeypatch, request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
