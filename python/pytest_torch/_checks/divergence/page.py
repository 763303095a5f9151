"""A divergence report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import itertools
import math
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_torch._checks.divergence.report import DivergenceReport, LayerDiff

_WIDTH, _HEIGHT, _MARGIN = 960, 220, 48
_LOWEST_DECADE = -8

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; max-width: 1010px;
  margin: 24px auto; padding: 0 16px }
h1 { font-size: 22px } h2 { font-size: 16px; margin: 24px 0 4px }
p { margin: 0 0 8px; color: #57606a }
pre { background: #f4f5f7; padding: 12px; font-size: 13px; white-space: pre-wrap }
svg text { font-size: 12px; fill: #57606a } line { stroke: #e3e6ea }
.band { fill: #cfe3f7 } circle { fill: #3b6ea8 } circle.bad { fill: #c4281c }
details { margin-left: 18px } summary, .call { font: 13px/1.7 ui-monospace, monospace }
.call { margin-left: 32px } .bad { color: #c4281c; font-weight: 600 }
"""


def render(report: DivergenceReport) -> str:
    first = report.first
    title = escape(f"Divergence at {first.label}" if first else "No divergence")
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        f"<style>{_STYLE}</style><h1>{title}</h1><pre>{escape(report.format())}</pre>",
        "<h2>Error by layer</h2><p>Relative L2 error, in the order of execution. The band is what "
        "rounding explains, or else rtol.</p>",
        _chart(report),
    ]
    if first and report._heatmap:
        parts += [
            f"<h2>{escape(f'{first.label}, {first.path}')}</h2><p>The largest error in each cell, "
            "over its allowance: red is beyond. Columns are the last dim.</p>",
            _heatmap(report._heatmap),
        ]
    return "\n".join([*parts, "<h2>Modules</h2>", _tree(report.layers, 0), "</html>"])


def _chart(report: DivergenceReport) -> str:
    def height(error: float) -> float:
        decade = min(max(math.log10(error or 1e-99), _LOWEST_DECADE), 0.5)
        return _HEIGHT * (0.5 - decade) / (0.5 - _LOWEST_DECADE) + 6

    step, bands, marks = (_WIDTH - _MARGIN) / max(len(report.layers), 1), [], []
    for number, layer in enumerate(report.layers):
        left, top = _MARGIN + number * step, height(layer.rounding_limit or report.rtol)
        bands.append(
            f'<rect class="band" x="{left:.1f}" y="{top:.1f}" '
            f'width="{step + 0.5:.1f}" height="{height(0) - top:.1f}"/>'
        )
        error = math.inf if layer.diverged and layer.note else layer.relative_error
        marks.append(
            f'<circle class="{_state([layer])}" cx="{left + step / 2:.1f}" '
            f'cy="{height(error):.1f}" '
            f'r="{5 if layer.diverged else 2.5}"><title>{escape(_summary(layer))}</title></circle>'
        )
    grid = [
        f'<line x1="{_MARGIN}" x2="{_WIDTH}" y1="{y:.1f}" y2="{y:.1f}"/>'
        f'<text y="{y + 4:.1f}">1e{n}</text>'
        for n in range(_LOWEST_DECADE, 1, 2)
        for y in [height(10.0**n)]
    ]
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT + 14}">{"".join(bands + grid + marks)}</svg>'


def _heatmap(excess: list[list[float]]) -> str:
    def colour(ratio: float) -> str:
        level = min(max(math.log10(ratio or 1e-9), -1), 1)
        return f"hsl({4 if level > 0 else 212} 65% {97 - 52 * abs(level):.0f}%)"

    cells = (
        f'<rect x="{x}" y="{y}" width="1" height="1" fill="{colour(ratio)}"/>'
        for y, row in enumerate(excess)
        for x, ratio in enumerate(row)
    )
    return (
        f'<svg id="heatmap" viewBox="0 0 {len(excess[0])} {len(excess)}" width="100%" height="160" '
        f'preserveAspectRatio="none" shape-rendering="crispEdges">{"".join(cells)}</svg>'
    )


def _tree(layers: list[LayerDiff], depth: int) -> str:
    """Only the branches that hold a divergence are open."""

    def branch(layer: LayerDiff) -> str:
        return ".".join(layer.name.split(".")[:-1][depth : depth + 1])

    order = {name: at for at, name in enumerate(dict.fromkeys(map(branch, layers)))}
    parts = []
    for name, group in itertools.groupby(
        sorted(layers, key=lambda row: order[branch(row)]), branch
    ):
        inside = list(group)
        if not name:
            parts += [
                f'<div class="call {_state([row])}">{escape(_summary(row))}</div>' for row in inside
            ]
            continue
        state = _state(inside)
        summary = f'<summary class="{state}">{escape(name)}</summary>'
        parts.append(
            f"<details{' open' * bool(state)}>{summary}{_tree(inside, depth + 1)}</details>"
        )
    return "".join(parts)


def _state(layers: list[LayerDiff]) -> str:
    return "bad" if any(layer.diverged for layer in layers) else ""


def _summary(layer: LayerDiff) -> str:
    return f"{layer.label} ({layer.module_type}): {layer.note or f'{layer.relative_error:.2e}'}"
