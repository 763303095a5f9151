"""Stops the project's code from writing files, using the network and starting processes."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing.process
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pytest_torch.shapes._common.jobs import Job
from pytest_torch.shapes._worker import project

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
# Audit events, with the positions of the paths that they change and of their dir_fd.
_CHANGES: dict[str, tuple[tuple[int, ...], int | None]] = {
    "os.mkdir": ((0,), 2),
    "os.remove": ((0,), 1),
    "os.rmdir": ((0,), 1),
    "os.rename": ((0, 1), 2),
    "os.link": ((1,), 3),
    "os.symlink": ((1,), 2),
    "os.truncate": ((0,), None),
    "os.chmod": ((0,), 2),
    "shutil.rmtree": ((0,), None),
    "sqlite3.connect": ((0,), None),
}
_LOOKUPS = (
    "socket.getaddrinfo",
    "socket.gethostbyname",
    "socket.gethostbyaddr",
    "socket.getnameinfo",
)
_CONNECTIONS = ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.bind")
_PROCESSES = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty")
_CACHES = ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "TRITON_CACHE_DIR", "MPLCONFIGDIR")


class BlockedEffect(RuntimeError):
    """Not an OSError, which libraries would retry."""

    def __init__(self, act: str) -> None:
        super().__init__(f"{act} is blocked; allow-effects lifts the guard")


def install(job: Job, scratch: Path) -> None:
    """Also notes the files that are read, on which a cached result depends."""
    guard = _Guard(Path(job.root), scratch)
    sys.addaudithook(_note_reads)
    if job.allow_effects:
        return
    sys.addaudithook(guard.audit)
    # Or the hub would ask the network about files that it has in its cache.
    project.when_imported(
        "huggingface_hub.constants", lambda m: vars(m).update(HF_HUB_OFFLINE=True)
    )
    # These act from C++ or Rust, or through a call that has no audit event.
    _precede(torch, "save", lambda obj, f, *_, **__: guard.write(f))
    _precede(multiprocessing.process.BaseProcess, "start", lambda p: guard.start(p.name))
    _precede(torch.distributed, "init_process_group", lambda *_, **__: guard.connect("its peers"))
    project.when_imported(
        "safetensors.torch",
        lambda module: _precede(
            module, "save_file", lambda tensors, filename, *_, **__: guard.write(filename)
        ),
    )


class _Guard:
    def __init__(self, root: Path, scratch: Path) -> None:
        named = (os.environ[name] for name in _CACHES if os.environ.get(name))
        folders = (
            str(scratch.parent),
            "/tmp",
            "/var/tmp",
            "/dev",
            "~/.cache",
            "~/Library/Caches",
            *named,
        )
        self._writable = [Path(folder).expanduser().resolve() for folder in folders]
        self._root, self._scratch = root, scratch.resolve()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITING:
            self.write(arguments[0])
        elif event in _CHANGES:
            positions, folder = _CHANGES[event]
            relative = folder is not None and arguments[folder] not in (None, -1)
            idle = (event == "os.mkdir" and os.path.isdir(arguments[0])) or arguments[
                0
            ] == ":memory:"
            for position in () if relative or idle else positions:
                self.write(arguments[position])
        elif event in _LOOKUPS:
            self.connect(arguments[0])
        elif event in _CONNECTIONS and arguments[0].family != socket.AF_UNIX:
            if event != "socket.bind" or not project.library_imports:  # urllib3 probes for IPv6.
                self.connect(arguments[1])
        elif event in _PROCESSES:
            self.start(arguments[0] if arguments else "a fork")

    def write(self, target: object) -> None:
        if not isinstance(target, str | bytes | os.PathLike):
            return
        path = Path(os.fsdecode(target)).resolve()
        spare = project.library_imports or any(map(path.is_relative_to, self._writable))
        if not path.is_relative_to(self._scratch) and (
            path.is_relative_to(self._root) or not spare
        ):
            raise BlockedEffect(f"writing to {os.fsdecode(target)}")

    def connect(self, address: object) -> None:
        raise BlockedEffect(f"using the network ({address})")

    def start(self, program: object) -> None:
        if not project.library_imports:  # Libraries ask uname and ldconfig about the machine.
            shown = os.fsdecode(program) if isinstance(program, bytes) else program
            raise BlockedEffect(f"starting a process ({shown})")


def _note_reads(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not project.library_imports and not arguments[2] & _WRITING:
        with contextlib.suppress(TypeError):  # A descriptor.
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if project.owns(path) and not path.startswith(("/proc/", "/sys/", "/dev/")):
                project.opened.add(path)


def _precede(owner: object, name: str, check: Callable[..., None]) -> None:
    if original := getattr(owner, name, None):

        @functools.wraps(original)
        def checked(*args: Any, **kwargs: Any) -> Any:
            check(*args, **kwargs)
            return original(*args, **kwargs)

        setattr(owner, name, checked)
