from typing import Any, TypeAlias

# Address, code in DTYPE_CODES, strides in elements.
View: TypeAlias = tuple[int, int, tuple[int, ...]]
# Shape, actual, expected (None reads as zero), mask.
Operands: TypeAlias = tuple[tuple[int, ...], View, View | None, View | None]
# The operands, then (rtol, atol, max_ulps, equal_nan).
Job: TypeAlias = tuple[
    tuple[int, ...], View, View | None, View | None, tuple[float, float, int, bool]
]
# The count of undecided elements, then the fields of `Findings`. None when all are close.
Summary: TypeAlias = tuple[
    int, int, int, int, int, int, int, int, float, float, float, list[tuple[float, int]]
]
# Extreme rows, max error, then the sums of errors, squared errors, squared expected values and
# cosines, and the top-1 matches.
Sums: TypeAlias = tuple[int, float, float, float, float, float, int]
# A job of flat, real operands, then the addresses of the copy (or 0) and of eight doubles.
Capture: TypeAlias = tuple[Job, int, int]
# The addresses of the int64 values and sums, the number of each, and the seed.
Bootstrap: TypeAlias = tuple[int, int, int, int, int]

DTYPE_CODES: dict[str, int]
NARROW_DTYPES: list[str]
INSTRUCTION_SETS: list[str]

class JobPlanner:
    def __init__(
        self, device: Any, codes: dict[Any, int], plain_types: tuple[type, ...], /
    ) -> None: ...
    def job(self, pair: tuple[Any, ...], /) -> Job | None: ...

def attach_to_openmp(library_path: str, /) -> bool: ...
def compare(jobs: list[Job], instruction_set: int, threads: int, /) -> list[Summary | None]: ...
def agreement(operands: Operands, instruction_set: int, threads: int, /) -> Sums: ...
def capture(work: Capture, instruction_set: int, threads: int, /) -> None: ...
def bootstrap(work: Bootstrap, instruction_set: int, threads: int, /) -> None: ...
