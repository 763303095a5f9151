"""The tests that ``--torch-model`` collects, as the module ``torch-model``."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pytest
import torch

from pytest_torch._checks.compilation import assert_compile_parity
from pytest_torch._checks.contract import CheckResult, check_inference_contract
from pytest_torch._checks.divergence.watching import activations
from pytest_torch._checks.invariance.layouts import assert_layout_invariant
from pytest_torch._checks.invariance.leaks import assert_causal, assert_mask_invariant
from pytest_torch._checks.invariance.padding import assert_padding_invariant
from pytest_torch._checks.parity.export import assert_export_parity
from pytest_torch._checks.roundtrip import assert_checkpoint_roundtrip
from pytest_torch._checks.training.gradients import assert_gradients_finite
from pytest_torch._core.errors import NotApplicable
from pytest_torch._core.messages import listed, raised
from pytest_torch._integrations import hf_inputs
from pytest_torch._storage.recording import record_repro
from pytest_torch._suites.zero_code import building, probes
from pytest_torch._suites.zero_code.inputs import inputs_for
from pytest_torch._suites.zero_code.specs import ModelSpec, parse_inputs
from pytest_torch._tensors.batches import seeded_batches
from pytest_torch._tensors.inputs import input_tensors
from pytest_torch._tensors.models import gradients_kept

_TOLERANCE: dict[str, Any] = {"rtol": 1e-4, "atol": 1e-4}
_PRONE_TO_ROUNDING = ("batch_invariance", "device_parity")

_built_key = pytest.StashKey[dict[tuple[ModelSpec, str], "Subject | str"]]()


@dataclass
class Subject:
    model: torch.nn.Module
    inputs: Any
    build_another: building.Builder


@pytest.fixture
def built(
    pytestconfig: pytest.Config, model_spec: ModelSpec, torch_device: str, torch_seed: int
) -> Subject | str:
    """Once for each model and device: the subject, or why there is none."""
    cache = pytestconfig.stash.setdefault(_built_key, {})
    if (key := (model_spec, torch_device)) not in cache:
        given = pytestconfig.getoption("--torch-model-inputs")
        try:
            pretrained = pytestconfig.getoption("--torch-model-pretrained")
            model, again = building.build(model_spec, pretrained)
            model.to(torch_device).eval()
            batches = seeded_batches(torch_seed, torch_device)
            inputs = inputs_for(model, model_spec.source, given and parse_inputs(given), batches)
            cache[key] = Subject(model, inputs, again)
        except (Exception, SystemExit) as error:
            cause = str(error) if type(error) is ValueError else raised(error)
            cache[key] = f"Cannot test {model_spec.text}: {cause}"
    return cache[key]


@pytest.fixture
def subject(built: Subject | str) -> Subject:
    if isinstance(built, str):
        pytest.skip("the model did not build; see test_builds")
    model, inputs = record_repro("model", built.model), record_repro("inputs", built.inputs)
    return Subject(model, inputs, built.build_another)


def test_builds(built: Subject | str) -> None:
    if isinstance(built, str):
        pytest.fail(built, pytrace=False)


def test_inference_contract(subject: Subject) -> None:
    contract: Any = functools.partial(check_inference_contract, **_TOLERANCE)
    report = contract(subject.model, subject.inputs, raise_on_failure=False)
    for result in report.failures:
        if result.name in _PRONE_TO_ROUNDING:
            check = functools.partial(contract, checks=result.name)
            if probes.passes_in_float64(check, subject.model, subject.inputs):
                result.status = "pass"
    if ignored := probes.ignored_inputs(subject.model, subject.inputs):
        message = f"The output ignores its input: it is the same for other {listed(ignored)}"
        report.results.append(CheckResult("depends_on_input", "fail", message))
    report.raise_if_failed()


def test_invariance(subject: Subject) -> None:
    model = subject.model
    checks: list[tuple[Any, Any]] = [(assert_layout_invariant, subject.inputs)]
    zoo = hf_inputs.is_transformers_model(model) and isinstance(subject.inputs, Mapping)
    text = hf_inputs.text_alone(model, subject.inputs) if zoo else subject.inputs
    # Larger ids may be special tokens.
    ids: Any = {"vocab_size": hf_inputs.ordinary_ids(model)} if zoo else {}
    if isinstance(text, Mapping) and {"input_ids", "attention_mask"} <= text.keys():
        pad: Any = {"pad_value": hf_inputs.pad_id(model)} if zoo else {}
        checks.append((functools.partial(assert_padding_invariant, **pad), text))
        checks.append((functools.partial(assert_mask_invariant, **ids), text))
    if any(t.ndim > 1 for _, t in input_tensors(text)) and probes.is_causal(model, text):
        checks.append((functools.partial(assert_causal, **ids), text))

    problems = []
    for check, inputs in checks:
        tolerant = functools.partial(check, **_TOLERANCE)
        try:
            with contextlib.suppress(NotApplicable):
                tolerant(model, inputs)
        except AssertionError as error:
            problems += [] if probes.passes_in_float64(tolerant, model, inputs) else [str(error)]
    if problems:
        raise AssertionError("\n".join(problems))


def test_checkpoint_roundtrip(subject: Subject) -> None:
    options = {"model": subject.model, **_TOLERANCE}
    assert_checkpoint_roundtrip(subject.build_another, subject.inputs, **options)


def test_gradients_finite(subject: Subject) -> None:
    def loss(output: Any) -> torch.Tensor:
        tensors = [
            t for t in activations(output, "output").values() if t.requires_grad and t.numel()
        ]
        if not tensors:
            pytest.skip("no output depends on a trainable parameter")
        return torch.stack([t.abs().float().square().mean() for t in tensors]).sum()

    # cuDNN's recurrent layers have no backward pass in eval mode.
    recurrent = any(isinstance(part, torch.nn.RNNBase) for part in subject.model.modules())
    with gradients_kept(subject.model), torch.backends.cudnn.flags(enabled=not recurrent):
        assert_gradients_finite(subject.model, subject.inputs, loss)


def test_export_parity(subject: Subject) -> None:
    assert_export_parity(subject.model, subject.inputs, **_TOLERANCE)


def test_compile_parity(subject: Subject) -> None:
    assert_compile_parity(subject.model, subject.inputs, backend="eager", **_TOLERANCE)
