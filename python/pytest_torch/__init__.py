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
    from pytest_torch._checks.compilation import (
        assert_compile_parity,
        assert_no_graph_breaks,
        assert_no_recompiles,
        is_compile_supported,
    )
    from pytest_torch._checks.contract import CheckResult, ContractReport, check_inference_contract
    from pytest_torch._checks.distributed.equivalence import assert_distributed_equivalent
    from pytest_torch._checks.distributed.launch import run_distributed
    from pytest_torch._checks.distributed.sync import assert_ranks_in_sync
    from pytest_torch._checks.divergence.localize import localize_divergence
    from pytest_torch._checks.divergence.nonfinite import NonfiniteOrigin, locate_nonfinite
    from pytest_torch._checks.divergence.recorded import record_trace
    from pytest_torch._checks.divergence.report import DivergenceReport, LayerDiff, Operation
    from pytest_torch._checks.finite import assert_finite
    from pytest_torch._checks.gates.metrics import (
        MetricResult,
        check_metrics,
        comparability_problems,
    )
    from pytest_torch._checks.gates.paired import PairedDifference, paired_difference
    from pytest_torch._checks.gates.speed import PerfResult, check_perf, compare_perf
    from pytest_torch._checks.golden import Golden
    from pytest_torch._checks.invariance.layouts import assert_layout_invariant, noncontiguous
    from pytest_torch._checks.invariance.leaks import (
        assert_causal,
        assert_mask_invariant,
        assert_packing_isolated,
    )
    from pytest_torch._checks.invariance.padding import assert_padding_invariant
    from pytest_torch._checks.invariance.transforms import (
        assert_equivariant,
        assert_invariant,
        assert_permutation_equivariant,
        assert_permutation_invariant,
    )
    from pytest_torch._checks.loading import assert_checkpoint_loads
    from pytest_torch._checks.nondeterminism import (
        LeafVariance,
        NondeterminismReport,
        VarianceResult,
        assert_deterministic,
        diagnose_nondeterminism,
        measure_nondeterminism,
    )
    from pytest_torch._checks.parity.autocast import assert_autocast_parity
    from pytest_torch._checks.parity.decoding import (
        assert_cache_equivalent,
        assert_generation_equal,
    )
    from pytest_torch._checks.parity.export import assert_aoti_parity, assert_export_parity
    from pytest_torch._checks.parity.gradients import assert_gradient_parity
    from pytest_torch._checks.parity.onnx import assert_onnx_parity
    from pytest_torch._checks.parity.torchscript import assert_torchscript_parity
    from pytest_torch._checks.roundtrip import assert_checkpoint_roundtrip
    from pytest_torch._checks.specs import Probabilities, TensorSpec, assert_output_spec
    from pytest_torch._checks.stored import assert_checkpoints_close
    from pytest_torch._checks.streaming import (
        StreamingCheck,
        StreamingEquivalence,
        StreamingReport,
        assert_streaming_equivalent,
    )
    from pytest_torch._checks.sync import assert_no_host_sync, forbid_host_sync
    from pytest_torch._checks.training.accumulation import assert_accumulation_equivalent
    from pytest_torch._checks.training.gradients import (
        assert_all_params_receive_grad,
        assert_gradcheck,
        assert_gradients_finite,
    )
    from pytest_torch._checks.training.learning import (
        assert_frozen,
        assert_loss_decreases,
        assert_overfits_one_batch,
    )
    from pytest_torch._checks.training.loop import (
        assert_mixed_precision_training,
        assert_optimizer_coverage,
        run_training,
    )
    from pytest_torch._checks.training.records import StepRecord, TrainingRun
    from pytest_torch._checks.training.resume import ResumeReport, assert_resume_equivalent
    from pytest_torch._checks.training.runner import TrainingRunner
    from pytest_torch._checks.training.setup import TrainingSetup, split_batch, standard_step
    from pytest_torch._checks.training.state import (
        load_training_state,
        save_training_state,
        training_state,
    )
    from pytest_torch._core.annotations import github_annotation
    from pytest_torch._core.errors import NativeBackendError, NativeBackendWarning
    from pytest_torch._core.records import ElementDiff, OutputsDiff, Pattern, TensorDiff
    from pytest_torch._core.tolerances import tolerance_overrides
    from pytest_torch._integrations.lightning import from_lightning
    from pytest_torch._integrations.loader import ModelLoader
    from pytest_torch._integrations.shrinking import shrink_config
    from pytest_torch._measure.evaluation import (
        Evaluation,
        default_inputs,
        evaluate,
        evaluate_detailed,
        model_fingerprint,
    )
    from pytest_torch._measure.memory import measure_peak_memory
    from pytest_torch._measure.timing import LatencyStats, measure_latency
    from pytest_torch._spaces.generators import (
        centered_parameter_space,
        list_parameter_space,
        random_parameter_space,
    )
    from pytest_torch._storage.baselines import PerfStore
    from pytest_torch._storage.bundles import load_repro
    from pytest_torch._storage.heatmaps import save_mismatch_heatmap
    from pytest_torch._storage.locks import FileLock
    from pytest_torch._storage.recording import record_repro
    from pytest_torch._suites.benchmark_report import BenchmarkResult
    from pytest_torch._suites.benchmark_suite import BenchmarkSuite
    from pytest_torch._suites.model_suite import ModelSuite
    from pytest_torch._tensors.batches import BatchFactory
    from pytest_torch._tensors.devices import available_devices
    from pytest_torch._tensors.modes import deterministic_algorithms
    from pytest_torch._tensors.rng import seed_everything

__version__ = "0.1.0"

__all__ = [
    "AgreementMetrics",
    "BatchFactory",
    "BenchmarkResult",
    "BenchmarkSuite",
    "CheckResult",
    "ContractReport",
    "DivergenceReport",
    "ElementDiff",
    "Evaluation",
    "FileLock",
    "Golden",
    "LatencyStats",
    "LayerDiff",
    "LeafVariance",
    "MetricResult",
    "ModelLoader",
    "ModelSuite",
    "NativeBackendError",
    "NativeBackendWarning",
    "NondeterminismReport",
    "NonfiniteOrigin",
    "Operation",
    "OutputsDiff",
    "PairedDifference",
    "Pattern",
    "PerfResult",
    "PerfStore",
    "Probabilities",
    "ResumeReport",
    "StepRecord",
    "StreamingCheck",
    "StreamingEquivalence",
    "StreamingReport",
    "TensorDiff",
    "TensorSpec",
    "TrainingRun",
    "TrainingRunner",
    "TrainingSetup",
    "VarianceResult",
    "assert_accumulation_equivalent",
    "assert_all_params_receive_grad",
    "assert_aoti_parity",
    "assert_autocast_parity",
    "assert_batch_invariant",
    "assert_cache_equivalent",
    "assert_causal",
    "assert_checkpoint_loads",
    "assert_checkpoint_roundtrip",
    "assert_checkpoints_close",
    "assert_compile_parity",
    "assert_deterministic",
    "assert_distributed_equivalent",
    "assert_equivariant",
    "assert_export_parity",
    "assert_finite",
    "assert_frozen",
    "assert_generation_equal",
    "assert_gradcheck",
    "assert_gradient_parity",
    "assert_gradients_finite",
    "assert_invariant",
    "assert_layout_invariant",
    "assert_loss_decreases",
    "assert_mask_invariant",
    "assert_matches_reference",
    "assert_mixed_precision_training",
    "assert_models_agree",
    "assert_no_graph_breaks",
    "assert_no_host_sync",
    "assert_no_recompiles",
    "assert_onnx_parity",
    "assert_optimizer_coverage",
    "assert_output_spec",
    "assert_outputs_close",
    "assert_overfits_one_batch",
    "assert_packing_isolated",
    "assert_padding_invariant",
    "assert_permutation_equivariant",
    "assert_permutation_invariant",
    "assert_ranks_in_sync",
    "assert_resume_equivalent",
    "assert_streaming_equivalent",
    "assert_tensors_close",
    "assert_torchscript_parity",
    "available_devices",
    "centered_parameter_space",
    "check_inference_contract",
    "check_metrics",
    "check_perf",
    "comparability_problems",
    "compare_outputs",
    "compare_perf",
    "default_inputs",
    "deterministic_algorithms",
    "diagnose_nondeterminism",
    "diff_outputs",
    "diff_tensors",
    "evaluate",
    "evaluate_detailed",
    "forbid_host_sync",
    "from_lightning",
    "github_annotation",
    "is_compile_supported",
    "list_parameter_space",
    "load_repro",
    "load_training_state",
    "localize_divergence",
    "locate_nonfinite",
    "measure_latency",
    "measure_nondeterminism",
    "measure_peak_memory",
    "model_fingerprint",
    "noncontiguous",
    "paired_difference",
    "random_parameter_space",
    "record_repro",
    "record_trace",
    "run_distributed",
    "run_training",
    "save_mismatch_heatmap",
    "save_training_state",
    "seed_everything",
    "shrink_config",
    "split_batch",
    "standard_step",
    "tolerance_overrides",
    "training_state",
]

_NAMES_BY_MODULE = {
    "_checks.agreement": (
        "AgreementMetrics assert_matches_reference assert_models_agree compare_outputs"
    ),
    "_checks.batch_invariance": "assert_batch_invariant",
    "_checks.closeness": "assert_outputs_close assert_tensors_close diff_outputs diff_tensors",
    "_checks.compilation": (
        "assert_compile_parity assert_no_graph_breaks assert_no_recompiles is_compile_supported"
    ),
    "_checks.contract": "CheckResult ContractReport check_inference_contract",
    "_checks.distributed.equivalence": "assert_distributed_equivalent",
    "_checks.distributed.launch": "run_distributed",
    "_checks.distributed.sync": "assert_ranks_in_sync",
    "_checks.divergence.localize": "localize_divergence",
    "_checks.divergence.nonfinite": "NonfiniteOrigin locate_nonfinite",
    "_checks.divergence.recorded": "record_trace",
    "_checks.divergence.report": "DivergenceReport LayerDiff Operation",
    "_checks.finite": "assert_finite",
    "_checks.gates.metrics": "MetricResult check_metrics comparability_problems",
    "_checks.gates.paired": "PairedDifference paired_difference",
    "_checks.gates.speed": "PerfResult check_perf compare_perf",
    "_checks.golden": "Golden",
    "_checks.invariance.layouts": "assert_layout_invariant noncontiguous",
    "_checks.invariance.leaks": "assert_causal assert_mask_invariant assert_packing_isolated",
    "_checks.invariance.padding": "assert_padding_invariant",
    "_checks.invariance.transforms": (
        "assert_equivariant assert_invariant assert_permutation_equivariant "
        "assert_permutation_invariant"
    ),
    "_checks.loading": "assert_checkpoint_loads",
    "_checks.nondeterminism": (
        "LeafVariance NondeterminismReport VarianceResult assert_deterministic "
        "diagnose_nondeterminism measure_nondeterminism"
    ),
    "_checks.parity.autocast": "assert_autocast_parity",
    "_checks.parity.decoding": "assert_cache_equivalent assert_generation_equal",
    "_checks.parity.export": "assert_aoti_parity assert_export_parity",
    "_checks.parity.gradients": "assert_gradient_parity",
    "_checks.parity.onnx": "assert_onnx_parity",
    "_checks.parity.torchscript": "assert_torchscript_parity",
    "_checks.roundtrip": "assert_checkpoint_roundtrip",
    "_checks.specs": "Probabilities TensorSpec assert_output_spec",
    "_checks.stored": "assert_checkpoints_close",
    "_checks.streaming": (
        "StreamingCheck StreamingEquivalence StreamingReport assert_streaming_equivalent"
    ),
    "_checks.sync": "assert_no_host_sync forbid_host_sync",
    "_checks.training.accumulation": "assert_accumulation_equivalent",
    "_checks.training.gradients": (
        "assert_all_params_receive_grad assert_gradcheck assert_gradients_finite"
    ),
    "_checks.training.learning": "assert_frozen assert_loss_decreases assert_overfits_one_batch",
    "_checks.training.loop": (
        "assert_mixed_precision_training assert_optimizer_coverage run_training"
    ),
    "_checks.training.records": "StepRecord TrainingRun",
    "_checks.training.resume": "ResumeReport assert_resume_equivalent",
    "_checks.training.runner": "TrainingRunner",
    "_checks.training.setup": "TrainingSetup split_batch standard_step",
    "_checks.training.state": "load_training_state save_training_state training_state",
    "_core.annotations": "github_annotation",
    "_core.errors": "NativeBackendError NativeBackendWarning",
    "_core.records": "ElementDiff OutputsDiff Pattern TensorDiff",
    "_core.tolerances": "tolerance_overrides",
    "_integrations.lightning": "from_lightning",
    "_integrations.loader": "ModelLoader",
    "_integrations.shrinking": "shrink_config",
    "_measure.evaluation": "Evaluation default_inputs evaluate evaluate_detailed model_fingerprint",
    "_measure.memory": "measure_peak_memory",
    "_measure.timing": "LatencyStats measure_latency",
    "_spaces.generators": "centered_parameter_space list_parameter_space random_parameter_space",
    "_storage.baselines": "PerfStore",
    "_storage.bundles": "load_repro",
    "_storage.heatmaps": "save_mismatch_heatmap",
    "_storage.locks": "FileLock",
    "_storage.recording": "record_repro",
    "_suites.benchmark_report": "BenchmarkResult",
    "_suites.benchmark_suite": "BenchmarkSuite",
    "_suites.model_suite": "ModelSuite",
    "_tensors.batches": "BatchFactory",
    "_tensors.devices": "available_devices",
    "_tensors.modes": "deterministic_algorithms",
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
