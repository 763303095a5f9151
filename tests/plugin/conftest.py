import pytest


@pytest.fixture
def run(_load_before_pytester, pytester):
    """Runs a test module in this process, where torch is already loaded."""

    def run_module(source, *options):
        pytester.makepyfile(test_it=source)
        return pytester.runpytest_inprocess("-p", "no:cacheprovider", *options)

    return run_module


@pytest.fixture
def _load_before_pytester():
    """Pytester unloads what a run imports, and torch cannot be imported twice."""
    import numpy.random  # noqa: F401

    import pytest_torch

    for name in pytest_torch.__all__:
        getattr(pytest_torch, name)
