"""Writes files whole or not at all, and reads torch's files without running their code."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pytest_torch._core.messages import raised

_MAX_STEM = 150


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which then takes the place of ``path`` or of the file it links to."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def save(content: Any, path: Path) -> None:
    # Through a file object, or torch would write the temporary name into the archive.
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.save(content, file)


def load(path: Path, what: str, remedy: str, with_numpy: bool = False, **options: Any) -> Any:
    """``what`` and ``remedy`` go into the error for a file that cannot be read."""
    refuse_pointer(path, what)
    if torch.__version__ < "2.1":
        options.pop("mmap", None)
    try:
        with _allowing_numpy() if with_numpy else contextlib.nullcontext():
            return torch.load(path, **{"map_location": "cpu", "weights_only": True, **options})
    except Exception as error:
        # Torch's own text is mostly advice to unpickle without restriction.
        refused = re.search(r"Unsupported global: GLOBAL (\S+)", str(error))
        cause = f"it holds a pickled {refused[1]}" if refused else raised(error).split(". ")[0]
        raise ValueError(f"cannot read {path} as {what} ({cause}); {remedy}") from error


def refuse_pointer(path: Path, what: str) -> None:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise ValueError(f"{path} is a Git LFS pointer, not {what}; run git lfs pull")


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "_", name).strip("_")[:_MAX_STEM]


def short_hash(name: str) -> str:
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]


def storable(leaf: Any) -> Any:
    """A tensor as a plain copy on the CPU. A view would be saved with all of its storage."""
    if not torch.is_tensor(leaf):
        return leaf
    copied = leaf.detach().to("cpu", copy=True).resolve_conj().resolve_neg()
    if type(copied) is not torch.Tensor:
        raise TypeError(f"a {type(leaf).__name__} could not be loaded safely; pass a plain tensor")
    return copied


def _allowing_numpy() -> contextlib.AbstractContextManager[Any]:
    """Numeric arrays only, as in the state of NumPy's generator. Torch allows this from 2.5."""
    if not hasattr(torch.serialization, "safe_globals"):
        return contextlib.nullcontext()
    makers: list[Any] = [np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]]
    renamed = [
        (maker, f"numpy.{core}.multiarray.{maker.__name__}")
        for maker in makers
        for core in ("core", "_core")
    ]
    dtypes = {type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}
    return torch.serialization.safe_globals([*renamed, np.ndarray, np.dtype, *dtypes])
