"""torch.compile: parity, graph breaks and recompilations."""

import pytest
import torch
from torch import nn

import pytest_torch as pt
from support.failures import rejects
from support.models import Wrapped, mlp

pytestmark = pytest.mark.usefixtures("torch_seed")


def test_inductor():
    pt.assert_compile_parity(mlp(), torch.randn(3, 4))
    forked = Wrapped(lambda layer, x: layer(x) + torch.compiler.is_compiling())
    assert "differs from eager (call 1" in rejects(
        pt.assert_compile_parity, forked, torch.randn(3, 4)
    )


def test_every_call_is_checked():
    def wrong_later(graph, _):
        offsets = iter([0, 1])
        return lambda *args: [output + next(offsets) for output in graph(*args)]

    message = rejects(pt.assert_compile_parity, mlp(), torch.randn(3, 4), backend=wrong_later)
    assert "call 2 of 2" in message


def test_a_failing_compiler_is_not_hidden():
    with torch._dynamo.config.patch(suppress_errors=True):
        message = rejects(
            pt.assert_compile_parity, mlp(), torch.ones(4), backend=lambda g, i: 1 / 0
        )
    assert "ZeroDivisionError" in message


def test_dropout_gets_a_hint():
    model = mlp(nn.Dropout()).train()
    message = rejects(pt.assert_compile_parity, model, torch.randn(3, 4), backend="eager")
    assert "hint: this passes after model.eval()" in message


def test_switched_off_dynamo_skips(monkeypatch):
    assert pt.is_compile_supported()
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    with pytest.raises(pytest.skip.Exception):
        pt.assert_compile_parity(mlp(), torch.ones(4))


def test_graph_breaks():
    def branching(layer, x):
        return layer(x) if x.sum() > 0 else x

    pt.assert_no_graph_breaks(mlp(), torch.ones(4))
    message = rejects(pt.assert_no_graph_breaks, Wrapped(branching), torch.ones(4))
    assert "graph break" in message and "if x.sum() > 0" in message


def test_recompiles():
    model, sizes = mlp(), [torch.randn(n, 4) for n in (3, 5, 7)]
    assert pt.assert_no_recompiles(model, sizes[0], torch.randn(3, 4)) == 0
    assert pt.assert_no_recompiles(model, *sizes, max_recompiles=1) == 1
    message = rejects(pt.assert_no_recompiles, model, *sizes)
    assert "recompiled 1 time(s)" in message and "size mismatch" in message


def test_recompiles_are_counted_past_the_cache_limit():
    calls = [(torch.ones(4), str(number)) for number in range(12)]
    assert pt.assert_no_recompiles(lambda x, s: x + int(s), *calls, max_recompiles=99) == 11
