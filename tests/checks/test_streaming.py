"""assert_streaming_equivalent."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from pytest_torch import StreamingEquivalence, assert_streaming_equivalent
from support.failures import rejects

pytestmark = pytest.mark.usefixtures("torch_seed")


class RunningSum:
    def __init__(self):
        self.total = 0

    def reset(self):
        self.total = 0

    def __call__(self, x):
        sums = x.cumsum(1) + self.total
        self.total = sums[:, -1:]
        return sums


def failed(*args, **options):
    report = assert_streaming_equivalent(*args, raise_on_failure=False, **options)
    return [check.name for check in report.failures]


def cumulative(x):
    return x.cumsum(1)


def test_recurrent_layer_with_explicit_state():
    gru = nn.GRU(4, 4, batch_first=True)
    report = assert_streaming_equivalent(
        lambda x: gru(x)[0], gru, torch.randn(2, 20, 4), init_state=lambda: None
    )
    assert str(report).splitlines() == [
        "Streaming: 5 passed, 0 failed",
        *(f"  [PASS] chunked[{size}]" for size in (1, 7, 32)),
        "  [PASS] reset",
        "  [PASS] isolation",
    ]


def test_hidden_state():
    runner, x = RunningSum(), torch.randn(2, 20)
    assert not failed(cumulative, runner, x, reset=runner.reset)
    assert {"reset", "isolation"} <= set(failed(cumulative, runner, x, reset=lambda: None))
    assert failed(cumulative, cumulative, x, reset=runner.reset) == ["chunked[1]", "chunked[7]"]


def test_state_shared_between_requests_shows_only_when_they_interleave():
    runner = RunningSum()
    found = failed(
        cumulative, lambda x, s: (runner(x), s), torch.randn(2, 20), init_state=runner.reset
    )
    assert found == ["isolation"]


@pytest.mark.parametrize("by_name", [False, True])
def test_only_the_longest_inputs_are_cut(by_name):
    def step(x, gain, state):
        sums = x.cumsum(1) + state
        return {"y": sums * gain, "last": sums[:, -1:]}, sums[:, -1:]

    inputs = {"x": torch.randn(2, 20), "gain": torch.randn(2, 1)}
    inputs = inputs if by_name else tuple(inputs.values())
    assert not failed(lambda x, gain: step(x, gain, 0)[0], step, inputs, init_state=lambda: 0)


def test_ignored_positions():
    def blur(x):
        return F.avg_pool1d(x, 3, 1, 1)

    def outcome(rule):
        options = {"seq_dim": -1, "chunk_sizes": [5], "checks": ["chunked"], "equivalence": rule}
        return failed(blur, blur, torch.randn(2, 3, 20), **options)

    edges = StreamingEquivalence(skip_first=1, skip_last=1)
    assert not outcome(edges) and not outcome({5: edges}) and not outcome({"default": edges})
    assert outcome(StreamingEquivalence(skip_first=1)) and outcome({7: edges})
    assert not outcome(StreamingEquivalence(skip_warmup=16))
    assert outcome(StreamingEquivalence(skip_warmup=15))
    assert not outcome(lambda full, streamed, size: full.shape == streamed.shape)
    assert outcome(lambda full, streamed, size: torch.equal(full, streamed))
    with pytest.raises(ValueError, match="ignores every position"):
        outcome(StreamingEquivalence(skip_first=5))


def test_combine():
    runner, x = lambda x: x.sum(1), torch.randn(2, 20)
    assert not failed(runner, runner, x, checks="chunked", combine=sum)
    assert failed(runner, runner, x, checks="chunked")


@pytest.mark.parametrize("offset", [True, False])
def test_causal_mask_must_start_after_the_cached_keys(offset):
    def decode(x, cache):
        keys = x if cache is None else torch.cat([cache, x], 1)
        visible = torch.ones(x.size(1), keys.size(1), dtype=torch.bool)
        visible = visible.tril(offset * (keys.size(1) - x.size(1)))
        return F.scaled_dot_product_attention(x, keys, keys, visible), keys

    arguments = (lambda x: decode(x, None)[0], decode, torch.randn(2, 12, 8))
    if offset:
        assert assert_streaming_equivalent(*arguments, init_state=lambda: None).ok
    else:
        message = rejects(assert_streaming_equivalent, *arguments, init_state=lambda: None)
        assert "[FAIL] chunked[7]" in message


@pytest.mark.parametrize(
    "options",
    [{}, {"reset": print, "init_state": print}, {"reset": print, "chunk_sizes": [20]}],
    ids=["no state", "both", "no cut"],
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=r"either reset=|no chunk size"):
        assert_streaming_equivalent(cumulative, cumulative, torch.ones(2, 20), **options)
