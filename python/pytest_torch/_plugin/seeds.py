"""The ``torch_seed`` and ``torch_generator`` fixtures, and the seed in failure reports."""

from __future__ import annotations

import contextlib
import numbers
import zlib
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import torch

_SEEDS = range(-(2**63), 2**64)  # What torch accepts.

seed_key = pytest.StashKey[int]()
forced_seed_key = pytest.StashKey[int]()  # Of a replayed bundle.


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torch")
    group.addoption(
        "--torch-seed", type=int, default=0, help="the value of torch_seed (default: 0)"
    )
    group.addoption(
        "--torch-seed-mode",
        choices=("fixed", "per-test"),
        default="fixed",
        help="per-test derives each test's seed from --torch-seed and its name (default: fixed)",
    )
    group.addoption("--torch-autoseed", action="store_true", help="seed every test")
    group.addoption(
        "--torch-deterministic", action="store_true", help="deterministic kernels in seeded tests"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "torch_seed(n): seed this test with n")
    if config.getoption("--torch-seed") not in _SEEDS:
        raise pytest.UsageError("--torch-seed must fit in 64 bits")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and seed_key in item.stash:
        report.sections.append(("pytest-torch", f"torch seed: {item.stash[seed_key]}"))


@pytest.fixture
def torch_seed(request: pytest.FixtureRequest) -> Iterator[int]:
    """Seeds Python, NumPy and torch, and gives the seed."""
    from pytest_torch._tensors.modes import deterministic_algorithms
    from pytest_torch._tensors.rng import seed_everything

    seed = request.node.stash[seed_key] = _seed_for(request.node)
    seed_everything(seed)
    strict = request.config.getoption("--torch-deterministic")
    with deterministic_algorithms() if strict else contextlib.nullcontext():
        yield seed


@pytest.fixture
def torch_generator(torch_seed: int) -> torch.Generator:
    """A CPU generator with the test's seed."""
    import torch

    return torch.Generator().manual_seed(torch_seed)


@pytest.fixture(autouse=True)
def _torch_autoseed(request: pytest.FixtureRequest) -> None:
    config, marker = request.config, request.node.get_closest_marker("torch_seed")
    if marker or config.getoption("--torch-autoseed") or forced_seed_key in config.stash:
        request.getfixturevalue("torch_seed")


def _seed_for(item: pytest.Item) -> int:
    if forced_seed_key in item.config.stash:
        return item.config.stash[forced_seed_key]
    if marker := item.get_closest_marker("torch_seed"):
        given = [*marker.args, *marker.kwargs.values()]
        if (
            len(given) != 1
            or not isinstance(given[0], numbers.Integral)
            or int(given[0]) not in _SEEDS
        ):
            pytest.fail(f"torch_seed takes one 64-bit integer, got {given}", pytrace=False)
        return int(given[0])
    seed: int = item.config.getoption("--torch-seed")
    if item.config.getoption("--torch-seed-mode") == "fixed":
        return seed
    # Without the parameters, so that every device and dtype of a test draws the same values.
    return (seed + zlib.crc32(item.nodeid.partition("[")[0].encode())) % 2**31
