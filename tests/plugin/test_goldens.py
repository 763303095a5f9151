"""The golden fixture: which file a test gets."""

import shutil
from pathlib import Path

import pytest
import torch

UPDATE = "--torch-update-golden"

MANY = """
import pytest, torch

@pytest.mark.parametrize("n", ["a/b", "a:b", "a b", "x" * 300, "x" * 301])
def test_it(golden, n):
    golden.check(n)
    golden.check(n * 2)

class TestOne:
    def test_it(self, golden):
        golden.check(1)

class TestTwo:
    def test_it(self, golden):
        golden.check(2)
"""


def names(pytester):
    return sorted(path.name for path in (pytester.path / "__golden__").iterdir())


def test_classes_parameters_and_calls_never_share_a_file(run, pytester):
    run(MANY).assert_outcomes(failed=7)
    run(MANY, UPDATE).assert_outcomes(passed=7)
    run(MANY).assert_outcomes(passed=7)
    assert len(names(pytester)) == 12 and "TestOne.test_it.pt" in names(pytester)


def test_modules_never_share_a_file(run, pytester):
    source = "def test_it(golden): golden.check(__name__)"
    pytester.makepyfile(test_other=source)
    run(source, UPDATE).assert_outcomes(passed=2)
    run(source).assert_outcomes(passed=2)
    run(source, UPDATE, "test_other.py").assert_outcomes(passed=1)
    run(source).assert_outcomes(passed=2)


def test_devices_and_markers_share_one(run, pytester):
    source = """
        import pytest

        def test_drawn(golden, make_tensor, torch_dtype):
            golden.check(make_tensor(3))

        @pytest.mark.torch_golden("shared")
        def test_reference(golden):
            golden.check(1)

        @pytest.mark.torch_golden("shared")
        def test_port(golden):
            golden.check(2)
    """
    run(source, UPDATE, "--torch-device=cpu", "-k", "not port").assert_outcomes(passed=2)
    assert names(pytester) == ["shared.pt", "test_drawn[float32].pt"]
    run(source, "--torch-device=cpu:0").assert_outcomes(passed=2, failed=1)


@pytest.mark.parametrize("header", ["", "@pytest.mark.parametrize('n', [1, 2])"])
def test_golden_of_1_1_1_is_found_under_its_old_name(run, pytester, header):
    shutil.copytree(Path(__file__).parent / "stored", pytester.path, dirs_exist_ok=True)
    source = f"""
        import pytest, torch

        class TestIt:
            {header}
            def test_golden(self, golden, make_tensor, {"n" * bool(header)}):
                logits = make_tensor(2, 4) @ torch.arange(12.0).reshape(3, 4).sin().T
                ids, noise = make_tensor(5, dtype=torch.long), make_tensor(3, kind="uniform")
                golden.check(dict(logits=logits, ids=ids, aux=[noise, 7, None]))
    """
    count = 2 if header else 1
    run(source, "--torch-device=cpu").assert_outcomes(passed=count)
    run(source, "--torch-device=cpu", "--torch-seed=1").assert_outcomes(failed=count)


def test_golden_of_1_1_1_knows_nothing_of_empty_containers(run, pytester):
    (pytester.path / "__golden__").mkdir()
    stored = {"leaves": {"output[0]": torch.ones(2)}, "torch_version": "2.13.0"}
    torch.save(stored, pytester.path / "__golden__" / "test_it.pt")
    source = "import torch\ndef test_it(golden): golden.check([torch.ones(2), []])"
    run(source).assert_outcomes(passed=1)
