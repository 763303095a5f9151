"""Reproduction bundles."""

import shutil
from pathlib import Path

import pytest
import torch

from pytest_torch import load_repro, record_repro

CPU, BUNDLES = "--torch-device=cpu", "--torch-repro-dir=bundles"

FAILING = """
import os, pytest, torch, pytest_torch as pt

def unseeded():
    return float(int.from_bytes(os.urandom(2), "big"))

@pytest.mark.torch_tolerance(float32=(0.5, 0.25))
def test_it(make_tensor, torch_seed):
    model = torch.nn.Linear(1, 1)
    model.bias.data.fill_(unseeded())
    pt.record_repro("model", model)
    extra = pt.record_repro("extra", {"x": (torch.tensor(unseeded()), unseeded())})
    drawn = make_tensor(1).add_(1)
    pytest.fail(f"seen {torch_seed} {drawn} {extra} {model.bias.item()}", pytrace=False)

def test_other(): ...
"""


def bundles(pytester):
    return sorted((pytester.path / "bundles").iterdir())


def seen(result):
    return next(line for line in result.outlines if line.startswith("seen"))


def test_replay_restores_the_seed_tensors_and_weights(run, pytester):
    first = run(FAILING, CPU, BUNDLES, "--torch-seed=5", "--torch-repro-max-weights-mb=1")
    (path,) = bundles(pytester)
    assert path.name == "test_it.py_test_it_cpu.pt"
    first.stdout.fnmatch_lines([f"replay: pytest --torch-repro={path}"])
    replayed = run(FAILING, f"--torch-repro={path}", "--torch-seed=6")
    replayed.assert_outcomes(failed=1, deselected=1)
    assert seen(replayed) == seen(first)
    assert seen(run(FAILING, f"--torch-repro={path}", "--torch-device=cpu:0")) == seen(first)


def test_contents(run, pytester, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "secret")
    run(FAILING, CPU, BUNDLES)
    bundle = load_repro(*bundles(pytester))
    stored = load_repro(next((Path(__file__).parent / "stored" / "repro").iterdir()))
    assert bundle.keys() == stored.keys() and bundle["format"] == 1
    assert bundle["environment"].keys() == stored["environment"].keys()
    assert not bundle["state_dicts"] and bundle["weights_not_saved_mb"]["model"] > 0
    assert "0.25" in str(bundle["tolerances"]) and "secret" not in str(bundle)


def test_other_shape_warns_and_draws_afresh(run, pytester):
    run(FAILING, CPU, BUNDLES)
    result = run(FAILING.replace("tensor(1)", "tensor(2)"), f"--torch-repro={bundles(pytester)[0]}")
    result.stdout.fnmatch_lines(["seen*", "*drawing afresh*"])


def test_similar_ids_and_odd_values_get_bundles_of_their_own(run, pytester):
    source = """
        import pytest, pytest_torch, torch

        @pytest.mark.parametrize("n", ["a/b", "a:b"])
        def test_it(n):
            pytest_torch.record_repro("odd", [len, torch.zeros(10**6)[:1], {(1, 2): object()}])
            assert not n
    """
    run(source, BUNDLES).assert_outcomes(failed=2)
    assert {load_repro(path)["params"]["n"] for path in bundles(pytester)} == {"a/b", "a:b"}
    assert all(path.stat().st_size < 20_000 for path in bundles(pytester))


def test_unwritable_folder_does_not_end_the_run(run, pytester):
    pytester.path.joinpath("bundles").touch()
    result = run(FAILING, CPU, BUNDLES)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*bundle could not be written*"])


def test_bundle_of_1_1_1(run, pytester):
    shutil.copytree(Path(__file__).parent / "stored", pytester.path, dirs_exist_ok=True)
    pytester.makepyfile(
        test_stored="""
        import pytest_torch, torch

        def test_replayed(make_tensor):
            raise ValueError(pytest_torch.record_repro("drawn", torch.tensor(0)), make_tensor(3))
    """
    )
    result = run("", "--torch-repro=repro/test_stored.py_test_replayed_cpu.pt")
    result.stdout.fnmatch_lines(["*tensor(370053), tensor(? 1.5410, -0.2934, -2.1788?)*"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (torch.ones(2), "not a reproduction bundle"),
        ({"format": 2, "nodeid": ""}, "format 2; upgrade"),
        ({"format": 1, "nodeid": ""}, "no valid 'params'"),
        (Path(), "pickled pathlib"),
    ],
)
def test_bad_bundle(run, pytester, content, cause):
    if content is not None:
        torch.save(content, pytester.path / "it.pt")
    result = run("", "--torch-repro=it.pt")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert cause in str(result.stderr) and "it.pt" in str(result.stderr)


def test_recording_is_otherwise_a_no_op():
    value = [torch.ones(2)]
    assert record_repro("value", value) is value
