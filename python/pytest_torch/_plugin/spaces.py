"""The ``torch_parameterize`` and ``torch_analyze`` markers, and the ``torch_case`` fixture."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_torch._plugin import markers

if TYPE_CHECKING:
    from pytest_torch._spaces.cases import Case

POINT = "_torch_case"

_analyzed_key = pytest.StashKey[dict[str, pytest.Item]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torch")
    group.addoption(
        "--torch-parameters",
        metavar="EXPR",
        help="run only the cases that match, as in 'cpus>1 and mode=fast'",
    )
    group.addoption(
        "--torch-option",
        action="append",
        default=[],
        metavar="NAME",
        help="a switch for when='options=NAME'",
    )
    group.addoption(
        "--torch-cases-dir",
        metavar="DIR",
        help="where the cases' folders are kept (default: pytest's cache)",
    )


def pytest_configure(config: pytest.Config) -> None:
    markers.register(
        config,
        "torch_parameterize(names, values, type=, samples=, random_seed=, when=): a space of cases",
        "torch_analyze(requires='success', timeout=1800): add a last case that sees all the others",
    )
    if (expression := config.getoption("--torch-parameters")) is not None:
        from pytest_torch._spaces.conditions import selects

        with markers.bad_value_of("--torch-parameters"):
            selects(expression, {})


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    test = metafunc.definition
    written, analyze = (
        [*test.iter_markers("torch_parameterize")][::-1],
        test.get_closest_marker("torch_analyze"),
    )
    if not (written or analyze):
        return
    from pytest_torch._spaces import cases

    facts = {
        "platforms": [sys.platform],
        "options": metafunc.config.getoption("--torch-option"),
        "testname": [test.name],
        "keywords": [marker.name for marker in test.iter_markers()],
    }
    try:
        if not written:
            raise ValueError("torch_analyze needs a torch_parameterize")
        declarations = [markers.call(marker, cases.declare) for marker in written]
        points = cases.expand(declarations, facts)
        names = _taken(
            metafunc, [name for declaration in declarations for name in declaration.names]
        )
        if analyze:
            from pytest_torch._plugin.analysis import requirement

            markers.call(analyze, requirement)
    except ValueError as error:
        raise pytest.fail.Exception(
            f"{test.nodeid}: torch_parameterize: {error}", pytrace=False
        ) from None
    hidden = getattr(pytest, "HIDDEN_PARAM", None)  # From pytest 8.4.
    ids = [point.id or hidden or "default" for point in points]
    if analyze and any(point.id for point in points):
        ids = [point.id or "default" for point in points] + [hidden or "analyze"]
        points.append(cases.Point(None, cases.columns(points)))
    rows = [(point, *map(point.parameters.get, names)) for point in points]
    metafunc.parametrize([POINT, *names], rows, ids=ids, indirect=[POINT])


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, None]:
    """Here every case is seen, even if the command line names only the analyze case."""
    for node in (yield).get_result().result:
        if point_of(node) and node.get_closest_marker("torch_analyze"):
            collector.config.stash.setdefault(_analyzed_key, {})[node.nodeid] = node


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Iterator[None]:
    """Around the plugins that select and order tests."""
    if (expression := config.getoption("--torch-parameters")) is not None:
        from pytest_torch._spaces.conditions import selects

        def unwanted(item: pytest.Item) -> bool:
            return (
                not (point := point_of(item))
                or point.id is None
                or not selects(expression, point.parameters)
            )

        markers.deselect(config, items, unwanted)
    yield
    if collected := config.stash.get(_analyzed_key, None):
        from pytest_torch._plugin import analysis

        analysis.arrange(config, list(collected.values()), items)


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem: str, sched: Any) -> None:
    """Or the analyze case would wait for the case whose worker died."""
    from pytest_torch._plugin import analysis

    analysis.note_crash(sched.config, crashitem)


def point_of(item: pytest.Item) -> Any:
    return markers.params_of(item).get(POINT)


@pytest.fixture(autouse=True)
def _torch_case(request: pytest.FixtureRequest) -> Iterator[Case | None]:
    if not (point := point_of(request.node)):
        yield None
        return
    from pytest_torch._plugin import analysis, resources

    case = analysis.start(request.node, keeps_files="torch_case" in request.fixturenames)
    with resources.reserved_for(case, {} if case.analyze else point.parameters):
        yield case


@pytest.fixture
def torch_case(_torch_case: Case | None) -> Case:
    """The running case of ``torch_parameterize``: its parameters, folder and slots."""
    return _torch_case or pytest.fail(
        "torch_case needs the torch_parameterize marker", pytrace=False
    )


def _taken(metafunc: pytest.Metafunc, names: list[str]) -> list[str]:
    """Pytest would silently pass nothing for an argument that has a default."""
    for name, argument in inspect.signature(metafunc.function).parameters.items():
        if name in names and argument.default is not argument.empty:
            raise ValueError(f"the argument {name!r} must have no default")
    return [name for name in dict.fromkeys(names) if name in metafunc.fixturenames]
