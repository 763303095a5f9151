"""One call of one target, with the arguments that a plan gives."""

from __future__ import annotations

import ast
import asyncio
import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from pytest_torch.shapes._common.jobs import Job
from pytest_torch.shapes._worker import meta, project
from pytest_torch.shapes._worker.tracing import failures, signatures
from pytest_torch.shapes._worker.tracing.arguments import Builder
from pytest_torch.shapes._worker.tracing.matching import Problem, Scope, mismatch
from pytest_torch.shapes._worker.tracing.mode import Watching, on_host
from pytest_torch.shapes._worker.tracing.observer import Observer
from pytest_torch.shapes._worker.tracing.signatures import REQUIRED, Annotated, Parameter
from pytest_torch.shapes._worker.tracing.tensors import Tensors
from pytest_torch.shapes._worker.tracing.world import Choice, Plan, Primes, World

GRADIENTS = Choice("gradients", "", ("off", "on"), "input")
_MOST_YIELDS = 3
_DEVICE_HINT = "pass device= where the tensor is made"


@dataclass(frozen=True)
class Target:
    written: Annotated
    live: Any  # As its module or class holds it.
    job: Job


@dataclass
class Trial:
    world: World
    called: bool = False  # Its object, if it needs one, was built.
    failure: failures.Failure | None = None
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    lines: set[tuple[str, int]] = field(default_factory=set)
    steps: int = 0
    arguments: dict[str, Any] = field(default_factory=dict)
    result: Any = None
    built_sizes: set[int] = field(default_factory=set)
    invented_objects: bool = False
    squeezed: bool = False

    @property
    def plan(self) -> Plan:
        return self.world.plan

    @property
    def passed(self) -> bool:
        return not self.failure and not self.problems

    @property
    def progress(self) -> tuple[int, ...]:
        if self.failure:
            return 0, self.called, len(self.lines) + self.steps
        return 1, -len({problem.span for problem in self.problems})


def attempt(target: Target, plan: Plan, primes: Primes) -> Trial:
    trial = Trial(World(plan, primes))
    mode = Watching(plan.real, limited=not plan.real and "input" not in plan.small)
    observer = Observer(target.written, target.job.path)
    torch.default_generator.manual_seed(0)
    try:
        with mode, torch.set_grad_enabled(bool(trial.world.choose(GRADIENTS))), observer.watching():
            _call(target, trial, mode, observer)
        if mode.hit_limit:
            raise meta.NeedsValues("the code caught a limit of the meta device")
    except BaseException as error:
        trial.failure = failures.read(error, mode, trial.arguments)
    trial.problems[:0] = observer.problems
    trial.lines, trial.steps, trial.squeezed = observer.lines, len(mode.steps), mode.squeezed
    return trial


def _call(target: Target, trial: Trial, mode: Watching, observer: Observer) -> None:
    written, job, world = target.written, target.job, trial.world
    function, owner, parameters = written.function, written.owner, written.parameters
    tensors = Tensors(world, job.variadic_rank, [parameter.hint for parameter in parameters])
    in_class = signatures.methods(owner) if owner else [written]
    dims = {name for method in in_class for name in method.names}
    builder = Builder(world, tensors, dims | written.names, job.factories)
    live, instance = target.live, None
    if owner and not isinstance(live, staticmethod | classmethod):
        instance = builder.values["self"] = builder.instance(owner)
        trial.built_sizes = set(_sizes_of(instance))
        if isinstance(instance, torch.nn.Module) and tensors.precision != "float32":
            instance.to(getattr(torch, tensors.precision))
        problems = list(_attribute_problems(instance, owner, trial, tensors, written))
        if function.node.name == "__init__":
            trial.called, trial.problems = True, problems
            return
    trial.called, builder.dims = True, written.names
    if owner and not isinstance(live, staticmethod):
        parameters = _with_forwarded(parameters[1:], owner, world)
    args, kwargs = builder.arguments(parameters, function.node.name, "call", written.module)
    trial.arguments = {p.name: builder.values[p.name] for p in parameters if p.hint.arrays}
    trial.invented_objects = builder.invented_objects
    if torch.is_grad_enabled():
        for tensor in meta.tensors_in(trial.arguments):
            tensor.requires_grad_(tensor.is_floating_point())
    scope = _scope(world, tensors, builder.values)
    observer.scope, mode.calling = scope.copy(), True
    if isinstance(live, property | functools.cached_property):
        trial.result = live.__get__(instance, owner)
    else:
        bound = live.__get__(instance, owner) if owner and hasattr(live, "__get__") else live
        trial.result = _finished(bound(*args, **kwargs))
    observer.scope, mode.calling = None, False
    span = project.source(job.path).span(function.node.returns or function.node)
    if problem := mismatch(trial.result, written.returns, scope, "the result"):
        trial.problems.append(replace(problem, span=span))
    if mode.mixed_devices and mode.mixed_devices[0] == job.path:
        message = "a tensor made without a device meets one on the inputs' device"
        at = project.source(job.path).line_span(mode.mixed_devices[1])
        trial.warnings.append(Problem("device-mismatch", message, at, hint=_DEVICE_HINT))
    has_inputs = next(meta.tensors_in(trial.arguments), None) is not None
    if has_inputs and any(on_host(t) and t.dim() for t in meta.tensors_in(trial.result)):
        message = "the result is on the CPU, whatever the inputs' device"
        trial.warnings.append(Problem("device-mismatch", message, span, hint=_DEVICE_HINT))


def _with_forwarded(parameters: list[Parameter], owner: type, world: World) -> list[Parameter]:
    """A module's method that takes a bare ``*args`` often hands it to ``forward``."""
    forwards = [m for m in signatures.methods(owner) if m.function.node.name == "forward"]
    forwards = [method for method in forwards if "overload" not in method.function.decorators]
    for index, parameter in enumerate(parameters):
        if forwards and parameter.kind.name == "VAR_POSITIONAL" and not parameter.hint.arrays:
            choice = Choice("*", "", ("nothing", "those of forward"), "call", guessed=True)
            needed = [
                p for p in forwards[0].parameters[1:] if p.default is REQUIRED and p.hint.arrays
            ]
            if world.choose(choice):
                passed = (replace(p, kind=inspect.Parameter.POSITIONAL_ONLY) for p in needed)
                return [*parameters[:index], *passed, *parameters[index + 1 :]]
    return parameters


def _scope(world: World, tensors: Tensors, arguments: dict[str, Any]) -> Scope:
    return Scope({**world.sizes, **tensors.variadics}, arguments)


def _attribute_problems(
    instance: Any, owner: type, trial: Trial, tensors: Tensors, target: Annotated
) -> Iterator[Problem]:
    """Also takes from the attributes the sizes of names that no argument of the constructor has."""
    scope = _scope(trial.world, tensors, {"self": instance})
    for method in signatures.methods(owner):
        for node in method.function.attributes:
            name = ast.unparse(node.target).rpartition(".")[2]
            value, hint = getattr(instance, name, None), method.hints[node.annotation]
            problem = None if value is None else mismatch(value, hint, scope, f"self.{name}")
            if problem and method.function is target.function:
                of_size = problem.rule in ("shape-mismatch", "rank-mismatch", "dim-inconsistent")
                span = project.source(project.file_of(owner)).span(node.annotation)
                yield replace(
                    problem, rule="attribute-mismatch" if of_size else problem.rule, span=span
                )
    trial.world.suggested |= {n: size for n, size in scope.sizes.items() if type(size) is int}


def _sizes_of(instance: Any) -> Iterator[int]:
    for part in instance.modules() if isinstance(instance, torch.nn.Module) else [instance]:
        for value in getattr(part, "__dict__", {}).values():
            yield from [value] if type(value) is int else ()
            yield from (size for tensor in meta.tensors_in(value) for size in tensor.shape)


def _finished(result: Any) -> Any:
    if inspect.iscoroutine(result):
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            return loop.run_until_complete(result)
    return list(itertools.islice(result, _MOST_YIELDS)) if inspect.isgenerator(result) else result
