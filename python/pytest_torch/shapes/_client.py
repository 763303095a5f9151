"""Starts the worker under the project's interpreter, and hands it jobs."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
import subprocess
import tempfile
import threading
from concurrent.futures import Future, InvalidStateError
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from pytest_torch.shapes._common.jobs import Job
from pytest_torch.shapes._settings import ToolError

Events = list[tuple[str, Any]]

_BOOT = Path(__file__).parent / "_worker" / "boot.py"
# The worker's code must neither claim a GPU nor compile what the tracer has to see.
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_JIT": "0", "TORCHDYNAMO_DISABLE": "1"}


class Worker:
    def __init__(self, python: str) -> None:
        self._python = python
        self._connection, theirs = Pipe()
        self._pending: dict[int, Future[Events]] = {}
        self._numbers, self._lock = itertools.count(), threading.RLock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)
        self.failure: str | None = None
        try:
            self._process = subprocess.Popen(
                [python, str(_BOOT), str(theirs.fileno())],
                env={"PYTHONHASHSEED": "0", **os.environ, **_ENVIRONMENT},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # After Ctrl-C it must live to end its children.
            )
        except OSError as error:
            raise ToolError(f"cannot start {python}: {error.strerror}") from None
        finally:
            theirs.close()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def submit(self, job: Job) -> Future[Events]:
        """Cancelling the future ends the job's process."""
        future: Future[Events] = Future()
        number = next(self._numbers)
        self._pending[number] = future
        future.add_done_callback(
            lambda done: self._send(number, None) if done.cancelled() else None
        )
        self._send(number, dataclasses.asdict(job))
        if self.failure:
            self._fail()
        return future

    def close(self) -> None:
        self._send(None, None)
        self._reader.join(2)
        self._process.terminate()
        self._reader.join()
        self._connection.close()
        self._log.close()

    def _send(self, number: int | None, job: Any) -> None:
        with self._lock, contextlib.suppress(OSError):  # The reader reports a dead worker.
            self._connection.send_bytes(json.dumps([number, job]).encode())

    def _read(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, events = json.loads(self._connection.recv_bytes())
                with contextlib.suppress(InvalidStateError):
                    self._pending.pop(number).set_result(events)
        status = self._process.wait()
        self._log.seek(0)
        printed = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.failure = f"{self._python} exited with {status}: {printed or 'no message'}"
        self._fail()

    def _fail(self) -> None:
        for future in list(self._pending.values()):
            with contextlib.suppress(InvalidStateError):
                future.set_exception(ToolError(self.failure))
