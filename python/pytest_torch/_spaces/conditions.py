"""The expressions of ``when=`` and of the parameter filter."""

from __future__ import annotations

import fnmatch
import functools
import operator
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from typing import Any

from pytest_torch._core.arguments import one_of

KEYS = ("platforms", "options", "testname", "keywords", "parameters")

_MOST_TOKENS = 200
_COMPARISON = re.compile(r"(\w+)(?:(<=|>=|==|!=|<|>|=)(.+))?")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def holds(when: Any, facts: Mapping[str, Collection[str]], parameters: Mapping[str, Any]) -> bool:
    """``facts`` has the words that each key but ``parameters`` is matched with."""
    if isinstance(when, str):
        when = dict(part.partition("=")[::2] for part in shlex.split(when))
    if not isinstance(when, Mapping | None):
        raise ValueError(f"when must be a dict or a string such as 'platforms=linux', got {when!r}")
    results = []
    for key, expression in (when or {}).items():
        one_of("key of when", key, KEYS)
        if key == "parameters":
            results.append(selects(expression, parameters))
        else:
            words = [word.lower() for word in facts[key]]
            results.append(_evaluate(expression, functools.partial(_matches, words)))
    return all(results)


def selects(expression: str, parameters: Mapping[str, Any]) -> bool:
    """An atom is ``name``, ``name=glob``, ``name!=glob`` or a comparison with a number."""
    compact = re.sub(r"\s*(<=|>=|==|!=|<|>|=)\s*", r"\1", str(expression))
    return _evaluate(compact, lambda atom: _compare(atom, parameters))


def _matches(words: list[str], glob: str) -> bool:
    return bool(fnmatch.filter(words, glob.lower()))


def _compare(atom: str, parameters: Mapping[str, Any]) -> bool:
    match = _COMPARISON.fullmatch(atom)
    name, sign, text = match.groups("") if match else ("", "", "")
    numeric = re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text)
    if not match or (sign in _ORDERS and not numeric):
        raise ValueError(f"cannot read {atom!r}; write it like cpus>1 or mode=fast*")
    if name not in parameters or not sign:
        return name in parameters
    value = parameters[name]
    is_number = isinstance(value, int | float)
    if sign in _ORDERS:
        return is_number and bool(_ORDERS[sign](value, float(text)))
    shown = f"{value:g}" if isinstance(value, float) else str(value)
    same = (is_number and numeric and value == float(text)) or fnmatch.fnmatchcase(shown, text)
    return bool(same) != (sign == "!=")


def _evaluate(expression: Any, atom: Callable[[str], bool]) -> bool:
    """Every atom is evaluated, so that a mistake shows whatever the others give."""
    tokens = re.findall(r"[()]|[^\s()]+", str(expression))[::-1]
    error = ValueError(f"cannot read the expression {expression!r}")

    def accept(token: str) -> bool:
        return tokens[-1:] == [token] and bool(tokens.pop())

    def either() -> bool:
        result = both()
        while accept("or"):
            result |= both()
        return result

    def both() -> bool:
        result = single()
        while accept("and"):
            result &= single()
        return result

    def single() -> bool:
        if accept("not"):
            return not single()
        if accept("("):
            result = either()
            if accept(")"):
                return result
        elif tokens and tokens[-1] not in ("and", "or", ")"):
            return atom(tokens.pop())
        raise error

    if len(tokens) > _MOST_TOKENS:
        raise ValueError(f"an expression may have at most {_MOST_TOKENS} words and brackets")
    result = either()
    if tokens:
        raise error
    return result
