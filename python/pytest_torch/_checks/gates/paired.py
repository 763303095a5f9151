"""How much worse one model is than another on the same samples, and how surely."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pytest_torch._core.arguments import at_least
from pytest_torch._kernels import bootstrap
from pytest_torch._kernels.chunks import CPU


@dataclass
class PairedDifference:
    """``drop`` is the mean worsening, and ``low`` to ``high`` its confidence interval."""

    drop: float
    low: float
    high: float
    confidence: float
    samples: int

    def format(self) -> str:
        interval = f"{100 * self.confidence:g}% CI {self.low:+.4g} .. {self.high:+.4g}"
        return f"drop {self.drop:+.4g} ({interval}, n={self.samples}, paired)"

    __str__ = format


def paired_difference(
    current: Any,
    baseline: Any,
    *,
    higher_is_better: bool = True,
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
) -> PairedDifference:
    """The percentile bootstrap of the mean worsening from ``baseline`` to ``current``.

    It runs on the device of ``current``. A seed gives the same interval on every device.
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, got {confidence!r}")
    ours, theirs = (
        torch.as_tensor(v, dtype=torch.float64, device=CPU).detach() for v in (current, baseline)
    )
    if ours.ndim != 1 or ours.shape != theirs.shape or not len(ours):
        shapes = f"{tuple(ours.shape)} and {tuple(theirs.shape)}"
        raise ValueError(
            f"expected two vectors of one length, with a value per sample; got {shapes}"
        )
    if max(len(ours), at_least("resamples", resamples, 1)) > bootstrap.MOST_DRAWS:
        raise ValueError(f"there may be at most {bootstrap.MOST_DRAWS:,} samples and resamples")
    worsening = theirs - ours if higher_is_better else ours - theirs
    if not worsening.isfinite().all():
        raise ValueError("the values hold NaN or Inf")
    device = current.device if torch.is_tensor(current) else CPU
    means = bootstrap.resampled_means(worsening, resamples, seed, device).numpy()
    low, high = map(float, np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2]))
    return PairedDifference(float(worsening.numpy().mean()), low, high, confidence, len(ours))
