"""Narrows the hidden states, heads, feed-forward layers and experts, and shortens the windows."""

from __future__ import annotations

import math
import re
from typing import Any

from pytest_torch._integrations.shrinking import rotary
from pytest_torch._integrations.shrinking.fields import Section, each, is_size, sizes_in

_MOST_EXPERTS, _MOST_ACTIVE, _WINDOW = 4, 2, 4

_MAIN_WIDTH = ("hidden_size", "d_model", "n_embd", "embed_dim", "dim", "hidden_dim")
_MAIN_HEADS = ("num_attention_heads", "num_heads", "n_head", "n_heads", "attention_heads")
_WIDTHS = r"(^|_)(sizes?|dims?|dimension|width|channels|units|upsample_groups|d_model|n_embd)($|_)"
_NOT_WIDTHS = (
    r"vocab|image_size|img_size|patch_size|kernel|window|chunk|block_size|position|codebook_size"
    r"|merge_size|feature_size$|feat_size|num_(input_)?channels|state_size|frame|crop"
    r"|mask_size|grid|pool_size"
)
_HEADS = r"(^|_)(heads|n_head)(_per_layer)?$"
_KV_HEADS = r"(key_value|kv)_\w*heads"
_HEAD_SIZES = (
    r"head_?dim$|^(d_kv|kv_channels|attention_head_size|rotary_dim|query_pre_attn_scalar)$"
    r"|(^|_)(d|dim)_head$"
)
_FEED_FORWARD = (
    r"intermediate_(size|dim)|ffn_(hidden_size|dim)|^(d_ff|dff|dim_ff|[dn]_inner|mlp_dim)$"
    r"|feed_?forward_(hidden_)?(size|dim)|dim_feedforward|linear_units"
)
_EXPERT_WIDTHS = r"(moe|expert)\w*_(size|dim)$"
_EXPERTS = r"(^|_)(n|num)_(local_|routed_)?experts$|zero_expert_num"
_ACTIVE = r"experts_per_tok|^moe_(k|top_?k)$|top_k_experts|selected_experts"
_WINDOWS = (
    r"sliding_window(_size)?$|^(attention_(window(_size)?|chunk_size)|local_(attention|radius))$"
)
_STAGE_WIDTHS = ("hidden_sizes", "embed_dims", "embed_dim")


def shrink(sections: list[Section], hidden: int, heads: int) -> None:
    """Fields that were equal stay equal, across sub-configs too: a projector meets both towers."""
    narrowed: dict[int, int] = {}
    for section in sections:
        narrowed |= _stage_widths(section, hidden) or dict.fromkeys(_main_widths(section), hidden)
    for section in sections:
        for fields in (section.new, *section.layer_overrides.values()):
            _narrow(section, fields, narrowed, hidden, heads)
        _state_space(section, hidden, hidden // heads)
        rotary.fit(section, hidden // heads)
        section.cap(_EXPERTS, _MOST_EXPERTS)
        section.cap(_ACTIVE, _MOST_ACTIVE)
        section.cap(r"^(n_group|num_expert_group)$", 2)
        section.cap(r"^topk_group$", 1)
        section.cap(r"lora_rank$|_per_layer_input$(?<!vocab_size_per_layer_input)", hidden // 2)
        section.cap(r"ngram_vocab_size_base|hash_\w+_vocab", 1024)
        if section.named("vocab_size"):  # In an image or a sound, a window is part of the geometry.
            section.cap(_WINDOWS + "|^window_size$", _WINDOW)


def _main_widths(section: Section) -> list[int]:
    if any(section.lists(r"^(depths|hidden_sizes)$")):
        return []
    towers = section.sizes(r"^((en|de)coder_hidden_(size|dim)|embed_dim|d_model)$")
    attends = any(section.sizes(_HEADS))
    return [w for w in (section.value(*_MAIN_WIDTH), *(v for _, v in towers if attends)) if w]


def _stage_widths(section: Section, hidden: int) -> dict[int, int]:
    """A model in stages keeps their proportions, and ends at the hidden size."""
    stages = next((v for name in _STAGE_WIDTHS for _, v in section.lists(f"^{name}$")), None)
    if (
        not stages
        and (depths := section.old.get("depths"))
        and (first := section.value("embed_dim"))
    ):
        stages = [first * 2**stage for stage in range(len(depths))]
    grouped = any(section.sizes(r"groups|patch_embed\w*_size"))
    if not stages or not all(map(is_size, stages)) or grouped or section.prefix:
        return {}
    first = max(8, stages[0] * hidden // max(stages) // 8 * 8)
    return {width: max(8, width * first // stages[0] // 8 * 8) for width in stages}


def _narrow(
    section: Section, fields: dict[str, Any], narrowed: dict[int, int], hidden: int, heads: int
) -> None:
    own, old_heads = _main_widths(section), section.value(*_MAIN_HEADS)
    old_head, staged = _old_head_size(section), bool(_stage_widths(section, hidden))

    def width(size: int) -> int:
        multiples = (size // w * hidden for w in own if size % w == 0 and size <= 4 * w)
        return narrowed.get(size) or next(multiples, size)

    def kv_heads(count: int) -> int:
        grouped = heads // 2 if heads % 2 == 0 else 1
        return heads if count >= old_heads else 1 if count == 1 else grouped

    def head_size(size: int) -> int:
        if not old_head or size == old_head:
            return hidden // heads
        return max(2, round(size * (hidden // heads) / old_head / 2) * 2)

    for name, value in list(fields.items()):
        if not (own or staged) and narrowed.keys().isdisjoint(sizes_in(value)):
            continue
        if re.search(_KV_HEADS, name):
            fields[name] = each(value, kv_heads)
        elif re.search(_HEADS, name) and not re.search(r"mamba|^(index|linear)", name):
            fields[name] = each(value, lambda count: math.gcd(count, 2) if staged else heads)
        elif re.search(_HEAD_SIZES, name) and not staged:
            fields[name] = each(value, head_size)
        elif re.search(_EXPERT_WIDTHS, name):
            fields[name] = each(value, lambda _: 2 * hidden)
        elif re.search(_FEED_FORWARD, name):
            fields[name] = each(value, lambda _: 4 * hidden)
        elif re.search(_WIDTHS, name) and not re.search(_NOT_WIDTHS, name):
            fields[name] = each(value, width)
    if "qk_head_dim" in fields:
        fields["qk_head_dim"] = fields["qk_nope_head_dim"] + fields["qk_rope_head_dim"]
    section.cap(r"^(index\w*|linear_num)\w*_heads$", heads)
    if fields.get("linear_num_value_heads", 0) > fields.get("linear_num_key_heads", 0) > 0:
        fields["linear_num_value_heads"] = 2 * fields["linear_num_key_heads"]


def _old_head_size(section: Section) -> int:
    """Latent attention calls its rotary part ``head_dim``."""
    latent = section.value("v_head_dim") if section.named("qk_rope_head_dim") else 0
    heads = section.value(*_MAIN_HEADS)
    derived = section.value("embed_dim", *_MAIN_WIDTH) // heads if heads else 0
    return latent or section.value("head_dim", "d_kv", "kv_channels") or derived


def _state_space(section: Section, hidden: int, head_size: int) -> None:
    """The heads of a Mamba layer must fill its inner width exactly."""
    if not (expand := section.value("mamba_expand", "expand")):
        return
    own = "" if any(section.sizes("mamba")) else "|^(head_dim|num_heads|intermediate_size)$"
    inner = expand * hidden
    for name, _ in section.sizes(r"mamba\w*(head|d_ssm)" + own):
        count = inner // head_size if name.endswith("heads") else head_size
        section.new[name] = count if "head" in name else inner
    section.cap(r"n_?groups$", 2)
    section.cap(r"d_state$|state_size$|(dt|time_step)_rank$", 16)
    section.cap(r"^(mamba_)?chunk_size$", 8)
