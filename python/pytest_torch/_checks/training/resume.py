"""Whether a run that is saved and resumed goes on as if it had never stopped."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_torch._checks.training import state
from pytest_torch._checks.training.loop import train, training_mode
from pytest_torch._checks.training.probe import Probe
from pytest_torch._checks.training.records import TrainingRun
from pytest_torch._checks.training.setup import (
    BatchLoss,
    Device,
    MakeSetup,
    Step,
    TrainingSetup,
    build_setup,
    chosen_step,
    fixed_batches,
)
from pytest_torch._checks.training.telemetry import Telemetry
from pytest_torch._core.arguments import at_least
from pytest_torch._core.messages import itemize, listed
from pytest_torch._core.options import Options
from pytest_torch._tensors import pipeline
from pytest_torch._tensors.inputs import copy_inputs, plain_copy, to_device
from pytest_torch._tensors.trees import pair_up

Transfer = Callable[[TrainingSetup, Path], object]

_NOT_TESTED = "The data position was not tested, since the batches did not come from the setup."


@dataclass
class ResumeReport:
    """``resumed`` holds the steps from ``resume_at`` on. The data position is tested where the
    setup owns its loader."""

    resume_at: int
    continuous: TrainingRun
    resumed: TrainingRun
    state_differences: list[str]
    diverged_at: int | None
    data_position_tested: bool = False

    def format(self) -> str:
        header = f"Resuming at step {self.resume_at} matches the continuous run."
        return header if self.data_position_tested else f"{header} {_NOT_TESTED}"

    __str__ = format


def assert_resume_equivalent(
    make_setup: MakeSetup,
    data: Any,
    step: Step | None = None,
    *,
    loss_fn: BatchLoss | None = None,
    steps: int = 8,
    resume_at: int | None = None,
    save: Transfer | None = None,
    load: Transfer | None = None,
    device: Device = "cpu",
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> ResumeReport:
    """Assert that ``save(setup, path)`` halfway, and ``load(setup, path)`` into a setup of another
    seed, give the same state, later losses and final weights.

    To test the position in the data too, keep the loader in ``setup.state`` and pass ``data=None``.
    """
    __tracebackhide__ = True
    step, options = (
        chosen_step(step, loss_fn),
        Options(rtol, atol, check_device=False, check="training_resume"),
    )
    stop = at_least("steps", steps, 2) // 2 if resume_at is None else resume_at
    if at_least("resume_at", stop, 1) >= steps:
        raise ValueError(f"resume_at must be from 1 to {steps - 1}, got {resume_at}")
    batches, continuous, resumed = fixed_batches(data, steps, seed), TrainingRun(), TrainingRun()

    def run(into: TrainingRun, probe: Probe, start: int, end: int) -> None:
        probe.setup.step_index = start
        own = (copy_inputs(to_device(batch, device)) for batch in batches[start:end])
        with probe.watching():
            list(train(into, Telemetry(probe.setup, track_updates=False), step, own))

    with training_mode(), tempfile.TemporaryDirectory() as folder:
        first, path = Probe(build_setup(make_setup, device, seed)), Path(folder, "checkpoint.pt")
        run(continuous, first, 0, stop)
        (save or state.save_training_state)(first.setup, path)
        saved = plain_copy(state.training_state(first.setup))
        run(continuous, first, stop, steps)

        second = Probe(build_setup(make_setup, device, seed + 1))
        if second.setup.model is first.setup.model:
            raise ValueError("make_setup must build a new model on each call")
        (load or state.load_training_state)(second.setup, path)
        loaded = state.training_state(second.setup)
        lost, lost_rng = (
            list(_unrestored(loaded, saved, options)),
            _paths(loaded["rng"], saved["rng"], options),
        )
        run(resumed, second, stop, steps)

    problems, diverged_at = _divergence(continuous.assert_finite(), resumed, options)
    owns_data = data is None or any(map(state.is_data_source, first.setup.state.values()))
    moved = _other_batches(first, second, steps if diverged_at is None else diverged_at)
    lost += ["the RNG state"] * bool(lost_rng and problems)
    if problems or lost or (moved and owns_data):
        lines = problems + moved + [f"not restored: {part}" for part in lost]
        hint = "\nhint: save_training_state and load_training_state keep all of this" * bool(
            lost and (save or load)
        )
        message = itemize(f"Resuming at step {stop} differs from the continuous run", lines)
        raise AssertionError(message + hint + f"\n{_NOT_TESTED}" * (not owns_data))
    return ResumeReport(stop, continuous, resumed, [], None, owns_data)


def _paths(actual: Any, expected: Any, options: Options) -> list[str]:
    return [
        diff.path for diff in pipeline.compare(pair_up(actual, expected, ""), options, detailed=0)
    ]


def _unrestored(loaded: dict[str, Any], saved: dict[str, Any], options: Options) -> Iterator[str]:
    # Adam's second moments are far below any `atol`, and are restored exactly or not at all.
    strict = Options(options.rtol, options.atol or 0, check_device=False, check=options.check)
    parts: dict[str, Any] = {
        "model weights": (loaded["model"], saved["model"]),
        "scaler": (loaded["scaler"], saved["scaler"]),
    }
    for name, theirs in saved["optimizers"].items():
        ours = loaded["optimizers"][name]
        parts[f"optimizer state of {name!r}"] = ours["state"], theirs["state"]
        for number, groups in enumerate(
            zip(ours["param_groups"], theirs["param_groups"], strict=True)
        ):
            rates = [float(group.get("lr") or 0) for group in groups]
            if _paths(rates[0], rates[1], strict):
                yield f"lr of {name!r} group {number}: {rates[0]:.6g} instead of {rates[1]:.6g}"
            parts[f"settings of {name!r} group {number}"] = tuple({**g, "lr": None} for g in groups)
    for kind, key in (("scheduler", "schedulers"), ("extra state", "state")):
        parts |= {f"{kind} {k!r}": (loaded[key].get(k), v) for k, v in saved[key].items()}
    for name, (ours, theirs) in parts.items():
        if paths := _paths(ours, theirs, strict):
            yield f"{name} ({listed(paths, 3)})" if any(paths) else name


def _divergence(
    continuous: TrainingRun, resumed: TrainingRun, options: Options
) -> tuple[list[str], int | None]:
    assert continuous.setup and resumed.setup
    problems, diverged_at = [], None
    for record in resumed.records:
        if _paths(record.losses, (theirs := continuous.records[record.step]).losses, options):
            diverged_at = record.step
            problems.append(
                f"first divergence at step {record.step}: the loss is {record.loss:.8g} resumed, "
                f"and {theirs.loss:.8g} continuous"
            )
            break
    weights = [run.model.state_dict() for run in (resumed.setup, continuous.setup)]
    if paths := _paths(weights[0], weights[1], options):
        problems.append(
            f"{len(paths)} of {len(weights[1])} final weights differ: {listed(paths, 3)}"
        )
    return problems, diverged_at


def _other_batches(first: Probe, second: Probe, last: int) -> list[str]:
    """Only up to the divergence, after which inputs may differ as its effect."""
    for step, given in second.inputs.items():
        if step <= last and given != first.inputs.get(step):
            earlier = next((at for at, seen in first.inputs.items() if seen == given), None)
            if earlier is None:
                return [f"step {step} gets a batch that the continuous run never saw (reshuffled?)"]
            how = "replays" if earlier < step else "skips to"
            return [f"step {step} {how} the batch of step {earlier}"]
    return []
