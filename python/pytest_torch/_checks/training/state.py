"""All that a resumed run needs, and its file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pytest_torch._checks.training.setup import TrainingSetup
from pytest_torch._core.messages import listed
from pytest_torch._storage import files
from pytest_torch._tensors.rng import rng_state, set_rng_state

FORMAT = 2  # A file without a format is of pytest-torch 1.1.1.

_PARTS = ("model", "optimizers", "schedulers", "scaler", "state", "rng")
_WHAT, _REMEDY = (
    "a training state",
    "it must hold only tensors, numbers, strings and plain containers",
)


def training_state(setup: TrainingSetup) -> dict[str, Any]:
    """The state of the model, optimizers, schedulers, scaler, ``setup.state`` and generators.

    As in any ``state_dict``, its tensors are the live ones.
    """
    rng = rng_state()
    name, keys, *rest = rng["numpy"]
    return {
        "model": setup.model.state_dict(),
        "optimizers": _states(setup.optimizers),
        "schedulers": _states(setup.schedulers),
        "scaler": setup.scaler and setup.scaler.state_dict(),
        "state": _states(setup.state),
        "rng": rng | {"numpy": (name, keys.tolist(), *rest)},
    }


def save_training_state(setup: TrainingSetup, path: str | os.PathLike[str]) -> None:
    """Write `training_state`. State that could not be loaded safely is refused."""
    state = training_state(setup)
    if lost := [name for name in setup.state if name not in state["state"]]:
        warnings.warn(f"setup.state has no state_dict to save for {listed(lost)}", stacklevel=2)
    with files.replacing(Path(path)) as temporary:
        with temporary.open("wb") as file:
            torch.save({"format": FORMAT, "step_index": setup.step_index, **state}, file)
        try:
            _read(temporary, mmap=True)
        except ValueError as error:
            raise ValueError(str(error).replace(f"read {temporary}", f"save {path}")) from None


def load_training_state(setup: TrainingSetup, path: str | os.PathLike[str]) -> None:
    """Restore a file of `save_training_state`. It runs no code from the file."""
    stored = _read(Path(path))
    for part in ("optimizers", "schedulers", "state"):
        if (ours := _states(getattr(setup, part)).keys()) != (theirs := stored[part].keys()):
            raise ValueError(
                f"{path} has the {part} {list(theirs)}, but the setup has {list(ours)}"
            )
    setup.model.load_state_dict(stored["model"])
    for part in ("optimizers", "schedulers", "state"):
        owners = getattr(setup, part)
        for name, state in stored[part].items():
            if hasattr(owners[name], "load_state_dict"):
                owners[name].load_state_dict(state)
            elif isinstance(owners[name], torch.Generator):
                owners[name].set_state(state)
            else:
                owners[name] = state
    if setup.scaler and stored["scaler"]:
        setup.scaler.load_state_dict(stored["scaler"])
    setup.step_index = stored.get("step_index", setup.step_index)
    set_rng_state(stored["rng"])


def is_data_source(owner: Any) -> bool:
    plain = isinstance(
        owner, str | list | tuple | Mapping | torch.Tensor | np.ndarray | torch.nn.Module
    )
    return not plain and (isinstance(owner, Iterable) or hasattr(owner, "__next__"))


def _states(owners: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for name, owner in owners.items():
        if hasattr(owner, "state_dict"):
            found[name] = owner.state_dict()
        elif isinstance(owner, torch.Generator):
            found[name] = owner.get_state()
        elif not is_data_source(owner):
            found[name] = owner
    return found


def _read(path: Path, **options: Any) -> dict[str, Any]:
    stored = files.load(path, _WHAT, _REMEDY, with_numpy=True, **options)
    if isinstance(stored, dict) and stored.get("format", 1) not in (1, FORMAT):
        raise ValueError(
            f"{path} has training state format {stored['format']!r}; upgrade pytest-torch-native"
        )
    if not isinstance(stored, dict) or not stored.keys() >= set(_PARTS):
        raise ValueError(f"{path} is not {_WHAT}, which has the keys {', '.join(_PARTS)}")
    return stored
