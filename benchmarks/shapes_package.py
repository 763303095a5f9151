"""How much of TransformerLens the shape checker traces, and the errors that it reports.

The package and its dependencies go into a temporary environment on top of this one.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import harness

PACKAGE = "transformer-lens==3.9.0"

# For the arguments that it annotates as Any or as a dict of bare tensors, and a tokenizer.
FACTORIES = """
import functools, torch
from transformers import AutoTokenizer
from transformer_lens import BertNextSentencePrediction, HookedEncoder, HookedTransformer
from transformer_lens import HookedTransformerConfig

def config(d_model, **fields):
    sizes = dict(d_head=12, n_heads=9, n_layers=2, n_ctx=4096, d_vocab=64)
    return HookedTransformerConfig(d_model=d_model, act_fn="gelu", **sizes, **fields)

@functools.cache
def tokenizer():
    return AutoTokenizer.from_pretrained("distilbert/distilgpt2")

def model(d_model: int):
    return HookedTransformer(config(d_model))

def cache(batch: int, pos: int, d_model: int):
    return model(d_model).run_with_cache(torch.zeros(batch, pos, dtype=torch.long))[1]

def next_sentence(d_model: int):
    return BertNextSentencePrediction(HookedEncoder(config(d_model, attention_dir="bidirectional")))
"""
TABLE = """
[tool.torchtyc.factories]
model = "factories:model"
tokenizer = "factories:tokenizer"
ActivationCache = "factories:cache"
BertNextSentencePrediction = "factories:next_sentence"
"""


def row(title: str, path: Path, python: Path) -> list[str]:
    command = [
        sys.executable,
        "-m",
        "pytest_torch.shapes",
        "check",
        "--format=json",
        "--timeout=120",
    ]
    printed = subprocess.run([*command, f"--python={python}", path], capture_output=True).stdout
    report = json.loads(printed)
    errors = [found for found in report["diagnostics"] if found["severity"] == "error"]
    for found in errors:
        print(f"{title}: {found['path']}:{found['line'] + 1}: {found['message']}")
    traced, every = (
        report["checked_functions"],
        report["checked_functions"] + report["skipped_functions"],
    )
    share = harness.judged(f"{traced} of {every} ({traced / every:.0%})", traced >= 0.8 * every)
    return [title, share, str(len(errors))]


def main() -> None:
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained("distilbert/distilgpt2")  # The guard allows only the cache.
    with tempfile.TemporaryDirectory() as name:
        venv, project = Path(name, "venv"), Path(name, "project")
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        site = Path(sysconfig.get_path("purelib", vars={"base": str(venv)}))
        (site / "beneath.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([venv / "bin" / "pip", "install", "--quiet", PACKAGE], check=True)
        package = shutil.move(site / "transformer_lens", project / "transformer_lens")
        (project / "pyproject.toml").touch()
        rows = [row("The package", Path(package), venv)]
        rows.append(row("Its `components`", Path(package, "components"), venv))
        (project / "factories.py").write_text(FACTORIES)
        (project / "pyproject.toml").write_text(TABLE)
        rows.append(row("The package, with four factories", Path(package), venv))
    harness.print_table([PACKAGE, "Traced", "Errors"], rows)


if __name__ == "__main__":
    main()
