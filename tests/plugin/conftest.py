import inspect
import sys

import _pytest.pytester
import pytest


@pytest.fixture
def run(pytester):
    """Runs a test module in this process, where torch is already loaded."""

    def run_module(source, *options):
        pytester.makepyfile(test_it=source)
        return pytester.runpytest_inprocess("-p", "no:cacheprovider", *options)

    return run_module


@pytest.fixture(autouse=True)
def _keep_libraries_loaded(monkeypatch, tmp_path_factory):
    """Pytester unloads all that a run imports, and torch's modules cannot be imported twice."""
    temporary, snapshot = str(tmp_path_factory.getbasetemp()), _pytest.pytester.SysModulesSnapshot
    initialize = snapshot.__init__

    def is_library(name):
        file = inspect.getattr_static(sys.modules[name], "__file__", "")  # Wakes no lazy module.
        return not str(file).startswith(temporary)

    monkeypatch.setattr(snapshot, "__init__", lambda self, preserve: initialize(self, is_library))
