"""Replays each module of the reference on the candidate's own input.

A twin of the reference, in the candidate's dtypes, is replayed too. Its distance from the reference
is the rounding to expect of this very module on this very input, however ill-conditioned.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from pytest_torch._checks.divergence.judging import Gap, Judge, lined_up, unpaired
from pytest_torch._checks.divergence.pairing import Pairing
from pytest_torch._checks.divergence.report import LayerDiff
from pytest_torch._checks.divergence.watching import (
    Arguments,
    Subject,
    Tensors,
    Watch,
    activations,
    backward_order,
    input_activations,
    undisturbed,
)
from pytest_torch._core.messages import raised
from pytest_torch._storage.traces import INPUTS, OUTPUT_GRADIENTS, OUTPUTS, Call
from pytest_torch._tensors.inputs import copy_inputs, map_tensors
from pytest_torch._tensors.models import converted_copy, float_dtype, model_device
from pytest_torch._tensors.rng import rng_kept, rng_state, set_rng_state
from pytest_torch._tensors.wrappers import plain_buffers, plain_modules, plain_parameters

_HALVES = (torch.float16, torch.bfloat16)


class Outline(Watch):
    """Keeps of the reference's own run only how each module was called."""

    def see(self, call: Call, slot: str, tensors: Tensors) -> None:
        if slot == INPUTS:
            call.tensors[slot] = _form(tensors)


@dataclass
class _Replay:
    expected: Tensors = field(default_factory=dict)
    gap: Gap | None = None
    noise: Gap | None = None
    obstacle: str = ""
    # For the backward pass:
    ours: Call | None = None
    arguments: Arguments = ((), {})
    rng: dict[str, Any] = field(default_factory=dict)
    arriving: Tensors = field(default_factory=dict)


class Isolation(Watch):
    final_caches = False

    def __init__(
        self,
        candidate: Subject,
        reference: Subject,
        pairing: Pairing,
        judge: Judge,
        leaf_only: bool,
    ) -> None:
        super().__init__(candidate)
        self.reference, self.pairing, self.judge = reference, pairing, judge
        self.leaf_only = leaf_only
        self._twin = _twin(reference, candidate, pairing) if judge.by_rounding else None
        self._replays: dict[Call, _Replay] = {}

    def entered(self, call: Call, arguments: Arguments) -> None:
        if not (theirs := self.pairing.reference_call(call)):
            return
        replay = self._replays[theirs] = _Replay(ours=call)
        # Two attentions may want their masks in other forms, and both be right.
        if (
            call.parent
            and theirs.calls_others
            and _form(input_activations(arguments)) != theirs.tensors[INPUTS]
        ):
            replay.obstacle = "it is called with other arguments"
            return
        try:
            replay.expected, replay.noise = self._both(theirs, arguments, _outputs)
        except Exception as error:
            replay.obstacle = f"on the candidate's input it raises {raised(error)}"
        if self.subject.loss_fn:
            replay.arguments, replay.rng = copy_inputs(arguments), rng_state()

    def see(self, call: Call, slot: str, tensors: Tensors) -> None:
        theirs = self.pairing.reference_call(call)
        if not theirs or (replay := self._replays[theirs]).obstacle:
            return
        if slot == OUTPUTS:
            replay.gap = self.judge.measure_outputs(call, tensors, replay.expected)
            replay.expected = {}
        elif slot == OUTPUT_GRADIENTS:
            replay.arriving |= {path: gradient.clone() for path, gradient in tensors.items()}

    def layers(self) -> list[LayerDiff]:
        calls = self.pairing.calls
        found = self._innermost(calls, self._forward_verdict)
        found += [unpaired(call, "candidate") for call in self.pairing.extra(self.calls)]
        if self.subject.loss_fn:
            found += self._innermost(backward_order(calls), self._backward_verdict)
        return found

    def arguments_of(self, theirs: Call) -> tuple[Arguments, Arguments]:
        """Those of the candidate's call and of its replay, from another run."""
        kept, wanted = [], self._replays[theirs].ours

        class Keeping(Watch):
            def entered(self, call: Call, arguments: Arguments) -> None:
                if wanted and call.key == wanted.key:
                    kept.append(copy_inputs(arguments))

        Keeping(self.subject).run()
        return kept[0], self._adapted(self.reference, theirs, kept[0])

    def operands(self, theirs: Call, path: str) -> tuple[torch.Tensor, torch.Tensor]:
        ours, replayed = self.arguments_of(theirs)
        expected = _outputs(self.reference.modules[theirs.name], replayed)
        actual = _outputs(self.subject.modules[self.pairing.candidate_name(theirs.name)], ours)
        return lined_up(actual, expected)[path], expected[path]

    def _innermost(
        self, calls: list[Call], verdict: Callable[[Call], LayerDiff | None]
    ) -> list[LayerDiff]:
        """A module fails whenever one inside it does, and is then not the one at fault."""
        found, explained = [], set()
        for call in calls:
            if call in explained or not (row := verdict(call)):
                continue
            if row.diverged:
                explained.update(call.ancestors())
            if row.diverged or row.note or call.is_layer or not self.leaf_only:
                found.append(row)
        return found

    def _forward_verdict(self, call: Call) -> LayerDiff | None:
        if not (replay := self._replays.get(call)):
            return unpaired(call, "reference") if call.is_layer else None
        row = self.judge.verdict(call, replay.gap or Gap(), replay.noise)
        if replay.obstacle:  # The module around it is judged, and answers for it.
            row.note, row.diverged = f"not replayed: {replay.obstacle}", not call.parent
        return row

    def _backward_verdict(self, call: Call) -> LayerDiff | None:
        replay = self._replays.get(call)
        if (
            not replay
            or not replay.ours
            or replay.obstacle
            or (call.parent and not replay.arriving)
        ):
            return None

        def pulled_back(module: nn.Module, arguments: Arguments) -> Tensors:
            with rng_kept():
                set_rng_state(replay.rng)
                return _gradients(module, arguments, replay.arriving or self.reference.loss_fn)

        expected, noise = self._both(call, replay.arguments, pulled_back)
        actual = pulled_back(self.subject.modules[replay.ours.name], replay.arguments)
        return self.judge.verdict(call, self.judge.measure(Gap(), actual, expected), noise, True)

    def _both(
        self, call: Call, arguments: Arguments, run: Callable[[nn.Module, Arguments], Tensors]
    ) -> tuple[Tensors, Gap | None]:
        """What the reference gives, and how far its twin is from that."""
        with self.paused():
            module = self.reference.modules[call.name]
            expected = run(module, self._adapted(self.reference, call, arguments))
            with contextlib.suppress(RuntimeError):  # It may have no kernel for the dtype.
                if self._twin:
                    twin = self._twin.modules[call.name]
                    rounded = run(twin, self._adapted(self._twin, call, arguments))
                    return expected, self.judge.measure(Gap(), rounded, expected)
        return expected, None

    def _adapted(self, subject: Subject, call: Call, arguments: Arguments) -> Arguments:
        """Floats that the candidate keeps wider than its weights stay so."""
        module = subject.modules[call.name]
        owner = module if any(w.is_floating_point() for w in module.parameters()) else subject.model
        dtype, device = float_dtype(owner), model_device(owner)
        source = self.subject if call.parent else self.reference
        narrow = {float_dtype(source.model), *_HALVES}

        def adapted(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(device or tensor.device, dtype if tensor.dtype in narrow else None)

        return map_tensors(arguments if call.parent else source.arguments, adapted)  # type: ignore[no-any-return]


def _form(tensors: Tensors) -> dict[str, Any]:
    return {path: (t.is_nested or t.shape, t.is_floating_point()) for path, t in tensors.items()}


def _twin(reference: Subject, candidate: Subject, pairing: Pairing) -> Subject | None:
    """Of two models in one half precision, it is in float32 instead."""
    ours, theirs = (
        plain_parameters(s.model) | plain_buffers(s.model) for s in (candidate, reference)
    )
    dtype, dtypes = float_dtype(candidate.model), {}
    for name, tensor in theirs.items():
        if tensor.is_floating_point():
            partner = ours.get(pairing.candidate_name(name))
            dtypes[id(tensor)] = (
                partner.dtype
                if partner is not None
                and partner.element_size() > 1
                and partner.is_floating_point()
                else dtype
            )
    if all(dtypes.get(id(t), t.dtype) == t.dtype for t in theirs.values()):
        if dtype not in _HALVES:
            return None
        dtypes = dict.fromkeys(dtypes, torch.float32)
    twin = converted_copy(reference.model, dtypes)
    return Subject(twin, plain_modules(twin), reference.arguments)


def _outputs(module: nn.Module, arguments: Arguments) -> Tensors:
    with undisturbed(module, grad=False):
        args, kwargs = copy_inputs(arguments)
        return activations(module(*args, **kwargs), "output")


def _gradients(module: nn.Module, arguments: Arguments, arriving: Any) -> Tensors:
    """Of its inputs and parameters, given those of its outputs or else the loss function."""
    with undisturbed(module, grad=True):
        leaves = copy_inputs(arguments)
        args, kwargs = map_tensors(leaves, lambda t: t.clone() if t.requires_grad else t)
        output = module(*args, **kwargs)
        wanted = input_activations(leaves) | plain_parameters(module)
        wanted = {path: tensor for path, tensor in wanted.items() if tensor.requires_grad}
        if callable(arriving):
            total = arriving(output)
        else:
            outputs = lined_up(activations(output, "output"), arriving)
            common = (path for path in arriving if path in outputs)
            total = sum((outputs[at] * arriving[at].to(outputs[at])).sum().real for at in common)
        found: Any = [None] * len(wanted)
        if wanted and torch.is_tensor(total) and total.requires_grad:
            found = torch.autograd.grad(total, [*wanted.values()], allow_unused=True)
    pairs = zip(wanted.items(), found, strict=True)
    return {path: torch.zeros_like(t) if grad is None else grad for (path, t), grad in pairs}
