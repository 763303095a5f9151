"""The ``perf_baseline`` and ``metric_baseline`` fixtures, and their stores."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from pytest_torch._core import settings
from pytest_torch._plugin import markers

if TYPE_CHECKING:
    from pytest_torch._checks.gates.metrics import MetricResult
    from pytest_torch._checks.gates.speed import PerfResult
    from pytest_torch._storage.baselines import PerfStore

_FILES = {"perf": ".torch-perf-baselines.json", "metrics": ".torch-metric-baselines.json"}
_EVALUATION_OPTIONS = ("inputs", "max_batches", "context", "fingerprint_model")
_STANDARD_ERROR = 2


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torch")
    for kind, name in _FILES.items():
        group.addoption(f"--torch-update-{kind}", action="store_true", help=f"record {name}")
        group.addoption(
            f"--torch-{kind}-strict", action="store_true", help="fail without a baseline"
        )
        group.addoption(f"--torch-{kind}-file", metavar="PATH", help=f"in place of {name}")


def pytest_configure(config: pytest.Config) -> None:
    """Output is not being captured now, so this is the terminal itself."""
    if os.isatty(_STANDARD_ERROR) and not hasattr(config, "workerinput"):
        terminal = os.fdopen(os.dup(_STANDARD_ERROR), "w")
        markers.for_the_run(config, contextlib.closing(terminal))
        markers.for_the_run(config, settings.terminal.set_to(terminal))


def store_of(config: pytest.Config, kind: str) -> tuple[PerfStore, dict[str, Any]]:
    """With the ``update`` and ``strict`` that the options ask for."""
    from pytest_torch._storage.baselines import PerfStore

    given = config.getoption(f"--torch-{kind}-file")
    path = config.invocation_params.dir / given if given else config.rootpath / _FILES[kind]
    update, strict = map(config.getoption, (f"--torch-update-{kind}", f"--torch-{kind}-strict"))
    return PerfStore(path), {"update": update, "strict": strict}


def base_id(item: pytest.Item) -> str:
    return item.nodeid.removesuffix(item.name) + getattr(item, "originalname", item.name)


@pytest.fixture
def perf_baseline(request: pytest.FixtureRequest, torch_device: str) -> Callable[..., PerfResult]:
    """``perf_baseline(fn, *args, name=None, **options)``: `check_perf` on the test's device."""
    from pytest_torch._checks.gates.speed import check_perf, hardware_of

    store, defaults = store_of(request.config, "perf")
    next_key = _keys(request.node, store, f"|{hardware_of(torch_device)}")

    def check(
        fn: Callable[..., Any], *args: Any, name: str | None = None, **options: Any
    ) -> PerfResult:
        __tracebackhide__ = True
        options = {"device": torch_device, **defaults, **options}
        return check_perf(store, name or next_key(options["update"]), fn, *args, **options)

    return check


@pytest.fixture
def metric_baseline(request: pytest.FixtureRequest) -> Callable[..., MetricResult]:
    """``metric_baseline(model, loader, metrics, name=None, **options)``: `evaluate_detailed`, and
    then `check_metrics`."""
    from pytest_torch._checks.gates.metrics import check_metrics
    from pytest_torch._measure.evaluation import evaluate_detailed

    store, defaults = store_of(request.config, "metrics")
    next_key = _keys(request.node, store, "")

    def check(
        model: Any, loader: Any, metrics: Any, *, name: str | None = None, **options: Any
    ) -> MetricResult:
        __tracebackhide__ = True
        evaluating = {key: options.pop(key) for key in _EVALUATION_OPTIONS if key in options}
        found, options = evaluate_detailed(model, loader, metrics, **evaluating), defaults | options
        return check_metrics(store, name or next_key(options["update"]), found, **options)

    return check


def _keys(item: pytest.Item, store: PerfStore, ending: str) -> Callable[[bool], str]:
    """Each set of parameters and each call has its own. Under pytest-torch 1.1.1 they shared one,
    which serves until theirs is recorded."""
    base, parameters, calls = base_id(item), markers.id_without_device(item), itertools.count(1)

    def next_key(update: bool) -> str:
        number = next(calls)
        own = base + f"[{parameters}]" * bool(parameters) + f"#{number}" * (number > 1)
        return (
            own
            if update
            else next((k for k in (own, base) if store.get(k + ending) is not None), own)
        )

    return next_key
