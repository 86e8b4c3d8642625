"""The log rising factorial and its derivative, without the cancellation of `lgamma` differences.

``log Γ(a + n) - log Γ(a)`` loses every digit once `a` dwarfs `n`. Subtracting the two Stirling
series by hand leaves terms in ``log1p(n / a)``, which lose none.
"""

import math

import numpy as np
from numba import njit

# From here up, the series below are exact to rounding. Smaller arguments are stepped up to it.
STIRLING_FROM = 8.0
# log(2) in two parts, of which the first has an exact product with any exponent.
_LOG2_HIGH = round(math.log(2.0) * 2**32) / 2**32
_LOG2_LOW = -4.2009150726810846e-11
# Below exp(-this), a number counts as zero, so that no arithmetic is on subnormal numbers.
_DEEPEST = 690.0

# A callee inherits its caller's fastmath flags unless it states its own.
exact = njit(cache=True, fastmath=False, error_model="numpy")
inlined = njit(cache=True, fastmath={"contract"}, error_model="numpy", forceinline=True)


@inlined
def _log_of_sum(x: float, y: float) -> float:
    """Return ``log(x + y)``, in arithmetic that LLVM can vectorise. The sum must be normal."""
    # x + y = 2**k * (1 + s) / (1 - s) with |s| < 0.172, whose log is k * log(2) + 2 * atanh(s).
    biased = np.float64(math.sqrt(2.0) * (x + y)).view(np.int64) >> 52
    power = np.int64(biased << 52).view(np.float64)
    s = (y + (x - power)) / (y + (x + power))
    u = s * s
    v = u * u
    even = 1 + v * (1 / 5 + v * (1 / 9 + v * (1 / 13 + v * (1 / 17))))
    odd = 1 / 3 + v * (1 / 7 + v * (1 / 11 + v * (1 / 15 + v * (1 / 19))))
    return np.int32(biased - 1023) * math.log(2.0) + 2.0 * s * (even + u * odd)


@inlined
def log1p(t: float) -> float:
    """Return ``log(1 + t)`` for finite ``t > -1``."""
    return _log_of_sum(1.0, t)


@inlined
def decay(y: float) -> float:
    """Return ``exp(-y)`` for ``y >= 0``, in arithmetic that LLVM can vectorise."""
    capped = y if y < _DEEPEST else _DEEPEST
    halvings = np.int32(capped * (1 / math.log(2.0)) + 0.5)
    r = (halvings * _LOG2_HIGH - capped) + halvings * _LOG2_LOW
    s = r * r
    even = 1 / 720 + s * (1 / 40320 + s * (1 / 3628800 + s * (1 / 479001600)))
    odd = 1 / 5040 + s * (1 / 362880 + s * (1 / 39916800 + s * (1 / 6227020800)))
    series = (
        1 + s * (1 / 2 + s * (1 / 24 + s * even)) + r * (1 + s * (1 / 6 + s * (1 / 120 + s * odd)))
    )
    power = np.int64((1023 - np.int64(halvings)) << 52).view(np.float64)
    return series * power if y < _DEEPEST else 0.0


@inlined
def stirling_tails(z: float) -> tuple[float, float]:
    """Return what Stirling's formula omits from ``log Γ(z)``, and ``ψ(z) - log(z)``."""
    r = 1.0 / z
    u = r * r
    value = 1 / 1188 - u * (691 / 360360 - u * (1 / 156))
    value = r * (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u * (1 / 1680 - u * value))))
    slope = 1 / 132 - u * (691 / 32760 - u * (1 / 12))
    slope = u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u * slope))))
    return value, -0.5 * r - slope


@inlined
def short_rising(a: float, n: float) -> tuple[float, float]:
    """Return `rising` for a small whole `n`, by multiplying out its factors."""
    product, derivative = 1.0, 0.0
    for j in range(int(n)):
        derivative = derivative * (a + j) + product
        product *= a + j
    return math.log(product), derivative / product


@inlined
def stirling_base(a: float) -> tuple[float, float, float, float]:
    """Return the parts of `rising` that do not depend on a count of at least `STIRLING_FROM`.

    With ``(shift, rate, value, slope)`` from here and ``d = n - shift``, ``rising(a, n)`` is
    ``stirling_step(a + shift, d)`` plus ``(value + d * rate, slope)``.
    """
    shift, value, slope = 0.0, 0.0, 0.0
    if a < STIRLING_FROM:
        shift = STIRLING_FROM
        value, slope = short_rising(a, shift)
    tail, tail_slope = stirling_tails(a + shift)
    return shift, math.log(a + shift) - 1.0, value - tail, slope - tail_slope


@inlined
def stirling_step(base: float, d: float) -> tuple[float, float]:
    """Return the parts of ``rising(base, d)`` that `stirling_base` leaves out."""
    growth = log1p(d * (1.0 / base))
    tail, tail_slope = stirling_tails(base + d)
    return (base + d - 0.5) * growth + tail, growth + tail_slope


@inlined
def is_short(a: float, n: float) -> bool:
    """Tell whether `short_rising` is the way to compute ``rising(a, n)``."""
    return a < STIRLING_FROM and n <= STIRLING_FROM


@exact
def rising(a: float, n: float) -> tuple[float, float]:
    """Return ``log Γ(a + n) - log Γ(a)`` and its derivative in `a`, for a whole ``n >= 0``."""
    if is_short(a, n):
        return short_rising(a, n)
    shift, rate, value, slope = stirling_base(a)
    step, step_slope = stirling_step(a + shift, n - shift)
    return value + step + (n - shift) * rate, slope + step_slope


@inlined
def rising_in_lockstep(a: float, n: float) -> tuple[float, float]:
    """Return `rising` without a branch, so that a loop over many `a` vectorises.

    That takes more arithmetic, so it pays only in such a loop. `a` must be a normal number.
    """
    shift = STIRLING_FROM if a < STIRLING_FROM else 0.0
    product, derivative, factors = 1.0, 0.0, min(n, shift)
    for j in range(int(STIRLING_FROM)):
        derivative = derivative * (a + j) + product if j < factors else derivative
        product = product * (a + j) if j < factors else product
    base, d = a + shift, n - factors
    step, step_slope = stirling_step(base, d)
    tail, tail_slope = stirling_tails(base)
    value = _log_of_sum(product, 0.0) + (step - tail) + d * (_log_of_sum(base, 0.0) - 1.0)
    return value, derivative / product + (step_slope - tail_slope)


@exact
def log_rising(a: float, n: float) -> float:
    """Return ``log Γ(a + n) - log Γ(a)`` for a whole ``n >= 0``."""
    return rising(float(a), float(n))[0]


@exact
def digamma(x: float) -> float:
    """Return ``ψ(x)`` for ``x > 0``."""
    _, rate, _, slope = stirling_base(float(x))
    return rate + 1.0 - slope
