"""The HTML report."""

import os
import shutil
import subprocess

import pytest
import torch
from torch import nn

from pytest_torch import localize_divergence
from support.faults import changed, network

NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page(tmp_path):
    model = nn.Sequential()
    model.add_module(NAME, network())
    port = changed(model).bfloat16()
    port[0][2].up.weight.data[:4] *= 2
    return localize_divergence(model, port, torch.ones(6, 4)).save_html(
        tmp_path / "new" / "it.html"
    )


def test_page_is_self_contained_and_names_stay_text(page):
    text = page.read_text()
    assert not any(part in text for part in ("<img", "<script", "<link", "http"))
    assert text.count('<circle class="bad"') == 1 and text.count("<circle") == 10


def test_in_chromium(page, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<h1>Divergence at &lt;img src=x onerror=alert(1)&gt;.2.up</h1>" in dom
    assert dom.count('<details open="">') == 2 and dom.count("<details>") == 1
    heatmap = dom.partition('id="heatmap"')[2].partition("</svg>")[0]
    assert heatmap.count("<rect") == 6 * 16 and 0 < heatmap.count("hsl(4 ") <= 6 * 4
