"""The markers for conditions, global settings and limits."""

import os

import pytest
import torch

from support.backends import gpu_device

CPU = "--torch-device=cpu"


def marked(marker, body="...", fixtures=""):
    return f"import pytest, time, torch\n@pytest.mark.{marker}\ndef test({fixtures}): {body}"


def settings():
    return (
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_default_dtype(),
        torch.get_float32_matmul_precision(),
        torch.backends.cudnn.allow_tf32,
        torch.is_anomaly_enabled(),
        torch.is_inference_mode_enabled(),
        os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
    )


@pytest.mark.parametrize(
    ("marker", "outcome"),
    [
        ("torch_requires(torch='>=2', python='>=3.10,<9', packages=['os.path'])", "passed"),
        ("torch_requires(compile=True, cuda=False)", "passed"),
        ("torch_requires(torch='<2')", "skipped"),
        ("torch_requires(packages='no_such.package')", "skipped"),
        ("torch_requires(gpu_memory_gb=10**6)", "skipped"),
        ("torch_requires(cuda_capability=(99, 0))", "skipped"),
        ("torch_requires(cuda=True, mps=True)", "skipped"),
        ("torch_skip_on('cuda', 'cpu')", "skipped"),
        ("torch_skip_on('cuda')", "passed"),
        ("torch_skip_on('cpu', dtype=['float16', torch.float32])", "skipped"),
        ("torch_skip_on('cpu', dtype=torch.float16)", "passed"),
        ("torch_xfail_on('cpu')", "failed"),
        ("torch_xfail_on('cpu', strict=False)", "xpassed"),
        ("torch_max_memory(0)", "passed"),
        ("torch_no_host_sync", "passed"),
    ],
)
def test_conditions(run, marker, outcome):
    run(marked(marker, fixtures="torch_dtype"), CPU).assert_outcomes(**{outcome: 1})


def test_expected_failure_of_one_kind(run):
    for kind, outcome in (("ZeroDivisionError", "xfailed"), ("KeyError", "failed")):
        source = marked(f"torch_xfail_on('cpu', raises={kind})", "1 / 0", "torch_device")
        run(source, CPU).assert_outcomes(**{outcome: 1})


@pytest.mark.parametrize(
    ("marker", "holds"),
    [
        ("torch_threads(3)", "torch.get_num_threads() == 3"),
        ("torch_deterministic", "torch.are_deterministic_algorithms_enabled()"),
        ("torch_default_dtype('float64')", "torch.ones(1).dtype is torch.float64"),
        ("torch_matmul_precision('medium')", "torch.get_float32_matmul_precision() == 'medium'"),
        ("torch_matmul_precision('highest')", "not torch.backends.cudnn.allow_tf32"),
        ("torch_detect_anomaly", "torch.is_anomaly_enabled()"),
        ("usefixtures('inference_mode')", "torch.is_inference_mode_enabled()"),
    ],
)
def test_setting_holds_for_one_test_even_if_it_fails(run, marker, holds):
    before = settings()
    result = run(marked(marker, f"raise ValueError({holds})"))
    result.stdout.fnmatch_lines(["E *ValueError: True"])
    assert settings() == before


def test_options_for_the_run_are_undone(run):
    source = """
        import torch

        def test_seeded(torch_seed):
            assert torch.are_deterministic_algorithms_enabled()

        def test_other():
            assert torch.get_num_threads() == 3 and not torch.are_deterministic_algorithms_enabled()
    """
    before = settings()
    run(source, "--torch-deterministic", "--torch-num-threads=3").assert_outcomes(passed=2)
    assert settings() == before


def test_latency_limit(run):
    body = "assert latency(time.sleep, 0.002, warmup=0, iters=3) >= 2"
    run(marked("torch_max_latency(ms=1e6)", body, "latency"), CPU).assert_outcomes(passed=1)
    result = run(marked("torch_max_latency(ms=1)", body, "latency"), CPU)
    result.stdout.fnmatch_lines(["*Median latency * exceeds the limit of 1 ms"])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("marker", "healthy", "faulty", "message"),
    [
        ("torch_max_memory(8)", "make_tensor(2**20)", "make_tensor(2**22)", "Peak memory 16.0 MB"),
        ("torch_no_host_sync", "make_tensor(2) * 2", "make_tensor(1).item()", "synchronizing"),
    ],
)
def test_limits_on_cuda(run, marker, healthy, faulty, message):
    gpu_device("cuda")
    run(marked(marker, healthy, "make_tensor"), "--torch-device=cuda").assert_outcomes(passed=1)
    result = run(marked(marker, faulty, "make_tensor"), "--torch-device=cuda")
    result.assert_outcomes(failed=1)
    assert message in str(result.stdout) and torch.cuda.get_sync_debug_mode() == 0


@pytest.mark.gpu
def test_memory_fraction_on_cuda(run):
    gpu_device("cuda")
    torch.cuda.empty_cache()
    size = torch.cuda.get_device_properties(0).total_memory // 10
    source = f"import torch\ndef test(): torch.empty({size}, dtype=torch.uint8, device='cuda')"
    assert "out of memory" in str(run(source, "--torch-gpu-memory-fraction=0.05").stdout)
    run(source).assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("marker", "cause"),
    [
        ("torch_requires(cdua=True)", "unexpected keyword argument 'cdua'; it takes cuda"),
        ("torch_requires(torch='2.1')", "specifier such as"),
        ("torch_requires(cuda_capability=8.0)", "like (8, 0)"),
        ("torch_requires(packages=['scikit-learn'])", "import names"),
        ("torch_skip_on('gpu')", "unknown device 'gpu'"),
        ("torch_skip_on('cpu')", "must use the torch_device fixture"),
        ("torch_xfail_on()", "name a device"),
        ("torch_threads(0)", "at least 1"),
        ("torch_threads", "missing a required argument"),
        ("torch_default_dtype('int8')", "unknown dtype"),
        ("torch_matmul_precision('low')", "choose from highest, high, medium"),
        ("torch_max_memory('1GB')", "mb must"),
        ("torch_max_latency(ms=-1)", "ms must"),
        ("torch_gpu_exclusive(timeout='long')", "timeout must"),
        ("torch_golden(3)", "must be a string"),
    ],
)
def test_bad_marker_is_one_clear_error(run, marker, cause):
    result = run(marked(marker, fixtures="golden"))
    result.assert_outcomes(errors=1)
    name = marker.partition("(")[0]
    assert any(line.startswith(f"{name}: ") and cause in line for line in result.outlines)


@pytest.mark.parametrize(
    "option",
    [
        "--torch-xdist-gpus=first",
        "--torch-num-threads=0",
        "--torch-gpu-memory-fraction=1.5",
        "--torch-repro-max-weights-mb=nan",
        "--torch-model=resnet18",
        "--torch-model-checks=speed",
        "--torch-model-inputs=4*4",
        "--torch-model-inputs=x=4,4",
    ],
)
def test_bad_option_is_a_usage_error(run, option):
    result = run("", option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert f"ERROR: {option.partition('=')[0]}: " in str(result.stderr)


@pytest.mark.parametrize(
    ("keep", "texts"),
    [
        ("history.append(loss.item())", []),
        ("history[:] = [loss]", []),
        (
            "history.append(loss)",
            ["live tensors", "grad_fn=SumBackward0, held by a list ('history')"],
        ),
        ("history[:] = [sum(history, loss)]", ["autograd nodes", "loss.item()"]),
    ],
)
def test_memory_leak(run, keep, texts):
    body = f"loss = torch.ones(2, requires_grad=True).sum(); {keep}\nhistory = []"
    result = run(marked("torch_memory_leak(2)", body))
    result.assert_outcomes(failed=bool(texts), passed=not texts)
    assert all(text in str(result.stdout) for text in texts)
