"""``--torch-failure-artifacts``: a picture of each mismatch or divergence that fails a test."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_torch._core import settings
from pytest_torch._core.messages import raised

if TYPE_CHECKING:
    from pytest_torch._core.records import TensorDiff
    from pytest_torch._kernels.findings import Pair

# A test may have made comparisons that it expected to fail. Its own failure is among the latest.
_MOST_KEPT = 100

_pictures_key = pytest.StashKey[collections.deque[Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("torch").addoption(
        "--torch-failure-artifacts", metavar="DIR", help="write a heatmap of each mismatch"
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    if not item.config.getoption("--torch-failure-artifacts"):
        yield
        return
    from pytest_torch._storage.heatmaps import pooled_excess
    from pytest_torch._tensors import pipeline

    pictures = item.stash[_pictures_key] = collections.deque(maxlen=_MOST_KEPT)

    def keep(diff: TensorDiff, pair: Pair) -> None:
        assert pair.expected is not None
        with contextlib.suppress(RuntimeError):  # A picture must not change how a test ends.
            picture = pooled_excess(pair.actual, pair.expected, pair.mask, diff.rtol, diff.atol)
            pictures.append((diff, picture, tuple(pair.actual.shape)))

    pipeline.observers.append(keep)
    with settings.divergence_reports.set_to(collections.deque(maxlen=_MOST_KEPT)):
        yield
    pipeline.observers.remove(keep)
    pictures.clear()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[Any]
) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if not (report.failed and call.excinfo and _pictures_key in item.stash):
        return
    try:
        pages = (found for found in settings.divergence_reports.value if found.diverged)
        lines = [
            f"divergence: {page.save_html(path_for(item, f'{n}.html'))}"
            for n, page in enumerate(pages, 1)
        ]
        lines += _save_heatmaps(item, str(call.excinfo.value))
    except Exception as error:
        lines = [f"an artifact could not be written: {raised(error)}"]
    if lines:
        report.sections.append(("pytest-torch artifacts", "\n".join(lines)))


def path_for(item: pytest.Item, ending: str) -> Path:
    from pytest_torch._storage import files

    folder: Path = item.config.invocation_params.dir / item.config.getoption(
        "--torch-failure-artifacts"
    )
    return folder / f"{files.slug(item.nodeid)}.{files.short_hash(item.nodeid)}.{ending}"


def _save_heatmaps(item: pytest.Item, failure: str) -> list[str]:
    from pytest_torch._storage import heatmaps

    shown = {str(kept[0]) + kept[0].path: kept for kept in item.stash[_pictures_key]}.values()
    lines: list[str] = []
    for diff, picture, shape in shown:
        element = diff.worst[0] if diff.worst else diff.first_nan or diff.first_inf
        if diff.path in failure and f"at index {element.index}" in failure:
            title = diff.path or "tensor"
            path = heatmaps.draw(picture, shape, path_for(item, f"{len(lines) + 1}.png"), title)
            lines.append(f"{title}: {path or 'a heatmap needs matplotlib'}")
    return lines
