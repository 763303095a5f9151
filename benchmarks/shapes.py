"""The shape checker's times, over that of `import torch`, and the memory of `torchtyc run`."""

from __future__ import annotations

import asyncio
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

import harness
from harness import judged

TWINS = Path(__file__).parents[1] / "tests" / "shapes" / "twins"
TORCHTYC = (sys.executable, "-m", "pytest_torch.shapes")

LLAMA = """
import os, pathlib, torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("llama").cuda()
assert 6.7e9 < model.num_parameters() < 6.8e9
logits = model(torch.zeros(8, 2048, dtype=torch.long, device="cuda")).logits
assert logits.shape == (8, 2048, 32000)
statuses = (pathlib.Path(f"/proc/{pid}/status").read_text() for pid in ("self", os.getppid()))
peaks = (int(status.split("VmHWM:")[1].split()[0]) for status in statuses)
pathlib.Path("peak").write_text(str(max(peaks)))
"""


async def edit_seconds(path: Path) -> float:
    """From an edit and a save to the findings of the trace, which has to retry its sizes."""
    client, text = LanguageClient("benchmark", "1"), path.read_text()
    published: asyncio.Queue[object] = asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda p: published.put_nowait(p))
    await client.start_io(*TORCHTYC, "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    item = types.TextDocumentItem(path.as_uri(), "python", 0, text)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    for _ in ("lint", "trace"):
        await published.get()
    times = []
    for version in range(1, 12):
        start, document = (
            time.perf_counter(),
            types.VersionedTextDocumentIdentifier(version, item.uri),
        )
        change = types.TextDocumentContentChangeWholeDocument(f"{text}EDIT = {version}\n")
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        client.text_document_did_save(
            types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(item.uri))
        )
        for _ in ("lint", "lint", "trace"):
            await published.get()
        times.append(time.perf_counter() - start)
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return statistics.median(times)


def main() -> None:
    from transformers import LlamaConfig

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as name:
        folder = shutil.copytree(TWINS, Path(name, "twins"))
        run = functools.partial(subprocess.run, cwd=folder, capture_output=True, text=True)

        def check(*flags: str) -> None:
            assert "Found 9 error(s)" in run([*TORCHTYC, "check", *flags]).stdout

        actions = {
            "torch": lambda: run([sys.executable, "-c", "import torch"], check=True),
            "cold": lambda: check("--no-cache"),
            "cached": check,
        }
        seconds = harness.median_seconds(actions, rounds=5)
        seconds["edit"] = asyncio.run(edit_seconds(folder / "mha_ok.py"))
        LlamaConfig().save_pretrained(folder / "llama")
        (folder / "forward.py").write_text(LLAMA)
        run([*TORCHTYC, "run", "--allow-effects", "forward.py"], check=True)
        peak = int((folder / "peak").read_text()) / 1e3

    rows = [["`import torch`", "", f"{seconds['torch']:.2f} s"]]
    for key, title, target in (
        ("cold", "18 files, cold", 2.5),
        ("cached", "The same, unchanged", 0.5),
        ("edit", "An edit in a warm language server", 0.25),
    ):
        ratio = seconds[key] / seconds["torch"]
        rows.append([title, f"{target}x", judged(f"{ratio:.2f}x", ratio <= target)])
    rows.append(["Peak memory for a 7B Llama", "1,000 MB", judged(f"{peak:.0f} MB", peak < 1000)])
    harness.print_table(["Shape checking", "Target", "Measured"], rows)


if __name__ == "__main__":
    main()
