"""Reserves cores and GPUs among this user's processes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_torch._storage.locks import lock_named

_POLL_SECONDS, _TIMEOUT_SECONDS = 0.02, 24 * 3600


@contextlib.contextmanager
def reserved(
    pools: Mapping[str, Sequence[Any]], counts: Mapping[str, int]
) -> Iterator[dict[str, list[Any]]]:
    """Only the holder of one gate gathers slots, and nobody who has all theirs waits for more. So
    there is no deadlock, and a large claim is not starved by small ones."""
    claimed: dict[str, list[Any]] = {kind: [] for kind in counts}
    with contextlib.ExitStack() as held:
        with lock_named("slots", _TIMEOUT_SECONDS):
            while True:
                for kind, taken in claimed.items():
                    for slot in pools[kind]:
                        if len(taken) < counts[kind] and slot not in taken:
                            with contextlib.suppress(TimeoutError):
                                held.enter_context(lock_named(f"slot {kind} {slot}", 0))
                                taken.append(slot)
                if all(len(claimed[kind]) == count for kind, count in counts.items()):
                    break
                time.sleep(_POLL_SECONDS)
        yield {kind: sorted(taken, key=pools[kind].index) for kind, taken in claimed.items()}
