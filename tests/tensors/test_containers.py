"""What a tree opens, and what counts as the same structure."""

import collections
import copy
import types

import numpy as np
import pytest
import torch

from pytest_torch import assert_outputs_close
from support.failures import trees_differ
from support.holders import EqualByName, Pair, Plain, cache, cyclic, deep, holders
from support.tensors import (
    NAN,
    ramp,
    tensor,
)


@holders
def test_holder_equal(hold):
    assert_outputs_close(hold(ramp(3)), hold(ramp(3)))


@holders
def test_holder_different(hold):
    trees_differ(hold(ramp(3)), hold(ramp(3) + 1))


def test_policy_custom_eq_does_not_hide_tensors():
    trees_differ(EqualByName(ramp(3)), EqualByName(ramp(3) + 1))


def test_holder_does_not_broadcast():
    trees_differ(types.SimpleNamespace(x=torch.ones(1)), types.SimpleNamespace(x=torch.ones(1, 1)))


def test_same_holder_with_nan_and_equal_nan_false():
    holder = Plain(tensor([NAN]))
    trees_differ(holder, holder, equal_nan=False)


def test_unrelated_objects_without_tensors_differ():
    trees_differ([object()], [object()])


def test_dict_order_is_ignored():
    assert_outputs_close(
        collections.OrderedDict(a=tensor(1), b=tensor(2)),
        collections.OrderedDict(b=tensor(2), a=tensor(1)),
    )


def test_missing_and_extra_keys():
    trees_differ({"a": tensor(1)}, {"a": tensor(1), "b": None})
    trees_differ({"a": tensor(1), "b": {}}, {"a": tensor(1)})


def test_int_key_is_not_a_string_key():
    trees_differ({1: tensor(1)}, {"1": tensor(1)})


def test_equal_keys_with_different_reprs():
    assert_outputs_close({np.int64(1): tensor(1)}, {1: tensor(1)})


def test_distinct_keys_with_the_same_repr():
    """The shape of ``optimizer.state`` for two zero-initialised parameters."""
    p, q = torch.nn.Parameter(torch.zeros(2)), torch.nn.Parameter(torch.zeros(2))
    trees_differ({p: tensor(1), q: tensor(5)}, {p: tensor(999), q: tensor(5)})


def test_defaultdict_is_not_filled_in():
    actual = collections.defaultdict(list)
    trees_differ(actual, {"a": []})
    assert not actual


def test_tuple_equals_list():
    assert_outputs_close((tensor(1), [tensor(2)]), [tensor(1), (tensor(2),)])


def test_sequence_length():
    trees_differ([tensor(1)], [tensor(1), tensor(1)])


@pytest.mark.parametrize(
    "a, e", [([], {}), ([[]], []), ([], None), ({0: 1}, [1]), ("ab", ["a", "b"])], ids=repr
)
def test_structure_change(a, e):
    trees_differ(a, e)


def test_policy_namedtuple_is_not_a_plain_tuple():
    trees_differ(Pair(tensor(1), tensor(2)), (tensor(1), tensor(2)))


def test_torch_return_type():
    assert_outputs_close(ramp(2, 3).max(1), (tensor([2, 5]), tensor([2, 2], "int64")))


def test_sets():
    assert_outputs_close({"s": {1, 2, 3}}, {"s": {3, 2, 1}})
    trees_differ({"s": {1, 2}}, {"s": {1, 3}})


def test_sets_of_different_tensors():
    trees_differ({tensor([1])}, {tensor([2])})


def test_shared_child_is_compared_each_time():
    shared = [tensor(1)]
    trees_differ([shared, shared], [[tensor(1)], [tensor(2)]])


def test_cyclic():
    assert_outputs_close(cyclic(tensor(1)), cyclic(tensor(1)))
    trees_differ(cyclic(tensor(1)), cyclic(tensor(2)))


def test_very_deep():
    assert_outputs_close(deep(tensor(1)), deep(tensor(1)))
    trees_differ(deep(tensor(1)), deep(tensor(2)))


def test_nesting_past_the_limit_is_refused_clearly():
    with pytest.raises(ValueError, match="nest"):
        assert_outputs_close(deep(tensor(1), 100_000), deep(tensor(1), 100_000))


def test_model_output():
    make = pytest.importorskip("transformers.modeling_outputs").CausalLMOutputWithPast
    assert_outputs_close(make(logits=ramp(3)), {"logits": ramp(3)})
    trees_differ(make(logits=ramp(3)), make(logits=ramp(3) + 1))


def test_cache_equal():
    assert_outputs_close({"past": cache(ramp(3))}, {"past": cache(ramp(3))})


def test_cache_different():
    trees_differ({"past": cache(ramp(3))}, {"past": cache(ramp(3) + 1)})


def test_causal_lm_output_equals_a_second_run():
    hf = pytest.importorskip("transformers")
    config = hf.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=16, n_positions=8)
    model, ids = hf.GPT2LMHeadModel(config).eval(), tensor([[1, 2, 3]], "int64")
    with torch.no_grad():
        assert_outputs_close(model(ids), copy.deepcopy(model)(ids))
