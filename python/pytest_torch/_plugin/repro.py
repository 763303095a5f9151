"""Bundles each failing test, and replays a bundle."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_torch._core.messages import raised
from pytest_torch._core.tolerances import layers_in_force, non_negative
from pytest_torch._plugin import markers, seeds, zero_code

_FAILURE_CHARACTERS = 4000

_replayed_key = pytest.StashKey[dict[str, Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torch")
    group.addoption("--torch-repro-dir", metavar="DIR", help="write a bundle for each failing test")
    group.addoption(
        "--torch-repro-max-weights-mb",
        type=float,
        default=0.0,
        metavar="MB",
        help="the largest weights that a bundle keeps (default: 0)",
    )
    group.addoption("--torch-repro", metavar="BUNDLE", help="run only the test of this bundle")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """First, since a bundle supplies the options that were not given."""
    with markers.bad_value_of("--torch-repro-max-weights-mb"):
        non_negative("it", config.getoption("--torch-repro-max-weights-mb"))
    if (path := config.getoption("--torch-repro")) is None:
        return
    from pytest_torch._storage.bundles import load_repro

    with markers.bad_value_of("--torch-repro"):
        bundle = config.stash[_replayed_key] = load_repro(path)
    if bundle["seed"] is not None:
        config.stash[seeds.forced_seed_key] = bundle["seed"]
    option, dtype = config.option, bundle["params"].get("torch_dtype")
    option.torch_device = option.torch_device or [bundle["device"]] * bool(bundle["device"])
    option.torch_dtype = option.torch_dtype or [dtype] * bool(dtype)
    file = bundle["nodeid"].partition("::")[0]
    if file == zero_code.NODE_ID:
        if not option.torch_model:  # It would import code that the bundle chooses.
            raise pytest.UsageError(
                f"--torch-repro: also give the --torch-model of {bundle['nodeid']}"
            )
    elif not option.file_or_dir and (config.rootpath / file).is_file():
        config.args = [str(config.rootpath / file)]


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not (bundle := config.stash.get(_replayed_key, None)):
        return
    nodeid, device = bundle["nodeid"], bundle["device"] or ""

    def is_replayed(item: pytest.Item) -> bool:
        base, _, parameters = item.nodeid.partition("[")
        own = markers.device_of(item)
        parts = [device if part == own else part for part in parameters[:-1].split("-")]
        return nodeid in (item.nodeid, f"{base}[{'-'.join(parts)}]")

    if not any(map(is_replayed, items)):
        raise pytest.UsageError(
            f"--torch-repro: its test {nodeid} was not collected; run from the same root folder"
        )
    markers.deselect(config, items, lambda item: not is_replayed(item))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    """Around the fixtures too, which may draw and record."""
    config = item.config
    with contextlib.ExitStack() as stack:
        if config.getoption("--torch-repro-dir") or _replayed_key in config.stash:
            from pytest_torch._storage import recording

            limit = config.getoption("--torch-repro-max-weights-mb")
            recorder = recording.Recorder(limit, config.stash.get(_replayed_key, None))
            stack.enter_context(recording.current.set_to(recorder))
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if not (report.failed and report.when == "call" and item.config.getoption("--torch-repro-dir")):
        return
    try:
        path = _write_bundle(item, report.longreprtext)
        command = ["pytest", f"--torch-repro={path}", *zero_code.options_of(item)]
        text = f"bundle: {path}\nreplay: {shlex.join(command)}"
    except Exception as error:
        text = f"the reproduction bundle could not be written: {raised(error)}"
    report.sections.append(("pytest-torch reproduction", text))


def _write_bundle(item: pytest.Item, failure: str) -> Path:
    from pytest_torch import __version__
    from pytest_torch._storage import bundles, recording

    config, device, layers = item.config, markers.device_of(item), layers_in_force()
    assert recording.current.value is not None
    bundle = {
        "nodeid": item.nodeid,
        "params": {name: str(value) for name, value in markers.params_of(item).items()},
        "seed": item.stash.get(seeds.seed_key, None),
        "device": device,
        **recording.current.value.contents,
        "tolerances": {
            "config": next((layer.entries for layer in layers if layer.from_config), {}),
            "overrides": [one.entries for one in layers if one.entries and not one.from_config],
        },
        "environment": bundles.environment(device, __version__),
        "failure": failure[-_FAILURE_CHARACTERS:],
        "argv": [str(argument) for argument in config.invocation_params.args],
    }
    folder = config.invocation_params.dir / config.getoption("--torch-repro-dir")
    return bundles.write(bundle, folder)
