from pytest_torch._native._cuda import *  # noqa: F403

COMPILER_VERSION: int

def cpu_queue() -> int: ...
