import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_dirmult.kernels.curvature import sum_segment_curvatures

COUNTS = st.lists(st.integers(1, 30) | st.integers(1, 10**9), min_size=1, max_size=4, unique=True)


@given(st.floats(-10, 20), COUNTS)
def test_curvature_equals_the_trigamma_difference(exponent, counts):
    a, counts = 10.0**exponent, sorted(counts)
    weights = np.arange(1.0, len(counts) + 1)
    with mpmath.workdps(50):
        terms = [mpmath.psi(1, a) - mpmath.psi(1, mpmath.mpf(a) + count) for count in counts]
    segment_offsets = np.array([0, len(counts)])
    actual = sum_segment_curvatures(
        np.array([a]), segment_offsets, np.array(counts, float), weights
    )
    assert actual[0] == pytest.approx(weights @ np.array(terms, float), rel=1e-11, abs=0)
