"""Keeps a few layers: the first, and enough others to hold each kind."""

from __future__ import annotations

import bisect
import re
from collections.abc import Hashable
from typing import Any

from pytest_torch._integrations.shrinking.fields import Section

_DEPTH = (
    r"num_hidden_layers$|^(n|num)_layers?$|^(layers|depth)$|(?<!sparse_)(en|de)coder_(num_)?layers$"
)
_OTHER_DEPTHS = (
    r"^(depths|num_(global|spatial|temporal)_layers|[lrx]_layers|block_sizes|resampler_depth"
    r"|num_self_attends_per_block)$"
)
# Every n-th layer is of another kind.
_PERIODS = (
    r"layer_(period|interval|step|freq)|every_n_layers|window_pattern|attention_interval"
    r"|sparse_step|layer_group_size"
)
_FIRST_OF_A_KIND = r"layer_offset$|^num_sparse_\w+_layers$"
# That many layers at the start, or at the end, are of another kind.
_LEADING = (
    r"first_k_|^num_dense_layers|max_window_layers|layer_(start|end)_index|^num_first_\w+_layers"
)
_TRAILING = r"^num_(kv_shared|last_\w+)_layers"
# Lists of layers: those whose outputs are used, and those of another kind.
_TAPS = (
    r"out_indices|deepstack|extract_layers|intermediate_\w+_(ids|indices)|target_layer|summary_idxs"
)
_MEMBERS = r"layers$|(layer|block|attn)\w*_(ids|idxs?|indexes|indices)$|blocks$"


def shrink(section: Section, layers: int) -> None:
    if any(period > 1 for _, period in section.sizes(_PERIODS)):
        layers = max(layers, 2)
    section.cap(_PERIODS, 2)
    section.cap(_FIRST_OF_A_KIND, 1)
    section.cap(_OTHER_DEPTHS, layers)
    depths = dict(section.sizes(_DEPTH))
    main = section.value("num_hidden_layers", *depths)
    for depth in set(depths.values()):
        kept = _keep(section, depth, layers) if depth == main else range(min(depth, layers))
        section.new.update({name: len(kept) for name in depths if depths[name] == depth})
    if not depths:  # These point into a sub-config's layers.
        section.cap(r"feature_layer|target_layers", layers - 1)


def _keep(section: Section, depth: int, layers: int) -> list[int]:
    """Chooses the layers, and rewrites each field that speaks of single ones."""
    lists = dict(section.lists())
    taps = {k: v for k, v in lists.items() if re.search(_TAPS, k) and _are_layers(v, depth + 1)}
    members = {
        name: value
        for name, value in lists.items()
        if re.search(_MEMBERS, name) and name not in taps and _are_layers(value, depth)
    }
    per_layer = {
        name: value
        for name, value in lists.items()
        if len(value) == depth and name not in taps | members and not _is_of_something_else(name)
    }
    leading, trailing = dict(section.sizes(_LEADING)), dict(section.sizes(_TRAILING))

    def traits(layer: int) -> set[Hashable]:
        found = {k: repr(v[layer]) for k, v in per_layer.items() if len(set(map(repr, v))) <= 4}
        found |= {name: str(layer in value) for name, value in members.items()}
        found |= {name: str(layer < count) for name, count in leading.items()}
        found["overrides"] = repr(section.layer_overrides.get(layer))
        # A layer that shares keys and values needs an earlier one of its own type.
        shares = {(k, layer >= depth - n, found.get("layer_types")) for k, n in trailing.items()}
        return {*found.items(), *shares}

    kept = _cover(
        [traits(layer) for layer in range(depth)], max(layers, *map(len, taps.values()), 1)
    )
    new = section.new
    for name, value in per_layer.items():
        points_back = "source_layers" in name
        chosen = [_position(kept, value[i]) if points_back else value[i] for i in kept]
        new[name] = type(value)(chosen)
    for name, value in members.items():
        new[name] = type(value)(at for at, layer in enumerate(kept) if layer in value)
    for name, value in taps.items():
        end = len(kept) + (name == "_out_indices")  # A backbone's stage 0 is its stem.
        new[name] = type(value)(range(end - len(value), end))
    new.update({name: sum(i < count for i in kept) for name, count in leading.items()})
    new.update({name: sum(i >= depth - count for i in kept) for name, count in trailing.items()})
    if overrides := section.layer_overrides:
        moved = {at: overrides[layer] for at, layer in enumerate(kept) if layer in overrides}
        overrides.clear()
        overrides.update(moved)
    _rewrite_summaries(section, depth, len(kept))
    return kept


def _cover(traits: list[set[Hashable]], least: int) -> list[int]:
    kept, missing = [0], set().union(*traits) - traits[0]
    while missing:
        kept.append(max(range(len(traits)), key=lambda layer: len(traits[layer] & missing)))
        missing -= traits[kept[-1]]
    spare = [layer for layer in range(len(traits)) if layer not in kept]
    return sorted(kept + spare[: max(0, least - len(kept))])


def _rewrite_summaries(section: Section, depth: int, kept: int) -> None:
    """The fields that restate the list of layers in another form."""
    new = section.new
    if len(new.get("stage_names") or ()) == depth + 1:
        new["stage_names"] = new["stage_names"][: kept + 1]
        if new.get("_out_indices"):
            new["_out_features"] = [new["stage_names"][i] for i in new["_out_indices"]]
    if "attention_types" in new and "attention_layers" in new:
        new["attention_types"] = [[list(new["attention_layers"]), 1]]


def _are_layers(value: Any, depth: int) -> bool:
    numbers = all(type(item) is int and 0 <= item < depth for item in value)
    return numbers and len(set(value)) == len(value)


def _is_of_something_else(name: str) -> bool:
    """Lists that are as long as the model is deep only by chance."""
    return bool(
        re.search(r"conv_|tdnn|_token|ratios|architectures|image_|patch_|stage_names", name)
    )


def _position(kept: list[int], layer: Any) -> Any:
    return (
        max(0, bisect.bisect_right(kept, layer) - 1) if type(layer) is int and layer > 0 else layer
    )
