"""torch_seed and torch_generator."""

import zlib

SEEDED = """
import random, numpy, pytest, torch

def draws():
    return random.random(), numpy.random.rand(), torch.rand(1).item()

def expected_draws(seed):
    generator = torch.Generator().manual_seed(seed)
    numbers = random.Random(seed), numpy.random.RandomState(seed)
    return numbers[0].random(), numbers[1].rand(), torch.rand(1, generator=generator).item()
"""


def test_marker_beats_option_and_everything_is_seeded(run):
    source = """
def test_option(torch_seed, torch_generator):
    assert torch_seed == torch_generator.initial_seed() == 7
    assert draws() == expected_draws(7)

@pytest.mark.torch_seed(3)
def test_marker(torch_seed):
    assert torch_seed == 3 and draws() == expected_draws(3)

@pytest.mark.torch_seed(4)
def test_marker_alone():
    assert draws() == expected_draws(4)
"""
    run(SEEDED + source, "--torch-seed=7").assert_outcomes(passed=3)


def test_per_test_seed_ignores_parameters(run):
    seed = (5 + zlib.crc32(b"test_it.py::test_it")) % 2**31
    source = f"""
        import pytest

        @pytest.mark.parametrize("n", [1, 2])
        def test_it(torch_seed, n):
            assert torch_seed == {seed}
    """
    run(source, "--torch-seed=5", "--torch-seed-mode=per-test").assert_outcomes(passed=2)


def test_autoseed(run):
    source = SEEDED + "def test_it():\n    assert draws() == expected_draws(0)"
    run(source, "--torch-autoseed").assert_outcomes(passed=1)
    run(source).assert_outcomes(failed=1)


def test_only_a_seeded_failure_shows_the_seed(run):
    assert "torch seed: 9" in str(run("def test(torch_seed): 1 / 0", "--torch-seed=9").stdout)
    assert "torch seed" not in str(run("def test(): 1 / 0").stdout)


def test_bad_marker(run):
    result = run("import pytest\n@pytest.mark.torch_seed('1')\ndef test(): ...")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*torch_seed takes one 64-bit integer*"])
