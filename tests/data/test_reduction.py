import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from pymc_dirmult.data.reduction import Reduction


@settings(max_examples=40)
@given(arrays(np.int64, (7, 3), elements=st.sampled_from([0, 0, 1, 2, 1000])), st.integers(1, 6))
def test_reductions_add_up_to_a_count_by_hand(x, cut):
    parts = [Reduction.of(sparse.csr_array(part), part.sum(axis=1)) for part in np.split(x, [cut])]
    whole, totals = Reduction.add(parts), x.sum(axis=1)
    pairs = {(k, v): np.sum(x[:, k] == v) for k in range(3) for v in x[:, k] if v}
    assert dict(zip(zip(*whole[:2], strict=True), whole.frequencies, strict=True)) == pairs
    assert whole.totals.tolist() == sorted(set(totals))
    assert whole.sizes.tolist() == [np.sum(totals == n) for n in whole.totals]
    assert whole.squares.tolist() == [np.sum(x[totals == n] ** 2) for n in whole.totals]
    matches = sum(
        r * (r - 1) / np.sqrt(n * (n - 1)) for r, n in zip(x, totals, strict=True) if n > 1
    )
    np.testing.assert_allclose(whole.matches, matches)
