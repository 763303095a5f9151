"""A class of tests for one model."""

from __future__ import annotations

import copy
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import pytest
import torch

from pytest_torch._checks.compilation import assert_compile_parity
from pytest_torch._checks.contract import check_inference_contract
from pytest_torch._checks.golden import Golden
from pytest_torch._checks.invariance.layouts import assert_layout_invariant
from pytest_torch._checks.parity.autocast import assert_autocast_parity
from pytest_torch._checks.parity.export import assert_aoti_parity, assert_export_parity
from pytest_torch._checks.parity.onnx import assert_onnx_parity
from pytest_torch._checks.parity.torchscript import assert_torchscript_parity
from pytest_torch._checks.roundtrip import assert_checkpoint_roundtrip
from pytest_torch._checks.specs import assert_output_spec
from pytest_torch._checks.training import gradients, learning
from pytest_torch._core.arguments import chosen, several
from pytest_torch._spaces.cases import Case, Parameters
from pytest_torch._storage.recording import record_repro
from pytest_torch._suites import configs
from pytest_torch._tensors.batches import MakeTensor
from pytest_torch._tensors.inputs import batch_size, map_tensors, run_forward, to_device

# The tests of each check, without their prefix.
CHECKS = {
    "contract": ("inference_contract",),
    "compile": ("compile_parity",),
    "export": ("export_parity",),
    "torchscript": ("torchscript_parity",),
    "onnx": ("onnx_parity",),
    "aoti": ("aoti_parity",),
    "autocast": ("autocast_parity",),
    "golden": ("golden",),
    "output_spec": ("output_spec",),
    "checkpoint": ("checkpoint_roundtrip",),
    "layouts": ("layout_invariance",),
    "frozen": ("frozen",),
    "training": (
        "gradients_finite",
        "all_params_receive_grad",
        "loss_decreases",
        "overfits_one_batch",
    ),
}

_DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "compile_parity": {"backend": "eager"},
    "golden": {"atol": 1e-4},
}


class ModelSuite:
    """Subclass it as ``TestSomething`` with `make_model` and `make_inputs`, and get a seeded test
    of each of ``checks`` for each config and device.

    Attributes:
        checks: Names from ``ModelSuite.CHECKS``.
        check_options: Keywords for a test's check, by the test's name without ``test_``.
        dynamic_batch: Whether exports free the batch size, and also run half the batch.
        output_spec: For the ``output_spec`` check, with ``B`` bound to the batch size.
        frozen: Patterns of the parameters that training must leave alone.
        configs: Config objects, or paths of JSON or YAML files.
        config_overrides: Values by dotted key, set on a copy of each config.
        config: The config of the running test.
        parameters: Those of the running case, under ``torch_parameterize``.
    """

    CHECKS: ClassVar[Mapping[str, tuple[str, ...]]] = CHECKS

    checks: ClassVar[Sequence[str]] = ("contract", "compile", "export")
    check_options: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    dynamic_batch: ClassVar[bool] = False
    output_spec: ClassVar[Any] = None
    frozen: ClassVar[Sequence[str]] = ()
    configs: ClassVar[Sequence[Any]] = ()
    config_overrides: ClassVar[Mapping[str, Any]] = {}
    config: Any = None
    parameters: Parameters = Parameters({})

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "configs" in vars(cls):
            lone = isinstance(cls.configs, Mapping | os.PathLike)
            cls.configs = (cls.configs,) if lone else tuple(several(cls.configs))
        try:
            cls._validate()
        except ValueError as error:
            raise TypeError(f"{cls.__name__}: {error}") from None

    def make_model(self) -> torch.nn.Module:
        """A new model. The suite moves it to the device and calls ``eval()``."""
        raise NotImplementedError(f"{type(self).__name__} must define make_model()")

    def make_inputs(self, make_tensor: MakeTensor) -> Any:
        """A tensor, a tuple of positional arguments or a dict of keywords."""
        raise NotImplementedError(f"{type(self).__name__} must define make_inputs(make_tensor)")

    def loss(self, output: Any, inputs: Any) -> torch.Tensor:
        """A scalar, for the ``training`` and ``frozen`` checks."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(output, inputs)")

    def frozen_parameters(self) -> Sequence[str]:
        """`frozen`, unless you override this to choose by the config."""
        return self.frozen

    def load_config(self, source: Any) -> Any:
        """Parse a JSON or YAML file, and pass anything else through.

        A relative path is looked for in the working folder, and then beside the test file.
        """
        if not configs.is_config_file(source):
            return source
        path = Path(source)
        beside = Path(inspect.getfile(type(self))).parent / path
        return configs.read_config(path if path.exists() or not beside.exists() else beside)

    @classmethod
    def config_id(cls, source: Any) -> str:
        """The config's part of a test id: a file's stem, or else ``config<i>``."""
        if isinstance(source, str | os.PathLike):
            return Path(source).stem
        known = (i for i, other in enumerate(cls.configs) if other is source)
        return f"config{next(known, '')}"

    def resolve_config(self, source: Any) -> Any:
        """A copy of `load_config`'s result, with the overrides."""
        config = copy.deepcopy(self.load_config(source))
        for key, value in self.config_overrides.items():
            configs.set_dotted(config, key, copy.deepcopy(value))
        return config

    def options(self, test: str) -> dict[str, Any]:
        """The keywords of a test's check: the suite's defaults, then ``check_options``."""
        return {**_DEFAULT_OPTIONS.get(test, {}), **self.check_options.get(test, {})}

    def test_inference_contract(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._run("inference_contract", check_inference_contract, make_tensor, torch_device)

    def test_compile_parity(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._run("compile_parity", assert_compile_parity, make_tensor, torch_device)

    def test_export_parity(self, make_tensor: MakeTensor, torch_device: str) -> None:
        check = functools.partial(self._exported, assert_export_parity)
        self._run("export_parity", check, make_tensor, torch_device)

    def test_torchscript_parity(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._run("torchscript_parity", assert_torchscript_parity, make_tensor, torch_device)

    def test_onnx_parity(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._run("onnx_parity", assert_onnx_parity, make_tensor, torch_device)

    def test_aoti_parity(self, make_tensor: MakeTensor, torch_device: str) -> None:
        check = functools.partial(self._exported, assert_aoti_parity)
        self._run("aoti_parity", check, make_tensor, torch_device)

    def test_autocast_parity(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._run("autocast_parity", assert_autocast_parity, make_tensor, torch_device)

    def test_golden(self, make_tensor: MakeTensor, torch_device: str, golden: Golden) -> None:
        output = run_forward(*self._build(make_tensor, torch_device))
        golden.check(output, **self.options("golden"))

    def test_output_spec(self, make_tensor: MakeTensor, torch_device: str) -> None:
        model, inputs = self._build(make_tensor, torch_device)
        dims = {} if (size := batch_size(inputs)) is None else {"B": size}
        dims |= self.options("output_spec")
        assert_output_spec(run_forward(model, inputs), self.output_spec, **dims)

    def test_checkpoint_roundtrip(self, make_tensor: MakeTensor, torch_device: str) -> None:
        model, inputs = self._build(make_tensor, torch_device)
        options = {"model": model, **self.options("checkpoint_roundtrip")}
        assert_checkpoint_roundtrip(self.make_model, inputs, **options)

    def test_layout_invariance(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._run("layout_invariance", assert_layout_invariant, make_tensor, torch_device)

    def test_frozen(self, make_tensor: MakeTensor, torch_device: str) -> None:
        if not (patterns := self.frozen_parameters()):
            pytest.skip("no parameter is declared frozen")
        check = functools.partial(learning.assert_frozen, params=patterns)
        self._train("frozen", check, make_tensor, torch_device)

    def test_gradients_finite(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._train(
            "gradients_finite", gradients.assert_gradients_finite, make_tensor, torch_device
        )

    def test_all_params_receive_grad(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._train(
            "all_params_receive_grad",
            gradients.assert_all_params_receive_grad,
            make_tensor,
            torch_device,
        )

    def test_loss_decreases(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._train("loss_decreases", learning.assert_loss_decreases, make_tensor, torch_device)

    def test_overfits_one_batch(self, make_tensor: MakeTensor, torch_device: str) -> None:
        self._train(
            "overfits_one_batch", learning.assert_overfits_one_batch, make_tensor, torch_device
        )

    @classmethod
    def _validate(cls) -> None:
        if not chosen("check", cls.checks, CHECKS) and not cls._has_own_tests():
            raise ValueError("checks is empty, so nothing would be tested")
        tests = [test for names in CHECKS.values() for test in names]
        chosen("key of check_options", list(cls.check_options), tests)
        if "output_spec" in several(cls.checks) and cls.output_spec is None:
            raise ValueError("the output_spec check needs an output_spec")
        if {"training", "frozen"} & {*several(cls.checks)} and cls.loss is ModelSuite.loss:
            raise ValueError("the training and frozen checks need a loss(output, inputs) method")
        if "configs" in vars(cls) and not cls.configs:
            raise ValueError("configs is empty, so nothing would be tested; did a glob find none?")

    @classmethod
    def _has_own_tests(cls) -> bool:
        tests = (name for name in dir(cls) if name.startswith("test"))
        return any(getattr(cls, name) is not getattr(ModelSuite, name, None) for name in tests)

    @classmethod
    def _leaves_out(cls, name: str) -> bool:
        """Whether it is the test of a check that is not selected."""
        selected = several(cls.checks) if cls is not ModelSuite else []
        tests = (
            f"test_{test}" for k, names in CHECKS.items() if k not in selected for test in names
        )
        return name in tests and getattr(cls, name) is getattr(ModelSuite, name)

    @pytest.fixture(autouse=True)
    def _suite_setup(self, torch_seed: int, model_config: Any, _torch_case: Case | None) -> None:
        self.parameters = _torch_case.parameters if _torch_case else self.parameters
        self.config = model_config if self.configs else self.config

    def _build(self, make_tensor: MakeTensor, device: str) -> tuple[torch.nn.Module, Any]:
        if not isinstance(model := self.make_model(), torch.nn.Module):
            raise TypeError(f"make_model must return an nn.Module, got a {type(model).__name__}")
        model = record_repro("model", model.to(device).eval())
        return model, record_repro("inputs", to_device(self.make_inputs(make_tensor), device))

    def _run(self, test: str, check: Callable[..., Any], make: MakeTensor, device: str) -> None:
        __tracebackhide__ = True
        check(*self._build(make, device), **self.options(test))

    def _train(self, test: str, check: Callable[..., Any], make: MakeTensor, device: str) -> None:
        __tracebackhide__ = True
        model, inputs = self._build(make, device)
        check(model.train(), inputs, lambda out: self.loss(out, inputs), **self.options(test))

    def _exported(self, check: Callable[..., Any], model: Any, inputs: Any, **options: Any) -> None:
        __tracebackhide__ = True
        if not self.dynamic_batch:
            check(model, inputs, **options)
            return
        if (size := batch_size(inputs) or 0) < 4:
            raise ValueError(f"dynamic_batch needs a batch size of at least 4, got {size}")
        half = map_tensors(inputs, lambda t: t[: size // 2] if t.shape[:1] == (size,) else t)
        check(model, inputs, half, **{"dynamic_batch": "dynamic_shapes" not in options, **options})
