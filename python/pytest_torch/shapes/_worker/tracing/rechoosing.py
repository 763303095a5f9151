"""Proposes other flags, strings, subclasses and optional values after a failure."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pytest_torch.shapes._common.outline import Function, constants
from pytest_torch.shapes._worker.tracing.failures import Failure
from pytest_torch.shapes._worker.tracing.trial import GRADIENTS, Trial
from pytest_torch.shapes._worker.tracing.world import Choice, Plan

_MOST_OPTIONS = 5
_MOST_STRINGS = 8


class Rechoosing:
    def __init__(self, trial: Trial, target: Function, methods: list[Function]) -> None:
        self._plan, self._failure = trial.plan, trial.failure
        self._choices = list(trial.world.choices.values())
        self._words = _words_around(trial.failure) if trial.failure else set()
        raising = trial.failure.functions if trial.failure else []
        self._related = [*raising, target, *methods]
        self.running = [*raising, target, *(m for m in methods if m.node.name == "__init__")]

    def at_failure(self) -> Iterator[Plan]:
        return self._other_options(c for c in self._choices if c.name in self._words)

    def guessed(self) -> Iterator[Plan]:
        return self._other_options(choice for choice in self._choices if choice.guessed)

    def nearby(self) -> Iterator[Plan]:
        unnamed = [c for c in self._choices if not c.name and c is not GRADIENTS]
        return self._other_options([*self._mentioned(), *unnamed])

    def tensors(self) -> Iterator[Plan]:
        """For an argument whose default will not do."""
        taking = (
            c for c in self._choices if c.varies and c.arrays and c.key not in self._plan.choices
        )
        return self._other_options(
            c for c in taking if '["' not in c.options[0] and c.options[0] != "None"
        )

    def subclasses(self) -> Iterator[Plan]:
        return self._other_options(choice for choice in self._choices if choice.key == "self")

    def missing_tensors(self) -> Iterator[Plan]:
        missing = self._choices if "NoneType" in self._words else ()
        return self._other_options(c for c in missing if c.arrays and c.name in self._words)

    def to_suit(self, key: str) -> Iterator[Plan]:
        """One member of a union may go with the same of other arguments, and with a flag."""
        plan = self._plan
        for choice in self._choices:
            if choice.varies and choice.arrays > 1:
                plan = plan.choosing(choice.key, self._plan.choices.get(key, 0))
        yield plan
        fields = (c for c in self._mentioned() if c.origin == "field" and "True" in c.options)
        yield from (plan.choosing(c.key, 1 - plan.choices.get(c.key, 0)) for c in fields)

    def _mentioned(self) -> list[Choice]:
        """Those that the running functions name, the nearest to the failure first."""
        line = self._failure.places[-1].line if self._failure and self._failure.places else 0
        distances: dict[str, tuple[int, int]] = {}
        for depth, function in enumerate(self.running):
            for node in (node for part in function.node.body for node in ast.walk(part)):
                if isinstance(node, ast.Name | ast.Attribute):
                    name, distance = _last_name(node), (depth, abs(node.lineno - line))
                    distances[name] = min(distance, distances.get(name, distance))
        named = (choice for choice in self._choices if choice.name in distances)
        return sorted(named, key=lambda choice: distances[choice.name])

    def _other_options(self, choices: Iterable[Choice]) -> Iterator[Plan]:
        plan = self._plan
        for choice in choices:
            if any(option[:1] in "'\"" for option in choice.options):
                told = self._failure.strings if self._failure and choice.name in self._words else []
                texts = filter(None, [*told, *_compared_with(choice.name, self._related)])
                for text in list(dict.fromkeys(texts))[:_MOST_STRINGS]:
                    yield replace(plan, values={**plan.values, choice.key: text})
            for option in range(min(len(choice.options), _MOST_OPTIONS)):
                if option != plan.choices.get(choice.key, 0):
                    yield plan.choosing(choice.key, option)


def _words_around(failure: Failure) -> set[str]:
    """In the failing statement, the conditions above it and the message."""
    texts = [str(failure.error)]
    for place, function in zip(failure.places[-1:], failure.functions, strict=False):
        branches = (node for node in ast.walk(function.node) if isinstance(node, ast.If))
        around = (n.test for n in branches if n.lineno <= place.line <= (n.end_lineno or 0))
        texts += [place.text, *map(ast.unparse, around)]
    return set(re.findall(r"\w+", " ".join(texts)))


def _compared_with(name: str, functions: list[Function]) -> Iterator[str]:
    for function in functions:
        for node in ast.walk(function.node):
            subject = getattr(node, "left", None) or getattr(node, "subject", None)
            if isinstance(node, ast.Compare | ast.Match) and _last_name(subject) == name:
                yield from (value for value in constants(node) if isinstance(value, str))


def _last_name(node: ast.AST | None) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
