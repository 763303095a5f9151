"""The ``make_tensor`` and ``make_batch`` fixtures."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import torch

    from pytest_torch._tensors.batches import BatchFactory


@pytest.fixture
def make_tensor(
    request: pytest.FixtureRequest, torch_device: str, torch_generator: torch.Generator
) -> Callable[..., torch.Tensor]:
    """``make_tensor(*shape, dtype=None, kind=None, low=None, high=None)`` on the test's device.

    ``dtype`` defaults to ``torch_dtype`` if the test uses it, or else to float32. ``kind`` is
    ``normal`` (the default for floats), ``uniform`` (-1 to 1) or ``randint`` (the default for
    integers, 0 up to 100).
    """
    import torch

    from pytest_torch._storage import recording
    from pytest_torch._tensors.rng import draw

    uses_dtype = "torch_dtype" in request.fixturenames
    default_dtype = request.getfixturevalue("torch_dtype") if uses_dtype else torch.float32

    def make(
        *shape: Any,
        dtype: torch.dtype | None = None,
        kind: str | None = None,
        low: float | None = None,
        high: float | None = None,
    ) -> torch.Tensor:
        if len(shape) == 1 and isinstance(shape[0], (tuple, list)):
            shape = tuple(shape[0])
        if not isinstance(dtype, (torch.dtype, type(None))):
            raise ValueError(f"dtype must be a torch dtype, got {dtype!r}")
        drawn = draw(torch_generator, shape, dtype or default_dtype, kind, low, high)
        if recorder := recording.current.value:
            drawn = recorder.drew(drawn)
        # A blocking copy would count as the test's own host sync.
        return drawn.to(torch_device, non_blocking=torch_device.startswith("cuda"))

    return make


@pytest.fixture
def make_batch(
    make_tensor: Callable[..., torch.Tensor], torch_seed: int, torch_device: str
) -> BatchFactory:
    """A ``BatchFactory`` with the test's seed and device."""
    from pytest_torch._tensors.batches import BatchFactory

    return BatchFactory(make_tensor, torch_seed, torch_device)
