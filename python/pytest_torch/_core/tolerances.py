"""The default tolerances, and the layers that override them."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Tolerance(NamedTuple):
    rtol: float
    atol: float


FALLBACK = Tolerance(1.3e-6, 1e-5)

DTYPE_DEFAULTS = {
    "float64": Tolerance(1e-7, 1e-7),
    "complex128": Tolerance(1e-7, 1e-7),
    "float32": FALLBACK,
    "complex64": FALLBACK,
    "float16": Tolerance(1e-3, 1e-5),
    "complex32": Tolerance(1e-3, 1e-5),
    "bfloat16": Tolerance(1.6e-2, 1e-5),
    "float8_e4m3fn": FALLBACK,
    "float8_e5m2": FALLBACK,
    "float8_e4m3fnuz": FALLBACK,
    "float8_e5m2fnuz": FALLBACK,
    "float8_e8m0fnu": FALLBACK,
}

CHECK_DEFAULTS = {
    "compile_parity": Tolerance(1e-4, 1e-4),
    "aoti_parity": Tolerance(1e-4, 1e-4),
    "device_parity": Tolerance(1e-4, 1e-4),
    "cache_equivalence": Tolerance(1e-4, 1e-4),
    "divergence": Tolerance(1e-4, 1e-4),
    "export_parity": Tolerance(1e-5, 1e-5),
    "torchscript_parity": Tolerance(1e-5, 1e-5),
    "layout_invariance": Tolerance(1e-5, 1e-5),
    "streaming": Tolerance(1e-5, 1e-5),
    "onnx_parity": Tolerance(1e-3, 1e-4),
    "autocast_parity": Tolerance(2e-2, 2e-2),
    "dtype_parity": Tolerance(2e-2, 2e-2),
    "gradcheck": Tolerance(1e-3, 1e-5),
    "checkpoint": Tolerance(0.0, 0.0),
    "training_resume": Tolerance(1e-5, 1e-6),
    "gradient_parity": Tolerance(1e-3, 0.0),
    "grad_accumulation": Tolerance(1e-4, 1e-6),
}

DEVICE_TYPES = ("cpu", "cuda", "xpu", "mps")

_BUILT_IN = DTYPE_DEFAULTS | CHECK_DEFAULTS


@dataclass(eq=False)
class Layer:
    """Overrides by key. ``device_type`` is that of the test, where the layer belongs to one."""

    entries: dict[str, dict[str, float]] = field(default_factory=dict)
    device_type: str | None = None
    from_config: bool = False


# Outermost first. Global rather than per thread, so that a test's threads see its markers.
_layers: list[Layer] = []


def non_negative(name: str, value: Any) -> float:
    """``value`` as a float. NumPy and tensor scalars will do; NaN, text and booleans will not."""
    try:
        number = None if isinstance(value, (str, bytes, bool)) else float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        number = None
    if number is None or not number >= 0:
        raise ValueError(f"{name} must be a non-negative number, got {value!r}")
    return number


def parse_layer(entries: Mapping[str, Any]) -> Layer:
    layer = Layer()
    for key, value in entries.items():
        # TOML reads an unquoted `cuda.float32` as a table within a table.
        nested = key in DEVICE_TYPES and isinstance(value, Mapping)
        items = [(f"{key}.{name}", v) for name, v in value.items()] if nested else [(key, value)]
        for full_key, entry in items:
            _check_key(full_key)
            layer.entries[full_key] = _parse_entry(full_key, entry)
    return layer


@contextlib.contextmanager
def applied(layer: Layer) -> Iterator[None]:
    _layers.append(layer)
    try:
        yield
    finally:
        _layers.remove(layer)


def tolerance_overrides(**entries: Any) -> contextlib.AbstractContextManager[None]:
    """Override default tolerances within a ``with`` block.

    A key is a dtype or check name, optionally after ``cpu.``, ``cuda.``, ``xpu.`` or ``mps.``.
    A value is ``(rtol, atol)``, or a mapping with either or both.

    >>> with tolerance_overrides(float32={"atol": 1e-3}, **{"cuda.bfloat16": (2e-2, 1e-2)}):
    ...     pass
    """
    return applied(parse_layer(entries))


def layers_in_force() -> list[Layer]:
    return list(_layers)


def default_tolerance(key: str, device_type: str) -> Tolerance:
    """The tolerance in force for a dtype or check name, where no argument gives one."""
    tolerance = _BUILT_IN.get(key, FALLBACK)
    for layer in _layers:
        device_type = layer.device_type or device_type
    for layer in _layers:
        for name in (key, f"{device_type}.{key}"):
            if name in layer.entries:
                tolerance = tolerance._replace(**layer.entries[name])
    return tolerance


def _check_key(key: str) -> None:
    prefix, dot, name = key.rpartition(".")
    if dot and prefix not in DEVICE_TYPES:
        raise ValueError(
            f"unknown device {prefix!r} in tolerance key {key!r}; use {', '.join(DEVICE_TYPES)}"
        )
    if name not in _BUILT_IN:
        near = difflib.get_close_matches(name.lower(), _BUILT_IN, n=1)
        advice = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(_BUILT_IN)}"
        raise ValueError(f"unknown tolerance key {key!r}; {advice}")


def _parse_entry(key: str, entry: Any) -> dict[str, float]:
    if isinstance(entry, (tuple, list)) and len(entry) == 2:
        entry = dict(zip(Tolerance._fields, entry, strict=True))
    if not isinstance(entry, Mapping) or not entry or not set(entry) <= set(Tolerance._fields):
        raise ValueError(
            f"tolerance {key!r} must be a pair (rtol, atol) or a table with rtol and/or atol, "
            f"got {entry!r}"
        )
    return {name: non_negative(f"{name} of {key!r}", value) for name, value in entry.items()}
