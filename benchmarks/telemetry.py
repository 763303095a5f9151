"""What `run_training` adds to a step of GPT-2 on 4x128 tokens, with ``track_updates=False``."""

from __future__ import annotations

import torch
import transformers

import harness
from pytest_torch import TrainingSetup, standard_step
from pytest_torch._checks.training.telemetry import Telemetry

TARGET = 0.15


def main() -> None:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).train()
    setup = TrainingSetup(model, torch.optim.AdamW(model.parameters(), 1e-4))
    ids, step = (
        torch.randint(50_000, (4, 128)),
        standard_step(lambda model, ids: model(ids, labels=ids).loss),
    )

    def watched() -> None:
        """With what a whole run pays only once."""
        with (telemetry := Telemetry(setup, track_updates=False)).watching():
            telemetry.run(step, ids, 0)
        telemetry.stuck()

    times = harness.median_seconds({"bare": lambda: step(setup, ids), "watched": watched}, rounds=7)
    added = times["watched"] / times["bare"] - 1
    cells = [f"{times['bare']:.2f} s", harness.judged(f"{added:+.1%}", added <= TARGET)]
    harness.print_table(["A bare step", "Telemetry adds"], [cells])


if __name__ == "__main__":
    main()
