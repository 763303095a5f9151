"""Collects subclasses of ``ModelSuite``, and gives the ``model_config`` and ``model_loader``."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import pytest

from pytest_torch._plugin import markers

if TYPE_CHECKING:
    from pytest_torch._integrations.loader import ModelLoader
    from pytest_torch._suites.model_suite import ModelSuite


def suite_of(cls: Any) -> type[ModelSuite] | None:
    """If nobody has imported ``ModelSuite``, nothing is one, and torch need not be loaded."""
    module = sys.modules.get("pytest_torch._suites.model_suite")
    return cls if module and isinstance(cls, type) and issubclass(cls, module.ModelSuite) else None


def config_id_of(item: pytest.Function) -> str:
    suite, params = suite_of(item.cls), markers.params_of(item)
    return suite.config_id(params["model_config"]) if suite and "model_config" in params else ""


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str) -> list[Any] | None:
    suite = suite_of(getattr(collector, "cls", None))
    return [] if suite and suite._leaves_out(name) else None


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """First, so that an id reads ``[config-device]``."""
    if (suite := suite_of(metafunc.cls)) and suite.configs:
        ids = [suite.config_id(source) for source in suite.configs]
        metafunc.parametrize("model_config", suite.configs, ids=ids, indirect=True)


@pytest.fixture
def model_config(request: pytest.FixtureRequest) -> Any:
    """The current config of the test's ``ModelSuite``, or None."""
    if not (suite_of(request.cls) and hasattr(request, "param")):
        return None
    try:
        return request.instance.resolve_config(request.param)
    except ValueError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture(scope="session")
def model_loader() -> ModelLoader:
    """One ``ModelLoader`` for the whole run."""
    from pytest_torch._integrations.loader import ModelLoader

    return ModelLoader()
