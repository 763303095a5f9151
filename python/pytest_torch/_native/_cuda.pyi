from typing import TypeAlias

from pytest_torch._native._cpu import Bootstrap, Capture, Job, Operands, Summary, Sums
from pytest_torch._native._cpu import JobPlanner as JobPlanner

# Device ordinal, stream or queue, address of the scratch, SYCL sub-group size (0: the widest).
Target: TypeAlias = tuple[int, int, int, int]

DTYPE_CODES: dict[str, int]
NARROW_DTYPES: list[str]
SCRATCH_BYTES: int

def compare(jobs: list[Job], target: Target, /) -> list[Summary | None]: ...
def agreement(operands: Operands, target: Target, /) -> Sums: ...
def capture(work: Capture, target: Target, /) -> None: ...
def bootstrap(work: Bootstrap, target: Target, /) -> None: ...
