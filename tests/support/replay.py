"""A back end that runs the CPU kernels in another program: see tests/kernels/replay.cpp."""

import ctypes
import functools
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import torch

from pytest_torch import _native
from pytest_torch._kernels.chunks import CPU
from pytest_torch._kernels.native import NativeBackend

ROOT = Path(__file__).parents[2]

_CROSS_COMPILER = "aarch64-linux-gnu-g++"
_CMAKE_OPTIONS = {
    "sanitized": ["-DPYTEST_TORCH_SANITIZE=ON"],
    "neon": [
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        f"-DCMAKE_CXX_COMPILER={_CROSS_COMPILER}",
    ],
}


def require_programs(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        pytest.skip(f"not on the PATH: {', '.join(missing)}")


def sanitized(instruction_set):
    return _start(_build("sanitized"), instruction_set)


def emulated_neon():
    require_programs(_CROSS_COMPILER, "qemu-aarch64")
    return _start("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", _build("neon"), "neon")


@functools.cache
def _build(kind):
    require_programs("cmake", "ninja")
    folder = ROOT / "build" / kind
    options = ["-GNinja", "-DPYTEST_TORCH_REPLAY=ON", *_CMAKE_OPTIONS[kind]]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *options], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "replay"


def _start(*command):
    return Replay(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))


class Replay(NativeBackend):
    def __init__(self, process):
        super().__init__(_native.load("cpu"), CPU, has_float64=True)
        self.process = process
        self.sizes = {code: dtype.itemsize for dtype, code in self._codes.items()}

    def close(self):
        """LeakSanitizer reports at exit."""
        self.process.communicate()
        assert self.process.returncode == 0

    def _call(self, kernel, work):
        if kernel is self.module.agreement:
            return self._ask(b"a" + self._operands(work))
        answers = (self._ask(b"c" + self._operands(j) + struct.pack("<ddQ?", *j[4])) for j in work)
        return [
            (*fields[:11], list(zip(fields[11::2], fields[12::2], strict=True))) if fields else None
            for fields in answers
        ]

    def _operands(self, job):
        shape = job[0][::-1]
        parts = [_integers(len(shape), *shape)]
        for view in job[1:4]:
            start, code, strides = view or (0, self.module.DTYPE_CODES["zero"], [0] * len(shape))
            axes = list(zip(shape, strides[::-1], strict=True))
            extent = (1 + sum((size - 1) * step for size, step in axes)) * self.sizes.get(code, 0)
            steps = [step * (size > 1) for size, step in axes]
            parts += [_integers(code, *steps, extent), ctypes.string_at(start, extent)]
        return b"".join(parts)

    def _ask(self, request):
        self.process.stdin.write(request)
        self.process.stdin.flush()
        line = self.process.stdout.readline().decode()
        assert line, "the kernels crashed: see the captured stderr"
        return [int(w) if w.lstrip("-").isdigit() else float.fromhex(w) for w in line.split()]


def _integers(*numbers):
    return torch.tensor(numbers, dtype=torch.int64).numpy().tobytes()
