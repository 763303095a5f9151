"""Nothing that holds a tensor passes unread, and no harmless attribute raises a false alarm."""

import collections
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import threading

import numpy as np
import pytest
import torch
import transformers
from torch.utils import _pytree as pytree

from pytest_torch import assert_finite, assert_outputs_close
from pytest_torch._tensors.trees import MAX_DEPTH
from support.failures import not_finite, trees_differ
from support.holders import EqualByName, Plain, Record, Slotted, deep
from support.tensors import NAN, ramp, tensor


class Registered:
    def __init__(self, child, context=None):
        self.child, self.context, self.serial = child, context, object()


pytree.register_pytree_node(
    Registered,
    lambda node: ([node.child], node.context),
    lambda children, context: Registered(*children, context),
)


class ListWithAttributes(list):
    pass


class PrivateSlot(Slotted):
    __slots__ = ("__hidden", "unset")

    def __init__(self, x):
        self.__hidden = x


@dataclasses.dataclass
class NotCompared:
    x: object = dataclasses.field(compare=False)


def attached(container, x):
    container.extra = x
    return container


def module_with(register):
    def make(x):
        inner = torch.nn.Identity()
        register(inner, x)
        return torch.nn.Sequential(inner)

    return make


def object_array(x):
    array = np.empty(1, object)
    array[0] = x
    return array


HIDING_PLACES = {
    "pytree child": Registered,
    "pytree context": lambda x: Registered(0, x),
    "beside a pytree's children": lambda x: attached(Registered(0), x),
    "beside a dataclass's fields": lambda x: attached(Record(0), x),
    "beside a list's items": lambda x: attached(ListWithAttributes([0]), x),
    "beside a mapping's items": lambda x: attached(collections.OrderedDict(a=0), [x]),
    "field left out of ==": NotCompared,
    "private slot": PrivateSlot,
    "deep under a custom ==": lambda x: EqualByName({"a": [Plain(x)]}),
    "closure": lambda x: lambda: x,
    "partial": lambda x: functools.partial(torch.add, other=x),
    "bound method": lambda x: Plain(x).__init__,
    "exception": ValueError,
    "object array": object_array,
    "structured array": lambda x: np.rec.fromarrays([x.numpy()], names="a"),
    "masked array": lambda x: np.ma.array(x.numpy(), mask=[True, False, False]),
    "iterator": lambda x: iter([x]),
    "dict items": lambda x: {"a": x}.items(),
    "frozenset of tuples": lambda x: frozenset({(x, 1), (torch.ones(1), 2), 3}),
    "parameter": module_with(lambda m, x: setattr(m, "w", torch.nn.Parameter(x))),
    "unsaved buffer": module_with(lambda m, x: m.register_buffer("b", x, persistent=False)),
    "module attribute": module_with(lambda m, x: setattr(m, "table", [x])),
    "packed sequence": lambda x: torch.nn.utils.rnn.pack_sequence([x]),
}


@pytest.mark.parametrize("hide", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_hidden_tensor_is_read(hide):
    assert_outputs_close(hide(ramp(3)), hide(ramp(3) + 1e-6))
    assert "1 problem(s)" in trees_differ(hide(ramp(3)), hide(tensor([0, 1, 9])))
    assert_finite(hide(ramp(3)))
    not_finite(hide(tensor([0, 1, NAN])))


def test_registered_node_compares_its_context():
    assert "context" in trees_differ(Registered(ramp(2), "a"), Registered(ramp(2), "b"))


def test_packed_weights_of_a_quantized_module():
    def quantized(weight):
        layer = torch.ao.nn.quantized.Linear(2, 2)
        layer.set_weight_bias(torch.quantize_per_tensor(weight, 0.5, 0, torch.qint8), None)
        return layer

    assert_outputs_close(quantized(ramp(2, 2)), quantized(ramp(2, 2)))
    trees_differ(quantized(ramp(2, 2)), quantized(ramp(2, 2) + 1))


def test_qint32_keeps_neighbouring_codes_apart():
    def quantized(code):
        return torch._make_per_tensor_quantized_tensor(tensor([code], "int32"), 1.0, 0)

    trees_differ(quantized(2**30 + 1), quantized(2**30), rtol=0, atol=0.5)


def test_shared_helpers_beside_a_tensor_are_no_difference():
    helpers = [logging.getLogger("x"), threading.Lock(), enum.Enum("Mode", "a").a, torch.relu, np]
    assert_outputs_close(Plain([ramp(2), *helpers]), Plain([ramp(2), *helpers]))


def test_objects_whose_state_cannot_be_seen_do_not_pass():
    trees_differ([torch.Generator().manual_seed(1)], [torch.Generator().manual_seed(2)])
    trees_differ([lambda: 1], [lambda: 2])


def test_ambiguous_equality_names_the_path():
    class Elementwise:
        def __eq__(self, other):
            return np.array([True, False])

    with pytest.raises(ValueError, match=r"Elementwise at output\['a'\]"):
        assert_outputs_close({"a": Elementwise()}, {"a": Elementwise()})


def test_one_iterator_on_both_sides():
    both = iter([ramp(2)])
    assert_outputs_close(both, both)


def test_endless_iterator_is_refused():
    with pytest.raises(ValueError, match="more than 1,000,000 items"):
        assert_finite(itertools.count())


def test_the_nesting_limit_is_as_stated():
    assert_outputs_close(deep(ramp(1), MAX_DEPTH), deep(ramp(1), MAX_DEPTH))
    for check in (assert_finite, lambda tree: assert_outputs_close(tree, tree)):
        with pytest.raises(ValueError, match=f"nested more than {MAX_DEPTH}"):
            check(deep(ramp(1), MAX_DEPTH + 1))


def test_shared_subtrees_are_walked_once():
    def doubling(leaf):
        return functools.reduce(lambda tree, _: [tree, tree], range(100), leaf)

    assert_outputs_close(doubling(ramp(1)), doubling(ramp(1)))
    trees_differ(doubling(ramp(1)), doubling(ramp(1) + 1))
    assert_finite(doubling(ramp(1)))


def test_numpy_arrays_without_a_torch_dtype():
    trees_differ([np.array(["a", "b"])], [np.array(["a", "c"])])
    trees_differ([np.array([1], "m8[s]")], [np.array([1], "m8[ms]")])
    assert_outputs_close([np.array([1], np.longdouble)], [np.array([1 + 1e-9], np.longdouble)])
    trees_differ([np.array([1], np.longdouble)], [np.array([2], np.longdouble)])
    assert_outputs_close([np.array(1.0)], [np.array(1.0)])


SMALL = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "pad_token_id": 0}
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 32}
ARCHITECTURES = {
    "llama": SMALL | ATTENTION,
    "mistral": SMALL | ATTENTION | {"sliding_window": 3},
    "mamba": SMALL | {"state_size": 4},
    "t5": {"vocab_size": 32, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2},
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_caches_of_real_models(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **ARCHITECTURES[name])
    model, ids = transformers.AutoModel.from_config(config).eval(), torch.randint(1, 32, (2, 6))
    inputs = {"input_ids": ids} | ({"decoder_input_ids": ids} if name == "t5" else {})
    with torch.no_grad():
        first, second = (
            model(**inputs, use_cache=True),
            copy.deepcopy(model)(**inputs, use_cache=True),
        )
    assert_outputs_close(first, second)
    assert_finite(first)

    (key,) = (key for key, value in second.items() if isinstance(value, transformers.Cache))
    layer = getattr(second[key], "cross_attention_cache", second[key]).layers[-1]
    stored = next(t for t in pytree.tree_leaves(vars(layer)) if torch.is_tensor(t) and t.ndim > 2)
    stored[(0,) * stored.ndim] = NAN
    assert f"output['{key}']" in trees_differ(first, second)
    not_finite(second)


def test_optimizers_of_two_copies_of_a_model():
    def stepped(model, scale):
        optimizer = torch.optim.Adam(model.parameters())
        model(scale * torch.ones(2)).sum().backward()
        optimizer.step()
        return optimizer

    model = torch.nn.Linear(2, 2)
    first, second, third = (stepped(copy.deepcopy(model), scale) for scale in (1, 1, 2))
    assert_outputs_close(first, second)
    assert "['exp_avg']" in trees_differ(first.state, third.state)


def test_tensor_keys_pair_by_identity_and_then_by_order():
    p, q = ramp(2), ramp(2)
    assert_outputs_close({p: 1, q: 2}, {q: 2, p: 1})
    trees_differ({p: 1}, {p + 1: 1})
    trees_differ({p: 1}, {p: 1, q: 1})


def test_property_cached_on_one_side_only():
    used, fresh = (torch.distributions.Categorical(logits=ramp(3)) for _ in range(2))
    used.probs[0] += 0
    assert_outputs_close(used, fresh)
    used.probs[0] += 1
    assert "probs" in trees_differ(torch.distributions.Categorical(logits=ramp(3)), used)


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_masked_tensor_is_its_mask_and_what_that_shows():
    def masked(values, mask):
        return torch.masked.masked_tensor(tensor(values), tensor(mask, "bool"))

    assert_outputs_close(masked([1, 2], [1, 0]), masked([1, 3], [1, 0]))
    trees_differ(masked([1, 2], [1, 1]), masked([1, 3], [1, 1]))
    trees_differ(masked([1, 0], [1, 1]), masked([1, 0], [1, 0]))
