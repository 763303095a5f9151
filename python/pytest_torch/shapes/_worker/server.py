"""Imports torch once, and forks a process for each job."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from pytest_torch.shapes._common.jobs import Job
from pytest_torch.shapes._worker import child, project, warming

_GRACE = 2  # Seconds for a child to report its own timeout, with the line that it was on.
_MOST_CHILDREN = 8


class _Child:
    def __init__(self, job: Job, connection: Connection) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="torchtyc-"))
        self.deadline = time.monotonic() + job.timeout + _GRACE
        fork = multiprocessing.get_context("fork")
        self.process = fork.Process(target=child.main, args=(job, self.folder, connection))
        self.process.start()
        with contextlib.suppress(OSError):
            os.setpgid(self.process.pid or 0, 0)

    def end(self) -> list[Any]:
        """Ends it with whatever it started, and gives the events that it wrote."""
        timed_out = not wait([self.process.sentinel], 0)
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid or 0, signal.SIGKILL)
        self.process.join()
        log = self.folder / child.EVENTS
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        shutil.rmtree(self.folder, ignore_errors=True)
        last = ["timeout", None] if timed_out else ["exit", self.process.exitcode]
        return [*map(json.loads, lines), last]


def serve(descriptor: int) -> None:
    """A request is a number and a job. No job cancels that number; no number ends the worker."""
    connection = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    warming.prepare()
    running: dict[int, _Child] = {}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        _serve(connection, running)
    except (EOFError, ConnectionError, SystemExit):
        pass
    finally:
        for process in running.values():
            process.end()
    os._exit(0)  # Unloading torch is slow.


def _serve(connection: Connection, running: dict[int, _Child]) -> None:
    waiting: dict[int, Job] = {}
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    while True:
        while waiting and len(running) < min(cores, _MOST_CHILDREN):
            number = next(iter(waiting))
            running[number] = _Child(waiting.pop(number), connection)
        soonest = min((p.deadline - time.monotonic() for p in running.values()), default=3600)
        ready = wait(
            [connection, *(p.process.sentinel for p in running.values())], min(soonest, 3600)
        )
        while connection.poll():
            number, job = json.loads(connection.recv_bytes())
            if number is None:
                return
            if job:
                waiting[number] = Job(**job)
            elif not waiting.pop(number, None) and number in running:
                running.pop(number).end()
        for number, process in list(running.items()):
            if process.process.sentinel in ready or time.monotonic() > process.deadline:
                events = running.pop(number).end()
                told = [event for event in events if event[0] != "imported"]
                connection.send_bytes(json.dumps([number, told]).encode())
                for libraries, files in (value for kind, value in events if kind == "imported"):
                    warming.learn(libraries)
                    project.precompile(files)
