"""The closeness rule for Python numbers, in rational arithmetic."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """When two elements are close. The kernels read it by position."""

    rtol: float
    atol: float
    max_ulps: int
    equal_nan: bool


class FloatGrid(NamedTuple):
    """The values of a float dtype: the smallest spacing is ``2 ** min_exponent``."""

    fraction_bits: int
    min_exponent: int


FLOAT64_GRID = FloatGrid(52, -1074)

_GRIDS = {
    "float64": FLOAT64_GRID,
    "complex128": FLOAT64_GRID,
    "float32": FloatGrid(23, -149),
    "complex64": FloatGrid(23, -149),
    "float16": FloatGrid(10, -24),
    "complex32": FloatGrid(10, -24),
    "bfloat16": FloatGrid(7, -133),
    "float8_e4m3fn": FloatGrid(3, -9),
    "float8_e5m2": FloatGrid(2, -16),
    "float8_e4m3fnuz": FloatGrid(3, -10),
    "float8_e5m2fnuz": FloatGrid(2, -17),
    "float8_e8m0fnu": FloatGrid(0, -127),
}


def coarser_grid(*dtype_names: str) -> FloatGrid | None:
    """The grid in which ULPs between these dtypes are counted. Integers have none."""
    grids = [_GRIDS[name] for name in dtype_names if name in _GRIDS]
    return min(grids, key=lambda grid: (grid.fraction_bits, -grid.min_exponent), default=None)


def is_nan(number: Any) -> bool:
    return bool(number != number)


def is_infinite(number: Any) -> bool:
    """A complex number with a NaN part counts as NaN alone."""
    return not is_nan(number) and math.inf in (abs(number.real), abs(number.imag))


def is_close(actual: Any, expected: Any, rule: Rule, grid: FloatGrid | None) -> bool:
    if is_nan(actual) or is_nan(expected):
        return rule.equal_nan and is_nan(actual) and is_nan(expected)
    if actual == expected:
        return True
    if is_infinite(actual) or is_infinite(expected):
        return False
    floats = isinstance(actual, float) and isinstance(expected, float)
    if floats and 2 * abs(actual - expected) < rule.atol + rule.rtol * abs(expected) < math.inf:
        return True  # So far inside the bound that rounding cannot matter.
    if rule.max_ulps and grid and ulps_apart(actual, expected, grid) <= rule.max_ulps:
        return True
    if rule.atol == math.inf or (rule.rtol == math.inf and expected != 0):
        return True

    # Squaring twice removes both square roots from |a - e| <= atol + rtol * |e|.
    (a_real, a_imag), (e_real, e_imag) = _parts(actual), _parts(expected)
    atol = Fraction(rule.atol)
    relative = Fraction(rule.rtol) ** 2 * (e_real**2 + e_imag**2) if expected else 0
    overshoot = (a_real - e_real) ** 2 + (a_imag - e_imag) ** 2 - atol**2 - relative
    return overshoot <= 0 or overshoot**2 <= 4 * atol**2 * relative


def ulps_apart(actual: Any, expected: Any, grid: FloatGrid) -> int:
    """Steps of the grid between two finite numbers, rounded up; if complex, in the farther part."""
    return max(
        math.ceil(abs(_position(a, grid) - _position(e, grid)))
        for a, e in zip(_parts(actual), _parts(expected), strict=True)
    )


def distance(actual: Any, expected: Any) -> float:
    """``|actual - expected|`` of two finite numbers, exact for integers."""
    if isinstance(actual, float) and isinstance(expected, float):
        return abs(actual - expected)
    if isinstance(actual, int) and isinstance(expected, int):
        return abs(actual - expected)
    try:
        return math.hypot(*(a - e for a, e in zip(_parts(actual), _parts(expected), strict=True)))
    except OverflowError:
        return math.inf


def _parts(number: Any) -> tuple[Fraction, Fraction]:
    return Fraction(*number.real.as_integer_ratio()), Fraction(*number.imag.as_integer_ratio())


def _position(value: Fraction, grid: FloatGrid) -> Fraction:
    if not value:
        return value
    size = abs(value)
    leading = size.numerator.bit_length() - size.denominator.bit_length()
    spacing = max(leading - grid.fraction_bits, grid.min_exponent)
    steps = ((spacing - grid.min_exponent) << grid.fraction_bits) + size / Fraction(2) ** spacing
    return steps if value > 0 else -steps
