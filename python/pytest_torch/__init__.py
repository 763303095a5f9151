"""Test PyTorch models with pytest, on a native comparison core.

The names load on first use, so that starting pytest imports neither torch nor an extension module.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_torch._checks.agreement import (
        AgreementMetrics,
        assert_matches_reference,
        assert_models_agree,
        compare_outputs,
    )
    from pytest_torch._checks.batch_invariance import assert_batch_invariant
    from pytest_torch._checks.closeness import (
        assert_outputs_close,
        assert_tensors_close,
        diff_outputs,
        diff_tensors,
    )
    from pytest_torch._checks.finite import assert_finite
    from pytest_torch._checks.specs import Probabilities, TensorSpec, assert_output_spec
    from pytest_torch._core.errors import NativeBackendError, NativeBackendWarning
    from pytest_torch._core.records import ElementDiff, OutputsDiff, Pattern, TensorDiff
    from pytest_torch._core.tolerances import tolerance_overrides
    from pytest_torch._tensors.devices import available_devices
    from pytest_torch._tensors.rng import seed_everything

__version__ = "0.1.0"

__all__ = [
    "AgreementMetrics",
    "ElementDiff",
    "NativeBackendError",
    "NativeBackendWarning",
    "OutputsDiff",
    "Pattern",
    "Probabilities",
    "TensorDiff",
    "TensorSpec",
    "assert_batch_invariant",
    "assert_finite",
    "assert_matches_reference",
    "assert_models_agree",
    "assert_output_spec",
    "assert_outputs_close",
    "assert_tensors_close",
    "available_devices",
    "compare_outputs",
    "diff_outputs",
    "diff_tensors",
    "seed_everything",
    "tolerance_overrides",
]

_NAMES_BY_MODULE = {
    "_checks.agreement": (
        "AgreementMetrics assert_matches_reference assert_models_agree compare_outputs"
    ),
    "_checks.batch_invariance": "assert_batch_invariant",
    "_checks.closeness": "assert_outputs_close assert_tensors_close diff_outputs diff_tensors",
    "_checks.finite": "assert_finite",
    "_checks.specs": "Probabilities TensorSpec assert_output_spec",
    "_core.errors": "NativeBackendError NativeBackendWarning",
    "_core.records": "ElementDiff OutputsDiff Pattern TensorDiff",
    "_core.tolerances": "tolerance_overrides",
    "_tensors.devices": "available_devices",
    "_tensors.rng": "seed_everything",
}


def _load(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.
    __getattr__ = _load
