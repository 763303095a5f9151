"""Workflow commands for GitHub Actions."""

from __future__ import annotations

from pytest_torch._core.arguments import one_of

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def github_annotation(
    *,
    title: str,
    message: str,
    file: str | None = None,
    line: int | None = None,
    level: str = "error",
    column: int | None = None,
) -> str:
    """The line ``::error file=F,line=L,title=T::message``, with every part escaped."""
    one_of("level", level, ("error", "warning", "notice"))
    given = {"file": file, "line": line, "col": column, "title": title}
    parts = [f"{k}={str(v).translate(_IN_PROPERTY)}" for k, v in given.items() if v is not None]
    return f"::{level} {','.join(parts)}::{message.translate(_IN_MESSAGE)}"
