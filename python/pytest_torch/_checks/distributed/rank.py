"""One rank's part of `run_distributed`. Run as a module, it takes a folder and its rank."""

from __future__ import annotations

import contextlib
import datetime
import faulthandler
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import pytest
import torch
import torch.distributed as dist

from pytest_torch._core.tolerances import applied

# How long a rank outlives its timeout, if its parent has died.
_ORPHAN_SECONDS = 20


class Outcome(NamedTuple):
    """``kind`` is returned, failed, raised, skipped or killed."""

    kind: str
    value: Any
    time: float


def outcome_of(work: Callable[[], Any]) -> tuple[str, Any, float]:
    try:
        return "returned", work(), time.time()
    except pytest.skip.Exception as skip:
        return "skipped", str(skip), time.time()
    except (Exception, pytest.fail.Exception) as error:
        failed = isinstance(error, AssertionError | pytest.fail.Exception)
        return "failed" if failed else "raised", traceback.format_exc(), time.time()


def join_group(backend: str, timeout: float, **rendezvous: Any) -> None:
    if backend == "nccl":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(backend, timeout=datetime.timedelta(seconds=timeout), **rendezvous)


def main(folder: Path, rank: int) -> None:
    # These pickles pass between our own processes, in a folder that only this user can open.
    search_path, backend, timeout, layers, work = pickle.loads((folder / "work").read_bytes())
    sys.path[:] = search_path
    dump = (folder / f"{rank}.stack").open("w")
    faulthandler.enable(dump)
    faulthandler.register(signal.SIGUSR1, dump, all_threads=False)
    faulthandler.dump_traceback_later(timeout + _ORPHAN_SECONDS, exit=True, file=dump)

    def run() -> bytes:
        size, store = int(os.environ["WORLD_SIZE"]), (folder / "store").as_uri()
        fn, args = pickle.loads(work)
        join_group(
            backend, timeout + _ORPHAN_SECONDS, init_method=store, rank=rank, world_size=size
        )
        with contextlib.ExitStack() as stack:
            for layer in layers:
                stack.enter_context(applied(layer))
            return cloudpickle.dumps(fn(*args))  # type: ignore[no-any-return]

    (pending := folder / f"{rank}.pending").write_bytes(pickle.dumps(outcome_of(run)))
    pending.rename(folder / f"{rank}.outcome")
    sys.stdout.flush()
    sys.stderr.flush()
    signal.pause()  # Leaving would break the connections of ranks that still work.


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
