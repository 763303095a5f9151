"""The fixtures for training, and the ``torch_memory_leak`` marker."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_torch._core.arguments import at_least
from pytest_torch._plugin import markers

if TYPE_CHECKING:
    from pytest_torch._checks.training.runner import TrainingRunner


def pytest_configure(config: pytest.Config) -> None:
    markers.register(
        config, "torch_memory_leak(iterations=5): fail if each repeat keeps more tensors"
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Iterator[None]:
    body = pyfuncitem.obj
    if marker := pyfuncitem.get_closest_marker("torch_memory_leak"):
        from pytest_torch._measure.leaks import find_leak

        def repeated(**fixtures: Any) -> None:
            count = markers.applied(marker, functools.partial(_iterations, body))
            if leak := find_leak(functools.partial(body, **fixtures), count):
                pytest.fail(leak, pytrace=False)

        pyfuncitem.obj = repeated
    yield
    pyfuncitem.obj = body


def _iterations(body: Any, iterations: int = 5) -> int:
    if inspect.iscoroutinefunction(body):
        raise ValueError("it cannot repeat an async test")
    return at_least("iterations", iterations, 1)


@pytest.fixture
def training_runner(torch_device: str, torch_seed: int) -> TrainingRunner:
    """A ``TrainingRunner`` with the test's device and seed."""
    from pytest_torch._checks.training.runner import TrainingRunner

    return TrainingRunner(torch_device, torch_seed)


@pytest.fixture
def lightning_trainer(torch_device: str, torch_seed: int, tmp_path: Path) -> Callable[..., Any]:
    """``lightning_trainer(**overrides)``: a quiet Trainer of five steps on the test's device."""
    from pytest_torch._core import extras

    kind, _, index = _trainer_device(torch_device).partition(":")
    defaults = {
        "accelerator": kind,
        "devices": [int(index)] if index and kind != "cpu" else 1,
        "max_steps": 5,
        "log_every_n_steps": 1,
        "default_root_dir": tmp_path,
        "num_sanity_val_steps": 0,
        **dict.fromkeys(
            ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
        ),
    }
    trainer = extras.require("lightning", "lightning_trainer").Trainer
    return lambda **overrides: trainer(**defaults | overrides)


@pytest.fixture
def hf_trainer(torch_device: str, torch_seed: int, tmp_path: Path) -> Callable[..., Any]:
    """``hf_trainer(model, train_dataset, **args)``: a quiet transformers Trainer of five steps.

    ``args`` override its TrainingArguments. A dict of tensors serves as a dataset.
    """
    from pytest_torch._core import extras
    from pytest_torch._tensors.batches import as_dataset

    transformers = extras.require("transformers", "hf_trainer")
    extras.require("accelerate", "hf_trainer")
    on_cpu = _trainer_device(torch_device).startswith("cpu")
    defaults = {
        "output_dir": str(tmp_path),
        "max_steps": 5,
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 4,
        "logging_steps": 1,
        "seed": torch_seed % 2**32,
        "use_cpu": on_cpu,
        "dataloader_pin_memory": False,  # The test's tensors may be on the device already.
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }

    def build(
        model: Any,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        trainer_class: Any = None,
        trainer_kwargs: Mapping[str, Any] | None = None,
        **args: Any,
    ) -> Any:
        return (trainer_class or transformers.Trainer)(
            model=model,
            args=transformers.TrainingArguments(**defaults | args),
            train_dataset=as_dataset(train_dataset),
            eval_dataset=as_dataset(eval_dataset),
            **(trainer_kwargs or {}),
        )

    return build


def _trainer_device(device: str) -> str:
    if device.startswith("xpu"):
        pytest.skip("the trainers do not run on XPU")
    return device
