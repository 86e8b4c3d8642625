"""The adjustment of `fit_mle` for estimated proportions."""

import pickle
from itertools import combinations, product

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from pymc_dirmult import Counts, fit_mle
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.inference import stein
from tests.designs import Design, simulate_counts, simulate_rows
from tests.fitting import read_table

pytestmark = pytest.mark.filterwarnings("error")


def enumerate_rows(total, category_count):
    return [row for row in product(range(total + 1), repeat=category_count) if sum(row) == total]


def enumerate_stein_sums(totals, pi, icc):
    """Return the probability and the `SteinSums` of every table with these row totals."""
    tables = np.array(list(product(*(enumerate_rows(total, len(pi)) for total in totals))))
    if icc == 0:
        row_probabilities = stats.multinomial.pmf(tables, totals, pi)
    else:
        alpha = np.array(pi) * (1 - icc) / icc
        row_probabilities = stats.dirichlet_multinomial.pmf(tables, alpha, totals)
    blocks = [Counts(table) for table in tables]
    stack = Stack.of(blocks)
    weights = stein.RowWeights.from_stack(stack, pilot_icc=0.1)
    return row_probabilities.prod(axis=1), stein.compute_stein_sums(blocks, stack.starts, weights)


@pytest.mark.parametrize("icc", [0, 0.05, 0.6])
@pytest.mark.parametrize(
    ("totals", "pi"), [((4, 6), (0.01, 0.2, 0.79)), ((1, 5, 9), (0.03, 0.97)), ((9, 9), (0.5, 0.5))]
)
def test_estimating_function_has_mean_zero_and_the_estimated_variance(totals, pi, icc):
    probabilities, sums = enumerate_stein_sums(totals, pi, icc)
    odds = icc / (1 - icc)
    values = sums.dispersion - sums.noise - odds * sums.slope
    variance = probabilities @ values**2
    assert abs(probabilities @ values) < 1e-12 * np.sqrt(variance)
    estimated_variance = odds ** np.arange(3) @ sums.variance_coefficients @ probabilities
    # The omitted interaction is conservative, and of relative order min(odds, 1 / n).
    relative_error = estimated_variance / variance - 1
    assert -1e-10 < relative_error < 1e-10 + 2 * min(odds, 1 / max(totals))


@pytest.mark.parametrize(
    "design",
    [
        Design(2, 300, 130, "sparse", 0.05),
        Design(2, 1000, 12, "log-normal", 0.01),
        Design(2, 1000, 4, "even", 0.3),
        Design(3, 2000, 2, "sparse", 0.05),
    ],
    ids=str,
)
def test_common_icc_is_consistent_only_if_adjusted(design):
    blocks = simulate_counts(design, np.random.default_rng(0))
    adjusted, unadjusted = fit_mle(blocks), fit_mle(blocks, adjust=False)
    assert adjusted.icc == pytest.approx(design.icc, abs=3.5 * adjusted.icc_se)
    assert adjusted.icc_se < 0.07 * design.icc
    assert unadjusted.icc < design.icc - 5 * adjusted.icc_se
    assert adjusted.alpha["block0"].sum() == pytest.approx(adjusted.concentration)
    assert adjusted.loglik < unadjusted.loglik
    assert (
        adjusted.common_icc_test.uncorrected_pvalue == unadjusted.common_icc_test.uncorrected_pvalue
    )


def simulate_unbalanced_blocks(block_count, icc, rng):
    """Draw blocks of 2 to 4 groups, with row totals from 5 to 500 and rare categories."""
    blocks = {}
    for index in range(block_count):
        totals = np.geomspace(5, 500, 20).astype(int)[rng.integers(20, size=rng.integers(2, 5))]
        blocks[index] = simulate_rows(rng.lognormal(0, 2, rng.integers(2, 15)), icc, totals, rng)
    return blocks


COVERAGE_CASES = {
    "one table of 2 groups": lambda rng: simulate_counts(Design(2, 1, 130, "even", 0.05), rng),
    "one table of 3 groups": lambda rng: simulate_counts(Design(3, 1, 130, "sparse", 0.05), rng),
    "30 blocks": lambda rng: simulate_counts(Design(2, 30, 12, "log-normal", 0.05), rng),
    "unbalanced blocks": lambda rng: simulate_unbalanced_blocks(30, 0.05, rng),
}


@pytest.mark.parametrize("case", COVERAGE_CASES)
def test_intervals_cover_only_if_adjusted(case):
    rng = np.random.default_rng(1)
    data_sets = [COVERAGE_CASES[case](rng) for _ in range(40)]

    def count_covering(adjust):
        intervals = [fit_mle(counts, adjust=adjust).interval(0.89) for counts in data_sets]
        return sum(lower <= 0.05 <= upper for lower, upper in intervals)

    min_count = stats.binom.ppf(0.002, len(data_sets), 0.89)
    assert count_covering(adjust=False) < min_count <= count_covering(adjust=True)


def test_both_tests_hold_their_size_and_the_overdispersion_test_has_power():
    rng = np.random.default_rng(2)
    null_fits = [fit_mle(simulate_unbalanced_blocks(20, 1e-9, rng)) for _ in range(100)]
    fits = [fit_mle(simulate_unbalanced_blocks(20, 0.05, rng)) for _ in range(100)]
    min_count, max_count = stats.binom.interval(0.998, 100, 0.2)
    assert min_count <= sum(fit.overdispersion_test.pvalue < 0.2 for fit in null_fits) <= max_count
    assert sum(fit.common_icc_test.pvalue < 0.2 for fit in fits) <= max_count
    assert max(fit.overdispersion_test.pvalue for fit in fits) < 0.01


def test_an_outlying_block_has_the_largest_statistic():
    rng = np.random.default_rng(3)
    iccs = [0.02] * 19 + [0.25]
    tables = [simulate_rows(np.ones(8), icc, np.full(10, 120), rng) for icc in iccs]
    fit = fit_mle(dict(enumerate(tables)))
    assert fit.common_icc_test.pvalue < 1e-6
    assert fit.blocks["statistic"].idxmax() == 19
    assert fit.blocks["statistic"].sum() == pytest.approx(fit.common_icc_test.statistic)
    assert (abs(fit.blocks["icc"] - iccs) < 4 * fit.blocks["icc_se"]).all()
    assert "adjusted" in repr(fit)


def summarise_fit(fit):
    tests = [*fit.overdispersion_test, *fit.common_icc_test]
    return [fit.icc, fit.icc_se, *fit.interval(), *tests, *fit.blocks.dropna(how="all").values.flat]


def test_padding_uninformative_blocks_and_order_change_no_result():
    blocks = simulate_unbalanced_blocks(10, 0.1, np.random.default_rng(4))
    padded = {name: np.pad(table[::-1, ::-1], 2) for name, table in blocks.items()}
    padded |= {"one category": [[9], [4]], "totals of 1": np.eye(3), "one row": [[40, 9]]}
    fit = fit_mle(padded)
    assert_allclose(summarise_fit(fit), summarise_fit(fit_mle(blocks)), rtol=1e-8)
    assert fit.blocks.tail(3).isna().all(axis=None)


def test_dask_chunks_batches_and_pickling_change_no_result(monkeypatch):
    rng = np.random.default_rng(5)
    blocks = {k: simulate_rows(np.ones(k), 0.1, rng.integers(0, 30, 12), rng) for k in (3, 4, 6)}
    blocks[4][5:10] = 0
    expected, expected_interval = summarise_fit(fit_mle(blocks)), fit_mle(blocks[4]).interval()
    monkeypatch.setattr(stein, "_BATCH_CELL_COUNT", 7)
    lazy = {name: da.from_array(table, chunks=(5, 2)) for name, table in blocks.items()}
    for counts in (blocks, lazy, lazy | {3: blocks[3]}):
        fit = pickle.loads(pickle.dumps(fit_mle(counts)))
        assert_allclose(summarise_fit(fit), expected, rtol=1e-9)
    assert fit_mle(lazy[4]).interval() == pytest.approx(expected_interval, rel=1e-9)


@pytest.mark.parametrize(("table", "icc"), [([[3, 5, 2]] * 4, 0), ([[4, 0], [0, 7], [2, 0]], 1)])
def test_boundary_estimates_have_one_sided_intervals(table, icc):
    fit = fit_mle({"a": table, "b": table})
    lower, upper = fit.interval()
    assert fit.icc == icc
    assert np.isnan(fit.icc_se)
    assert icc in (lower, upper)
    assert 0 < upper - lower < 1
    assert fit.common_icc_test.pvalue == pytest.approx(1)


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.floats(-8, -0.01), st.floats(0.5, 9))
def test_results_are_in_range_for_extreme_tables(seed, log_icc, max_log_total):
    rng = np.random.default_rng(seed)
    blocks = {}
    for index in range(rng.integers(1, 4)):
        totals = (10 ** rng.uniform(0, max_log_total, rng.integers(2, 4))).astype(int)
        table = simulate_rows(rng.lognormal(0, 2, rng.integers(2, 6)), 10**log_icc, totals, rng)
        table[[0, 1], [0, 1]] += 1
        blocks[index] = table
    fit = fit_mle(blocks)
    lower, upper = fit.interval()
    assert 0 <= lower <= fit.icc <= upper <= 1
    assert lower < upper
    assert fit.on_boundary or fit.icc_se > 0
    assert 0 <= fit.overdispersion_test.pvalue <= 1
    assert 0 <= fit.common_icc_test.pvalue <= 1


def test_interval_of_many_groups_is_close_to_the_profile_interval(data_dir):
    twins = read_table(data_dir, "twins")[0]
    assert_allclose(fit_mle(twins).interval(), fit_mle(twins, adjust=False).interval(), rtol=0.03)


def test_pairs_of_breeds_agree_with_the_moment_estimate(data_dir):
    genotypes = pd.read_csv(data_dir / "microbov_genotypes.csv", index_col="population", dtype=str)
    loci = {}
    for locus, calls in genotypes.iloc[:, 3:].items():
        alleles = calls.dropna().str.split("/").explode()
        loci[locus] = pd.crosstab(alleles.index, alleles.to_numpy())
    ratios = []
    for pair in list(combinations(genotypes.index.unique(), 2))[::5]:
        fit = fit_mle({locus: table.filter(pair, axis=0).values for locus, table in loci.items()})
        ratios.append(fit.icc / fit.moment_icc)
    assert np.abs(np.array(ratios) - 1).mean() < 0.15
