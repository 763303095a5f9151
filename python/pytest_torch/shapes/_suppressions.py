"""Applies ``# torchtyc: ignore`` comments."""

from __future__ import annotations

import contextlib
import io
import re
import tokenize
from collections.abc import Iterator

from pytest_torch.shapes._common.findings import RULES, Finding, Span

COMMENT = re.compile(r"#\s*torchtyc:\s*ignore(?:\s*\[(?P<rules>[^\]]*)\]|(?![\w-]|\s*\[))", re.I)


def apply(findings: list[Finding], text: str, traced: bool) -> list[Finding]:
    """A comment is called unused only if the file was ``traced`` to its end."""
    kept = dict.fromkeys(findings)
    for span, rules in _comments(text) if "torchtyc" in text.lower() else ():
        hidden = [
            finding
            for finding in findings
            if finding.span.line <= span.line <= (finding.span.end_line or finding.span.line)
            and (rules is None or finding.rule in rules)
        ]
        for finding in hidden:
            kept.pop(finding, None)
        if traced and rules is not None and not hidden and "suppression-unused" not in rules:
            unknown = "".join(f"; there is no rule {rule!r}" for rule in rules if rule not in RULES)
            message = f"ignore[{', '.join(rules)}] hides nothing{unknown}"
            kept[Finding("suppression-unused", message, span)] = None
    return list(kept)


def _comments(text: str) -> Iterator[tuple[Span, list[str] | None]]:
    with contextlib.suppress(tokenize.TokenError, SyntaxError):  # The lint pass reports those.
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT and (found := COMMENT.search(token.string)):
                line, column = token.start
                span = Span(line - 1, column + found.start(), line - 1, column + found.end())
                listed = found["rules"]
                yield span, None if listed is None else listed.lower().replace(",", " ").split()
