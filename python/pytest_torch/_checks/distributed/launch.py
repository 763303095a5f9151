"""Runs a function on several ranks, and brings back their results or the first fault."""

from __future__ import annotations

import contextlib
import datetime
import faulthandler
import io
import itertools
import json
import marshal
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import pytest
import torch
import torch.distributed as dist

from pytest_torch._checks.distributed import rank as rank_module
from pytest_torch._checks.distributed.rank import Outcome
from pytest_torch._core.arguments import at_least
from pytest_torch._core.messages import indented, raised
from pytest_torch._core.tolerances import layers_in_force, non_negative

T = TypeVar("T")

_POLL_SECONDS, _GRACE_SECONDS = 0.02, 0.5
_TEST_FILE = re.compile(r"[/\\](test_\w*|\w*_test|conftest)\.py$")

_rounds = itertools.count()


def run_distributed(
    fn: Callable[..., T],
    *args: Any,
    world_size: int = 2,
    backend: str | None = None,
    timeout: float = 120,
) -> list[T]:
    """Call ``fn(*args)`` on each rank of a process group, and return the results in rank order.

    The default back end is NCCL if each rank can have a GPU, and otherwise gloo. Under ``torchrun``
    the existing ranks are used, however many they are.

    Raises:
        AssertionError: A rank's assertion failed.
        RuntimeError: A rank raised something else, or was killed.
        TimeoutError: The ranks did not finish. The message has the stack of each.
    """
    __tracebackhide__ = True
    at_least("world_size", world_size, 1)
    non_negative("timeout", timeout)
    if not dist.is_available():
        pytest.skip("this build of torch has no torch.distributed")
    backend = backend or default_backend(world_size)
    if in_a_group():
        return _in_this_group(lambda: fn(*args), backend, timeout)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        deadline = time.monotonic() + timeout
        work = sys.path, backend, timeout, layers_in_force(), _pickled(fn, args)
        Path(folder, "work").write_bytes(pickle.dumps(work))
        ranks = [
            cleanup.enter_context(_Process(Path(folder), n, world_size)) for n in range(world_size)
        ]
        while (
            not all(outcomes := [rank.outcome() for rank in ranks]) and time.monotonic() < deadline
        ):
            if any(outcome and outcome.kind != "returned" for outcome in outcomes):
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            time.sleep(_POLL_SECONDS)
        _require_success(outcomes, lambda number: ranks[number].stack(), timeout)
        return [pickle.loads(outcome.value) for outcome in outcomes if outcome]


def in_a_group() -> bool:
    return dist.is_initialized() or dist.is_torchelastic_launched()


def default_backend(world_size: int) -> str:
    if dist.is_initialized():
        return str(dist.get_backend())
    needed = int(os.environ.get("LOCAL_WORLD_SIZE", world_size))
    return "nccl" if dist.is_nccl_available() and torch.cuda.device_count() >= needed else "gloo"


class _Process:
    def __init__(self, folder: Path, rank: int, size: int) -> None:
        self._files = {kind: folder / f"{rank}.{kind}" for kind in ("outcome", "stack")}
        self._outcome: Outcome | None = None
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        place["OMP_NUM_THREADS"] = max(1, torch.get_num_threads() // size)
        environment = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, **os.environ}
        self._process = subprocess.Popen(
            [sys.executable, "-m", rank_module.__name__, folder, str(rank)],
            env=environment | {name: str(value) for name, value in place.items()},
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # So that its own children can be killed with it.
        )

    def __enter__(self) -> _Process:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def outcome(self) -> Outcome | None:
        code = self._process.poll()
        if not self._outcome and self._files["outcome"].exists():
            self._outcome = Outcome(*pickle.loads(self._files["outcome"].read_bytes()))
        elif not self._outcome and code is not None:
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            self._outcome = Outcome("killed", f"{how}\n{self._dumped()}", 0.0)
        return self._outcome

    def stack(self) -> str:
        if not self._files["stack"].exists():
            return "still starting"
        self._process.send_signal(signal.SIGUSR1)
        time.sleep(5 * _POLL_SECONDS)
        return self._dumped()

    def _dumped(self) -> str:
        return (
            self._files["stack"].read_text(errors="replace")
            if self._files["stack"].exists()
            else ""
        )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        """Cloudpickle drops the name of a function's file, which a traceback needs."""
        if isinstance(obj, types.CodeType):
            return marshal.loads, (marshal.dumps(obj),)
        return super().reducer_override(obj)


def _pickled(fn: Any, args: Any) -> bytes:
    """Test modules go by value: another process may not be able to import them."""
    loaded = list(sys.modules.values())
    tests = [
        m for m in loaded if _TEST_FILE.search(str(getattr(m, "__dict__", {}).get("__file__")))
    ]
    with contextlib.ExitStack() as stack:
        for module in {m.__name__: m for m in tests if m.__name__ in sys.modules}.values():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(buffer := io.BytesIO()).dump((fn, args))
            return buffer.getvalue()
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"the function cannot be sent to other ranks: {raised(error)}"
            ) from error


def _require_success(
    outcomes: list[Outcome | None], stack_of: Callable[[int], str], timeout: float
) -> None:
    """The earliest fault is the cause. The others follow from it."""
    __tracebackhide__ = True
    faults = sorted((o.time, n, o) for n, o in enumerate(outcomes) if o and o.kind != "returned")
    if not faults and all(outcomes):
        return
    if faults and all(outcome.kind == "skipped" for *_, outcome in faults):
        pytest.skip(faults[0][2].value)
    faults = [fault for fault in faults if fault[2].kind != "skipped"]
    lines = [] if faults else [f"The ranks did not finish within {timeout:g} s"]
    for position, (_, number, outcome) in enumerate(faults):
        text = outcome.value.strip()
        text = text.splitlines()[-1] if position and outcome.kind != "killed" else text
        lines.append(
            f"rank {number} "
            + (text if outcome.kind == "killed" else f"{outcome.kind}:\n{indented(text)}")
        )
    for number, waiting in enumerate(outcomes):
        if not waiting:
            lines.append(f"rank {number} stood at:\n{indented(stack_of(number).strip())}")
        elif waiting.kind == "returned":
            lines.append(f"rank {number} had returned")
    kinds = {"failed": AssertionError, "": TimeoutError}
    raise kinds.get(faults[0][2].kind if faults else "", RuntimeError)("\n".join(lines))


def _in_this_group(work: Callable[[], T], backend: str, timeout: float) -> list[T]:
    """Outcomes go through the store, since a failed rank has left the order of the collectives."""
    __tracebackhide__ = True
    if not dist.is_initialized():
        rank_module.join_group(backend, timeout)
    # A rank that hangs in a collective cannot be interrupted. It prints its stack and exits.
    faulthandler.dump_traceback_later(timeout, exit=True, file=sys.__stderr__ or 2)
    try:
        kind, value, when = rank_module.outcome_of(work)
    finally:
        faulthandler.cancel_dump_traceback_later()
    store, prefix = dist.distributed_c10d._get_default_store(), f"pytest-torch/{next(_rounds)}"
    keys = [f"{prefix}/{number}" for number in range(dist.get_world_size())]
    store.set(
        keys[dist.get_rank()], json.dumps([kind, None if kind == "returned" else value, when])
    )
    with contextlib.suppress(RuntimeError):
        store.wait(keys, datetime.timedelta(seconds=timeout if kind == "returned" else 5))
    outcomes = [
        Outcome(*json.loads(store.get(key))) if store.check([key]) else None for key in keys
    ]
    _require_success(outcomes, lambda _: "see its own output", timeout)
    results: list[Any] = [None] * len(keys)
    dist.all_gather_object(results, value)
    return results
