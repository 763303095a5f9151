"""The right answers, in rational arithmetic. Shares no code with the product."""

import math
from fractions import Fraction

# Significant bits, and the exponent of the smallest positive value.
_FORMATS = {
    "float64": (53, -1074),
    "complex128": (53, -1074),
    "float32": (24, -149),
    "complex64": (24, -149),
    "float16": (11, -24),
    "complex32": (11, -24),
    "bfloat16": (8, -133),
    "float8_e4m3fnuz": (4, -10),
    "float8_e4m3fn": (4, -9),
    "float8_e5m2fnuz": (3, -17),
    "float8_e5m2": (3, -16),
    "float8_e8m0fnu": (1, -127),
}
_ROOT_BITS = 3400


def verdict(actual, expected, rule, dtypes):
    """One of close, beyond, nan and inf."""
    nans = [math.isnan(x.real) or math.isnan(x.imag) for x in (actual, expected)]
    if any(nans):
        return "close" if all(nans) and rule.equal_nan else "nan"
    if actual == expected:
        return "close"
    if any(math.isinf(part) for x in (actual, expected) for part in (x.real, x.imag)):
        return "inf"
    close = within_tolerance(actual, expected, rule.rtol, rule.atol)
    return "close" if close or _within_ulps(actual, expected, rule.max_ulps, dtypes) else "beyond"


def error(actual, expected):
    """Exact for real numbers, and to thousands of bits for complex ones."""
    return _modulus(*_difference(actual, expected))


def size(value):
    return _modulus(Fraction(value.real), Fraction(value.imag))


def within_tolerance(actual, expected, rtol, atol):
    if atol == math.inf or (rtol == math.inf and expected):
        return True
    rtol = Fraction(rtol if expected else 0)
    if not atol:  # Both sides may be the same irrational number.
        real, imag = _difference(actual, expected)
        squared_size = Fraction(expected.real) ** 2 + Fraction(expected.imag) ** 2
        return real**2 + imag**2 <= rtol**2 * squared_size
    return error(actual, expected) <= Fraction(atol) + rtol * size(expected)


def _difference(a, e):
    return Fraction(a.real) - Fraction(e.real), Fraction(a.imag) - Fraction(e.imag)


def _modulus(real, imag):
    if not imag:
        return abs(real)
    return Fraction(math.isqrt(int((real**2 + imag**2) * 4**_ROOT_BITS)), 2**_ROOT_BITS)


def _within_ulps(actual, expected, steps, dtypes):
    """Steps from the value of the coarser dtype towards the other one."""
    sides = [
        (_FORMATS[name], x, y)
        for name, x, y in [(dtypes[0], actual, expected), (dtypes[1], expected, actual)]
        if name in _FORMATS
    ]
    if not steps or not sides:
        return False
    form, start, goal = min(sides, key=lambda side: (side[0][0], -side[0][1]))
    for here, there in [(start.real, goal.real), (start.imag, goal.imag)]:
        here, there = Fraction(here), Fraction(there)
        if there < here:
            here, there = -here, -there
        for _ in range(steps):
            here = _next_up(here, *form)
        if here < there:
            return False
    return True


def _next_up(value, bits, smallest):
    if not value:
        return Fraction(2) ** smallest
    fraction, exponent = math.frexp(value / 4) if abs(value) > 1 else math.frexp(value)
    exponent += 2 * (abs(value) > 1) - (fraction == -0.5)
    return value + Fraction(2) ** max(exponent - bits, smallest)
