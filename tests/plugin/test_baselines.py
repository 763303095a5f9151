"""The baseline fixtures, and BenchmarkSuite."""

import json
import shutil
from pathlib import Path

import pytest

import pytest_torch as pt

CPU, BENCH, PERF = "--torch-device=cpu", "--torch-benchmark", ".torch-perf-baselines.json"

SUITE = """
import os, time, pytest, torch, pytest_torch as pt

class Model(torch.nn.Linear):
    def forward(self, x):
        if "SLOW" in os.environ:
            time.sleep(0.05)
        return super().forward(x)

class TestIt(pt.BenchmarkSuite):
    batch_sizes, warmup, iters, rounds, latency_tolerance = (1, 8), 1, 3, 1, 100

    def make_model(self):
        return Model(4, 4 + self.parameters.get("extra", 0))

    def make_inputs(self, batch_size, make_tensor):
        return make_tensor(batch_size, 4)
"""


def entries(path):
    return json.loads(path.read_text())["entries"]


def test_stores_of_1_1_1(run, pytester):
    shutil.copytree(Path(__file__).parent / "stored", pytester.path, dirs_exist_ok=True)
    pytester.makepyfile(
        test_stored="""
        import pytest, torch

        @pytest.mark.parametrize("sign", [1, -1])
        def test_accuracy(metric_baseline, sign):
            model = torch.nn.Linear(4, 3)
            model.weight.data = torch.arange(12.0).view(3, 4).sin()
            model.bias.data.zero_()
            x, y = (torch.arange(160.0).view(40, 4) * 7) % 11 - 5, torch.arange(40) % 3
            metrics = {"accuracy": lambda out, batch: (out.argmax(-1) == batch[1]) * (sign > 0)}
            batches = zip(x.split(8), y.split(8))
            result = metric_baseline(model, batches, metrics, context={"dataset": "ramp"})
            assert result.provenance["checkpoint"] == result.baseline_provenance["checkpoint"]
            assert result.paired["accuracy"].drop == 0
    """
    )
    result = run("", "--torch-metrics-strict")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*accuracy: 0, was 0.375; drop +0.375*"])
    store = pt.PerfStore(pytester.path / PERF)
    assert (
        pt.compare_perf(store, "encoder", "cuda:Example GPU", 2, 40).baseline_peak_memory_mb == 40
    )


def test_parameters_and_calls_have_keys_of_their_own(run, pytester):
    source = """
        import pytest

        @pytest.mark.parametrize("n", [1, 2])
        def test_it(perf_baseline, metric_baseline, n):
            perf_baseline(int, latency_slack_ms=1e3)
            perf_baseline(int, name="named", latency_slack_ms=1e3)
            for call in range(2):
                metric_baseline(int, [n], {"m": lambda y, _: y + call}, higher_is_better=n == 1)
    """
    files = CPU, "--torch-metrics-file=out/m.json"
    run(source, *files).assert_outcomes(skipped=2)
    run(source, *files, "--torch-perf-strict").assert_outcomes(failed=2)
    run(source, *files, "--torch-update-perf", "--torch-update-metrics").assert_outcomes(passed=2)
    run(source, *files, "--torch-perf-strict", "--torch-metrics-strict").assert_outcomes(passed=2)
    keys = [key.partition("|")[0] for key in entries(pytester.path / PERF)]
    assert keys == ["named", "test_it.py::test_it[1]", "test_it.py::test_it[2]"]
    assert [e["metrics"]["m"] for e in entries(pytester.path / "out/m.json").values()] == [
        1,
        2,
        2,
        3,
    ]


def test_matrix(run, pytester):
    source = SUITE + "    dtypes, modes = (torch.bfloat16,), ('eager', 'compile')\n"
    source += "    compile_options = {'backend': 'eager'}"
    run(source, CPU).assert_outcomes(deselected=4)
    run(source, CPU, BENCH, "--torch-perf-strict", "-k", "eager").assert_outcomes(failed=2)
    result = run(source, CPU, BENCH, "-v", "--torch-benchmark-json=out.json")
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(
        [
            "*::test_benchmark?cpu-bfloat16-compile-b8? PASSED*",
            "*pytest-torch benchmarks*",
            "suite*vs baseline",
        ]
    )
    first, *_, last = (
        pt.BenchmarkResult(**row) for row in json.loads((pytester.path / "out.json").read_text())
    )
    assert (first.compile_s, first.status, last.mode, last.batch_size) == (
        None,
        "measured",
        "compile",
        8,
    )
    assert last.compile_s > 0 and last.throughput == pytest.approx(8e3 / last.median_ms)


def test_regression_and_its_reports(run, pytester, monkeypatch):
    run(SUITE, CPU, BENCH, "--torch-update-perf").stdout.fnmatch_lines(["TestIt *recorded*"])
    assert next(iter(entries(pytester.path / PERF))).startswith(
        "test_it.py::TestIt::test_benchmark[float32-eager-b1]|cpu:"
    )
    (summary := pytester.path / "summary.md").write_text("Earlier.\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    monkeypatch.setenv("SLOW", "1")
    options = f"--torch-benchmark-markdown={summary}", "--torch-failure-artifacts=out"
    result = run(SUITE, CPU, BENCH, *options)
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["TestIt *+*% REGRESSED*"])
    assert (
        summary.read_text().startswith("Earlier.\n") and summary.read_text().count("REGRESSED") == 2
    )
    assert (pytester.path / "out" / "benchmarks.png").read_bytes().startswith(b"\x89PNG")


def test_noisy_case_warns_when_it_is_recorded(run):
    source = (
        SUITE.replace('"SLOW" in os.environ', "next(calls) % 5 == 3") + "calls = iter(range(99))"
    )
    result = run(source, CPU, BENCH, "--torch-update-perf")
    result.stdout.fnmatch_lines(["*is noisy*"])
    result.stdout.fnmatch_lines(["TestIt *recorded (noisy)"])


def test_centered_space_under_xdist(pytester):
    marker = (
        "@pytest.mark.torch_parameterize('extra', [(4, 2, 2)], type=pt.centered_parameter_space)\n"
    )
    pytester.makepyfile(SUITE.replace("class TestIt", marker + "class TestIt"))
    for option in ("--torch-update-perf", "--torch-perf-strict"):
        result = pytester.runpytest_subprocess(
            "-n2", CPU, BENCH, option, "--torch-benchmark-json=out.json"
        )
        result.assert_outcomes(passed=10)
        rows = json.loads((pytester.path / "out.json").read_text())
        assert [row["suite"] for row in rows[::2]] == [
            f"TestIt[extra={n}]" for n in (4, 0, 2, 6, 8)
        ]
        assert sum(line.startswith("TestIt[") for line in result.outlines) == 10
    assert len(entries(pytester.path / PERF)) == 10 and all(row["baseline_ms"] for row in rows)


@pytest.mark.parametrize(
    "attributes", [{"modes": ("fast",)}, {"batch_sizes": (0,)}, {"dtypes": ()}]
)
def test_bad_class(attributes):
    with pytest.raises(TypeError, match="TestIt: "):
        type("TestIt", (pt.BenchmarkSuite,), attributes)
