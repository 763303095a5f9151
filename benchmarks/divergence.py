"""The cost of `localize_divergence`, of traces, and of comparing two checkpoints.

This needs Linux, 12 GB of memory and 10 GB in the temporary folder.
"""

from __future__ import annotations

import copy
import tempfile
import time
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

import harness
from harness import extra_megabytes, judged, median_seconds, sampled_megabytes
from pytest_torch import assert_checkpoints_close, localize_divergence, record_trace

PRIVATE = "RssAnon"


def plain_comparison() -> list[list[str]]:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    port, ids = copy.deepcopy(model), torch.randint(50_000, (4, 256))

    @torch.inference_mode()
    def two_passes() -> None:
        model(ids)
        port(ids)

    def compare() -> None:
        localize_divergence(model, port, ids).raise_if_diverged()

    own, total = extra_megabytes(two_passes), extra_megabytes(compare)
    times = median_seconds({"floor": two_passes, "ours": compare}, rounds=5)
    ratio = times["ours"] / times["floor"]
    return [
        [
            "GPT-2 on 4x256, over two passes",
            judged(f"{ratio:.2f}x of {times['floor']:.1f} s", ratio <= 1.3),
        ],
        [
            "Its memory, beyond that of the passes",
            judged(f"{total - own:,.0f} MB", total - own < 1200),
        ],
        ["The same, with that of the passes", f"{total:,.0f} MB"],
    ]


def checkpoints(folder: Path) -> list[list[str]]:
    paths = [folder / f"{name}.safetensors" for name in "ab"]
    pair = harness.close_pair((4096, 4096), torch.bfloat16, "cpu")
    for weight, path in zip(pair, paths, strict=True):
        safetensors.torch.save_file({str(n): weight.clone() for n in range(150)}, path)

    def read() -> None:
        buffer = bytearray(2**22)
        for path in paths:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    def compare() -> None:
        assert_checkpoints_close(*paths)

    times, extra = (
        median_seconds({"floor": read, "ours": compare}, rounds=5),
        sampled_megabytes(compare, PRIVATE),
    )
    ratio = times["ours"] / times["floor"]
    return [
        [
            "Two 5 GB checkpoints, over reading them",
            judged(f"{ratio:.2f}x of {times['floor']:.1f} s", ratio <= 1.5),
        ],
        ["Their private memory", judged(f"{extra:,.0f} MB", extra < 300)],
    ]


def large_model(folder: Path) -> list[list[str]]:
    sizes: Any = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    model = transformers.LlamaModel(transformers.LlamaConfig(**sizes)).eval()
    ids, path, place = torch.randint(32_000, (1, 256)), folder / "trace", "layers.9.mlp.up_proj"

    def timed(action: harness.Action) -> str:
        start = time.perf_counter()
        extra = sampled_megabytes(action, PRIVATE)
        return f"{time.perf_counter() - start:.1f} s, {extra:,.0f} MB"

    def compare(expected: str | None) -> None:
        first = localize_divergence(path, model, ids).first
        assert (first and first.name) == expected

    rows = [
        [
            f"A pass of a {4 * model.num_parameters() / 1e9:.1f} GB model on 256 tokens",
            timed(torch.inference_mode()(lambda: model(ids))),
        ]
    ]
    recording = timed(lambda: record_trace(model, ids, path))
    rows.append([f"Recording its {path.stat().st_size / 1e6:,.0f} MB trace", recording])
    rows.append(["Comparing with that trace", timed(lambda: compare(None))])
    model.get_submodule(place).weight.data.mul_(1.03)
    return [*rows, ["The same, naming a fault", timed(lambda: compare(place))]]


def main() -> None:
    torch.manual_seed(0)
    rows = plain_comparison()
    for work in (checkpoints, large_model):
        with tempfile.TemporaryDirectory() as folder:
            rows += work(Path(folder))
    harness.print_table(["Work", "Measured"], rows)


if __name__ == "__main__":
    main()
