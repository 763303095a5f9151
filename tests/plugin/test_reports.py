"""Heatmaps and GitHub annotations of failures."""

from pytest_torch import github_annotation


def test_heatmap_of_each_mismatch_that_fails_the_test(run, pytester):
    source = """
        import pytest, torch, pytest_torch as pt

        x = torch.zeros(4, 4)

        def test_expected_failure():
            with pytest.raises(AssertionError):
                pt.assert_tensors_close(x, x + 1)

        def test_it():
            pt.assert_outputs_close({"a": x + 1, "b": x, "c": x / 0}, dict.fromkeys("abc", x))
    """
    result = run(source, "--torch-failure-artifacts=maps")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["output?'a'?: *.1.png", "output?'c'?: *.2.png"])
    assert [path.read_bytes()[:4] for path in (pytester.path / "maps").iterdir()] == [
        b"\x89PNG"
    ] * 2


def test_annotation_is_escaped():
    line = github_annotation(title="a::b,c", message="5%\r\n::stop", file="x,y.py", line=3)
    assert line == "::error file=x%2Cy.py,line=3,title=a%3A%3Ab%2Cc::5%25%0D%0A::stop"


def test_one_annotation_for_each_failure(run, pytester, monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    pytester.makepyfile(test_broken="import nothing_of_this_name")
    source = "def test_fine(): ...\ndef test_it():\n    raise ValueError('a\\nb')"
    result = run(source, "--torch-github-annotations", "--continue-on-collection-errors")
    failure, error = (line for line in result.outlines if line.startswith("::"))
    title = "test_it.py%3A%3Atest_it"
    assert failure == f"::error file=test_it.py,line=3,title={title}::ValueError: a%0Ab"
    assert error.startswith("::error file=test_broken.py")
    assert "::error" not in str(run(source).stdout)


def test_page_of_a_divergence_that_fails_the_test(run, pytester):
    source = """
        import torch, pytest_torch as pt

        def test_it():
            assert not pt.localize_divergence(torch.nn.ReLU(), torch.nn.Tanh(), torch.ones(2)).first
    """
    run(source, "--torch-failure-artifacts=out").stdout.fnmatch_lines(["divergence: *.1.html"])
    assert "Divergence at" in next((pytester.path / "out").iterdir()).read_text()
