"""The plugin under pytest-xdist."""

import os

import torch

from pytest_torch import load_repro


def test_gpus_and_cores_are_dealt_to_the_workers(pytester, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    pytester.makepyfile(f"""
        import os

        def test(worker_id):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "474"[int(worker_id[2:])]
            assert os.environ["OMP_NUM_THREADS"] == "{max(1, len(os.sched_getaffinity(0)) // 3)}"
    """)
    pytester.runpytest_subprocess("-n3", "--dist=each").assert_outcomes(passed=3)
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    result = pytester.runpytest_subprocess("-n1", "--torch-xdist-gpus=none")
    result.stdout.fnmatch_lines(["*assert '4,7' == '4'*"])


def test_exclusive_tests_goldens_bundles_and_annotations(pytester):
    pytester.makepyfile("""
        import os, pytest, time

        @pytest.mark.torch_gpu_exclusive
        @pytest.mark.parametrize("n", range(8))
        def test(golden, n):
            os.mkdir("busy")
            time.sleep(0.1)
            os.rmdir("busy")
            golden.check(n)
            assert n != 5
    """)
    options = "--torch-update-golden", "--torch-repro-dir=bundles", "--torch-github-annotations"
    result = pytester.runpytest_subprocess("-n2", "--torch-xdist-gpus=none", *options)
    result.assert_outcomes(passed=7, failed=1)
    assert sum(line.startswith("::error") for line in result.outlines) == 1
    assert load_repro(*(pytester.path / "bundles").iterdir())["params"] == {"n": "5"}
    files = sorted((pytester.path / "__golden__").iterdir())
    assert [torch.load(path, weights_only=True)["leaves"]["output"] for path in files] == [
        *range(8)
    ]
