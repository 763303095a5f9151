"""The process of one job. It writes events as it goes, so that a crash loses none."""

from __future__ import annotations

import dataclasses
import faulthandler
import json
import os
import signal
import sys
import tempfile
import traceback
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import Any

from pytest_torch.shapes._common.jobs import Job
from pytest_torch.shapes._worker import guard, project

EVENTS = "events.jsonl"


def main(job: Job, folder: Path, connection: Connection) -> None:
    from pytest_torch.shapes._worker import running, tracing

    connection.close()
    os.setpgid(0, 0)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    log = (folder / EVENTS).open("w", buffering=1)
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    warnings.simplefilter("ignore")

    def emit(kind: str, value: Any) -> None:
        log.write(json.dumps([kind, value], default=dataclasses.asdict) + "\n")

    def time_out(_: int, frame: FrameType | None) -> None:
        stack = [(f.f_code.co_filename, line) for f, line in traceback.walk_stack(frame)]
        emit("timeout", next((place for place in stack if project.owns(place[0])), None))
        os._exit(1)

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, time_out)
    seconds = min(job.timeout, 1e6)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    faulthandler.dump_traceback_later(seconds + 30, exit=True, file=2)  # If the server is killed.

    before = set(sys.modules)
    project.enter(job)
    guard.install(job, folder)
    try:
        (tracing.trace_file if job.entry is None else running.run_entry)(job, emit)
        emit("imported", [project.libraries_since(before), sorted(project.compiled)])
        emit("done", sorted(project.inputs()))
    except BaseException:
        emit("broken", traceback.format_exc())
    os._exit(0)
