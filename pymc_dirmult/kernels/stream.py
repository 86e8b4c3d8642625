"""A stream of uniforms whose state is one number: SplitMix64 (Steele, Lea and Flood 2014).

It is far quicker than a NumPy generator to hand to a kernel, and to compile.
"""

import numpy as np
from numba import njit

GOLDEN = np.uint64(0x9E3779B97F4A7C15)

# For kernels that allocate nothing: counting references would take most of their compile time.
kernel = njit(cache=True, error_model="numpy", _nrt=False)
# The same, for those that only kernels may call.
_INNER = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inner = njit(error_model="numpy", **_INNER)
# A loop that draws numbers can be vectorised only if they are worked out inside it.
_in_line = njit(error_model="numpy", forceinline=True, **_INNER)


@_in_line
def mix(x: np.uint64) -> np.uint64:
    """Scramble the bits."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@_in_line
def bits_at(key: np.uint64, step: int) -> np.uint64:
    """Return the 64 bits that lie some steps past a state."""
    return mix(key + np.uint64(step) * GOLDEN)


@_in_line
def uniform_at(key: np.uint64, step: int) -> float:
    """Return the first 53 of those bits, as a uniform in [0, 1)."""
    return np.int64(bits_at(key, step) >> np.uint64(11)) * 2.0**-53


@inner
def uniform(stream: np.ndarray) -> float:
    """Advance the state, which is the one element of `stream`, and return a uniform."""
    stream[0] += GOLDEN
    return uniform_at(stream[0], 0)


@inner
def exponential(stream: np.ndarray) -> float:
    """Draw a standard exponential."""
    return -np.log(1.0 - uniform(stream))


@inner
def below(stream: np.ndarray, n: int) -> int:
    """Draw one of the numbers from 0 to ``n - 1``."""
    return int(uniform(stream) * n)
