import pytest

EINOPS = {
    'einops.rearrange(x, "batch seq -> seq batch")': None,
    'einops.repeat(x, "b s -> b s (n 2)", n=3)': None,
    'einops.repeat(x, "b s -> b s n", **sizes)': None,
    'einops.einsum(*x, "a b, b c -> a c")': None,
    'einops.rearrange(x, "batch seq2 -> seq2 batch")': None,
    'np.einsum("ab", x)': None,
    'einops.rearrange(x, "b s > s b")': "einops-pattern",
    'einops.rearrange(x, "b (s -> s b")': "einops-pattern",
    'einops.reduce(x, pattern="b ((s)) -> b")': "einops-pattern",
    'einops.einsum(x, "a b, b c -> a c")': "einops-pattern",
    'einops.rearrange(x, "b s -> b t")': "einops-unknown-axis",
    'einops.layers.torch.Rearrange("b s -> b t")': "einops-unknown-axis",
    'einops.rearrange(x, "bacth seq -> seq bacth")': "einops-unknown-axis",
}


@pytest.mark.parametrize("call", EINOPS)
def test_einops(project, call):
    project.code(f'def f(x: Float[Tensor, "batch seq"]) -> None:\n    lambda: {call}')
    assert project.rules() == [EINOPS[call]] * bool(EINOPS[call])


def test_einops_can_be_turned_off(project):
    project.code('def f(x): return einops.rearrange(x, "a")')
    assert project.rules() == ["einops-pattern"]
    project.configure("einops = false")
    assert project.rules() == []


def test_remarks(project):
    project.code("""
        class M(nn.Module):
            def forward(self, x): return x
        def f(x: Float[Tensor, "lone d"], y: Float[Tensor, "d"]): return x
    """)
    assert project.rules() == ["missing-annotation", "anonymous-return"]
    assert project.rules("--enable=unused-dim").count("unused-dim") == 1


def test_a_file_without_shapes_is_not_imported(project):
    project.code("raise SystemExit(1)\nclass M:\n    def forward(self, x): return x")
    assert project.rules() == []


def test_ignore_comments(project):
    project.code("""
        def a(x: Float[Tensor, "d"]) -> Float[Tensor, "2"]:  # torchtyc: ignore
            return x
        def b(x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
            return (x
                @ x.view(1, -1))  # TorchTyc: Ignore[dtype-mismatch, trace-error]
        def c(x: Float[Tensor, "d"]) -> Float[Tensor, ""]:  # torchtyc: ignore[rank-mismatsh]
            return x if "# torchtyc: ignore[trace-error]" else x
    """)
    mismatch, unused = project.report()["diagnostics"]
    assert (mismatch["rule"], mismatch["function"]) == ("rank-mismatch", "c")
    assert unused["rule"] == "suppression-unused" and "no rule 'rank-mismatsh'" in unused["message"]


@pytest.mark.parametrize(
    ("imports", "annotation"),
    [
        ("from .kinds import Pair", "Pair"),
        ("from . import kinds", "kinds.Pair"),
        ("from pkg.kinds import *", "Pair"),
        ("from .kinds import F32, T", "F32[T, '2']"),
        ("import jaxtyping as jt, torch", "jt.Float[torch.Tensor, '2']"),
        ("import typing\nif typing.TYPE_CHECKING:\n    from .kinds import Pair", "'Pair'"),
    ],
)
def test_aliases_are_followed_through_the_project(project, imports, annotation):
    kinds = (
        "from jaxtyping import Float32 as F32\nfrom torch import Tensor as T\nPair = F32[T, '2']"
    )
    project.write("src/pkg/kinds.py", kinds)
    project.write(
        "src/pkg/m.py", f"{imports}\ndef f(x: {annotation}) -> {annotation}: return x[1:]"
    )
    assert project.rules() == ["shape-mismatch"]
