"""``--torch-model``: tests a model that has no test file."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

import pytest

from pytest_torch._core.arguments import chosen
from pytest_torch._plugin import markers
from pytest_torch._suites.zero_code import specs

NODE_ID = "torch-model"

_FURTHER_OPTIONS = ("--torch-model-checks", "--torch-model-inputs", "--torch-model-pretrained")
_models_key = pytest.StashKey[list[specs.ModelSpec]]()
_checks_key = pytest.StashKey[list[str]]()


class _ModelTests(pytest.Module):
    def _getobj(self) -> Any:
        return importlib.import_module("pytest_torch._suites.zero_code.tests")


def options_of(item: pytest.Item) -> list[str]:
    """Those that collect this test again, if it is one of ours."""
    if not item.getparent(_ModelTests):
        return []
    values = {name: item.config.getoption(name) for name in _FURTHER_OPTIONS}
    further = [name if v is True else f"{name}={v}" for name, v in values.items() if v]
    return [f"--torch-model={markers.params_of(item)['model_spec'].text}", *further]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torch")
    group.addoption(
        "--torch-model",
        action="append",
        default=[],
        metavar="SPEC",
        help=f"test this model; repeatable. SPEC is {specs.MODEL_SYNTAX}",
    )
    group.addoption(
        "--torch-model-checks",
        metavar="NAMES",
        help=f"some of {','.join(specs.CHECKS)} (default: {','.join(specs.DEFAULT_CHECKS)})",
    )
    group.addoption("--torch-model-inputs", metavar="INPUTS", help=specs.INPUTS_SYNTAX)
    group.addoption("--torch-model-pretrained", action="store_true", help="load trained weights")


def pytest_configure(config: pytest.Config) -> None:
    with markers.bad_value_of("--torch-model"):
        texts = dict.fromkeys(config.getoption("--torch-model"))
        models = config.stash[_models_key] = [specs.parse_model(text) for text in texts]
    with markers.bad_value_of("--torch-model-checks"):
        given = config.getoption("--torch-model-checks")
        names = specs.DEFAULT_CHECKS if given is None else given.lower().replace(",", " ").split()
        if not (checks := chosen("check", names, specs.CHECKS)):
            raise ValueError(f"name at least one of {', '.join(specs.CHECKS)}")
        config.stash[_checks_key] = checks
    with markers.bad_value_of("--torch-model-inputs"):
        if (inputs := config.getoption("--torch-model-inputs")) is not None:
            specs.parse_inputs(inputs)
    if models and not config.option.file_or_dir:
        config.args = []


def pytest_report_header(config: pytest.Config) -> list[str]:
    checks, pretrained = config.stash[_checks_key], config.getoption("--torch-model-pretrained")
    return [
        f"pytest-torch: testing {spec.text} ({weights}); checks: {', '.join(checks)}"
        for spec in config.stash[_models_key]
        for weights in ["pretrained" if pretrained and spec.source != "hf-tiny" else "random-init"]
    ]


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.getparent(_ModelTests):
        models = metafunc.config.stash[_models_key]
        metafunc.parametrize("model_spec", models, ids=[spec.text for spec in models])


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> Any:
    """Before every plugin that selects or orders tests."""
    if config.stash[_models_key]:
        path = Path(specs.__file__).with_name("tests.py")
        module = _ModelTests.from_parent(session, path=path, nodeid=NODE_ID)
        off = [test for name, test in specs.CHECKS.items() if name not in config.stash[_checks_key]]
        collected = list(session.genitems(module))
        items += [item for item in collected if item.name.partition("[")[0] not in off]
        config.hook.pytest_deselected(items=[item for item in collected if item not in items])
    yield
