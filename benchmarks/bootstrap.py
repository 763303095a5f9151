"""`paired_difference` against ``scipy.stats.bootstrap``, with 2,000 resamples."""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np
import torch

import harness
from harness import extra_megabytes, judged, median_seconds
from pytest_torch import paired_difference

PAIRS, RESAMPLES = 100_000, 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cpu")
    device = parser.parse_args().device
    current, baseline = torch.rand(2, 10 * PAIRS, dtype=torch.float64)
    ours = partial(paired_difference, current[:PAIRS].to(device), baseline[:PAIRS])
    larger = partial(paired_difference, current.to(device), baseline)
    worsening = (baseline - current)[:PAIRS].numpy()

    def theirs() -> object:
        """At its best: on the differences, in batches that stay in the cache."""
        from scipy import stats

        return stats.bootstrap(
            [worsening], np.mean, n_resamples=RESAMPLES, method="percentile", batch=4
        )

    rival = {"scipy": theirs} if device == "cpu" else {}
    times = median_seconds({"ours": ours, "larger": larger, **rival}, rounds=5)
    rows = [["100,000 pairs", f"{1e3 * times['ours']:.1f} ms"]]
    if rival:
        speedup, extra = times["scipy"] / times["ours"], extra_megabytes(ours)
        rows.append(["Faster than SciPy", judged(f"{speedup:.1f}x", speedup >= 10)])
        rows.append(["Extra memory", judged(f"{extra:.1f} MB", extra < 16)])
    growth = times["larger"] / times["ours"]
    rows.append(["Ten times the pairs takes", judged(f"{growth:.1f}x", growth < 12)])
    harness.print_table([f"Bootstrap on {device}", "Measured"], rows)


if __name__ == "__main__":
    main()
