"""Collects subclasses of ``BenchmarkSuite``, and reports their results."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from pytest_torch._plugin import markers
from pytest_torch._plugin.baselines import base_id, store_of

if TYPE_CHECKING:
    from pytest_torch._suites.benchmark_report import BenchmarkResult
    from pytest_torch._suites.benchmark_suite import Bench

_PROPERTY = "pytest_torch_benchmark"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torch")
    group.addoption("--torch-benchmark", action="store_true", help="run the benchmarks")
    group.addoption("--torch-benchmark-json", metavar="PATH", help="write their results as JSON")
    group.addoption("--torch-benchmark-markdown", metavar="PATH", help="write them as Markdown")


def pytest_configure(config: pytest.Config) -> None:
    markers.register(config, "torch_benchmark: run only with --torch-benchmark")
    if config.getoption("--torch-benchmark") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Results(config))


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Last, so that an id reads ``[device-dtype-mode-batch]``."""
    module, suite = sys.modules.get("pytest_torch._suites.benchmark_suite"), metafunc.cls
    if module and suite and "_torch_cell" in metafunc.fixturenames:
        cells = [] if suite is module.BenchmarkSuite else suite._matrix()
        ids = [f"{cell.dtype}-{cell.mode}-b{cell.batch_size}" for cell in cells]
        metafunc.parametrize("_torch_cell", cells, ids=ids)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--torch-benchmark"):
        markers.deselect(
            config, items, lambda item: bool(item.get_closest_marker("torch_benchmark"))
        )


@pytest.fixture
def _torch_bench(request: pytest.FixtureRequest) -> Bench:
    from pytest_torch._suites.benchmark_suite import Bench

    item, (store, options) = request.node, store_of(request.config, "perf")
    parameters = markers.id_without_device(item)
    others = "-".join(parameters.split("-")[:-3])

    def report(result: BenchmarkResult) -> None:
        """In the test's report, which is what crosses from an xdist worker."""
        position = request.session.items.index(item)
        item.user_properties.append((_PROPERTY, json.dumps([position, result.as_dict()])))

    label = item.cls.__name__ + f"[{others}]" * bool(others)
    return Bench(label, f"{base_id(item)}[{parameters}]", store, report=report, **options)


class _Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._by_position: dict[int, dict[str, Any]] = {}
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        found = (
            json.loads(str(value)) for name, value in report.user_properties if name == _PROPERTY
        )
        self._by_position.update(found)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from pytest_torch._suites import benchmark_report as report

        rows = [row for _, row in sorted(self._by_position.items())]
        results = [report.BenchmarkResult(**row) for row in rows]
        self._lines = report.as_table(results).splitlines() if results else []
        outputs: list[tuple[str, str, Callable[[], bytes]]] = [
            ("--torch-benchmark-json", "", lambda: (json.dumps(rows, indent=2) + "\n").encode()),
            ("--torch-benchmark-markdown", "", lambda: report.as_markdown(results).encode()),
            *[("--torch-failure-artifacts", "benchmarks.png", lambda: report.as_plot(results))]
            * bool(rows),
        ]
        for option, name, content in outputs:
            if given := self._config.getoption(option):
                try:
                    self._write(given, name, content())
                except ImportError as error:
                    self._lines.append(f"{option}: {error}")
                except OSError as error:
                    self._lines.append(f"{option}: cannot write it: {error}")
                    session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("pytest-torch benchmarks")
            terminalreporter.write_line("\n".join(self._lines))

    def _write(self, given: str, name: str, content: bytes) -> None:
        from pytest_torch._storage import files

        path = self._config.invocation_params.dir / given / name
        if given == os.environ.get("GITHUB_STEP_SUMMARY"):  # Other commands write there too.
            with path.open("ab") as summary:
                summary.write(b"\n" + content)
        else:
            with files.replacing(path) as temporary:
                temporary.write_bytes(content)
        self._lines.append(f"wrote {path}")
