"""Objects that hold a tensor."""

import collections
import dataclasses
import types

import pytest
import torch

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass
class Record:
    x: object


class Plain:
    def __init__(self, x):
        self.x = x


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


class EqualByName(Plain):
    def __eq__(self, other):
        return type(other) is type(self)


HOLDERS = {
    "dataclass": Record,
    "namedtuple": lambda x: Pair(x, None),
    "user_dict": lambda x: collections.UserDict(x=x),
    "deque": lambda x: collections.deque([x]),
    "namespace": lambda x: types.SimpleNamespace(x=x),
    "plain_object": Plain,
    "slots_object": Slotted,
    "distribution": lambda x: torch.distributions.Normal(x, 1.0, validate_args=False),
}
holders = pytest.mark.parametrize("hold", list(HOLDERS.values()), ids=list(HOLDERS))


def deep(leaf, depth=100):
    for _ in range(depth):
        leaf = [leaf]
    return leaf


def cyclic(x):
    node = {"x": x}
    node["self"] = node
    return node


def cache(x):
    made = pytest.importorskip("transformers").DynamicCache()
    made.update(torch.ones(1, 1, 3, 1), x.reshape(1, 1, 3, 1), 0)
    return made
