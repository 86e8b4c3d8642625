"""Second derivatives and log-likelihood terms by histogram segment, for maximum likelihood.

The arguments are fields of a `data.histogram.Histogram`, and `bases` has one value for each of
its segments: the flat alpha, followed by the concentration of each prior.
"""

import numpy as np

from pymc_dirmult.kernels.special import exact, inlined, log_rising

_MIN_SERIES_ARGUMENT = 12  # From this argument up, the series has a relative error near 1e-13.


@inlined
def _trigamma_tail(r: float) -> float:
    """Return ``ψ'(1 / r) - r``."""
    u = r * r
    return u * (0.5 + r * (1 / 6 - u * (1 / 30 - u * (1 / 42 - u * (1 / 30 - u * (5 / 66))))))


@exact
def sum_segment_curvatures(
    bases: np.ndarray, segment_offsets: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Sum ``weight * (ψ'(base) - ψ'(base + count))`` over each segment."""
    sums, partial_sums = np.zeros(bases.size), np.zeros(_MIN_SERIES_ARGUMENT + 1)
    for segment in range(bases.size):
        # The difference is the sum of 1 / (base + j)**2 over j < count. Terms with arguments
        # below the range of the series are summed once for all counts.
        a, total = bases[segment], 0.0
        shift = _MIN_SERIES_ARGUMENT if a < _MIN_SERIES_ARGUMENT else 0
        for j in range(shift):
            partial_sums[j + 1] = partial_sums[j] + 1.0 / (a + j) ** 2
        lower_reciprocal = 1.0 / (a + shift)
        for i in range(
            np.uint64(segment_offsets[segment]), np.uint64(segment_offsets[segment + 1])
        ):
            upper_index = max(counts[i], shift)
            upper_reciprocal = 1.0 / (a + upper_index)
            tail = _trigamma_tail(lower_reciprocal) - _trigamma_tail(upper_reciprocal)
            series_sum = (upper_index - shift) * lower_reciprocal * upper_reciprocal + tail
            total += weights[i] * (partial_sums[np.uint64(min(counts[i], shift))] + series_sum)
        sums[segment] = total
    return sums


@exact
def sum_segment_log_risings(
    bases: np.ndarray, segment_offsets: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Sum ``weight * log_rising(base, count)`` over each segment."""
    sums = np.zeros(bases.size)
    for segment in range(bases.size):
        for i in range(segment_offsets[segment], segment_offsets[segment + 1]):
            sums[segment] += weights[i] * log_rising(bases[segment], counts[i])
    return sums
