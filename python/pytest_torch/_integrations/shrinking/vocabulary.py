"""Changes the vocabulary, and moves the special tokens into it."""

from __future__ import annotations

import re

from pytest_torch._integrations.shrinking.fields import Section, each, sizes_in

_TOKEN_IDS = r"token_(ids?|index|indices)$|suppress_tokens$|^(pad|bos|eos|unk|mask)_index$"


def shrink(sections: list[Section], size: int) -> None:
    """Tokens that were distinct stay so. Other vocabularies, such as an audio codec's, stay."""
    main = max((section.value("vocab_size") for section in sections), default=0)
    fields = [(s, name) for s in sections for name in s.old if re.search(_TOKEN_IDS, name)]
    named = (section.old[name] for section, name in fields if not name.endswith("suppress_tokens"))
    special = {token for value in named for token in sizes_in(value)}
    free = (token for token in reversed(range(size)) if token not in special)
    moved = {
        token: next(free, size - 1) for token in sorted(special, reverse=True) if token >= size
    }
    for section, name in fields:
        value = section.old[name]
        if name.endswith("suppress_tokens") and value:
            value = [token for token in value if token < size or token in moved]
        section.new[name] = each(value, lambda token: moved.get(token, token))
    for section in sections:
        for name, old in section.sizes(r"vocab_size|^n_words$"):
            if old == main or (name.startswith(("vocab_size", "unpadded")) and old > main // 2):
                section.new[name] = size
