import pytest
import torch

from pytest_torch._kernels.chunks import CPU
from support import backends, replay


@pytest.fixture(params=backends.NAMES + backends.OTHER_BUILDS)
def device(request, monkeypatch):
    """A device, served in turn by each back end."""
    build, _, instruction_set = request.param.partition("-")
    if build not in ("sanitized", "qemu"):
        yield backends.install(monkeypatch, request.param)
        return
    program = replay.emulated_neon() if build == "qemu" else replay.sanitized(instruction_set)
    backends.serve(monkeypatch, CPU, program)
    yield CPU
    program.close()


@pytest.fixture(params=backends.NAMES)
def module_device(request, monkeypatch):
    """The same, without the builds that run in another process."""
    return backends.install(monkeypatch, request.param)


@pytest.fixture(params=backends.GPUS)
def gpu(request, monkeypatch):
    return backends.install(monkeypatch, request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
