import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.inference import profile
from pymc_dirmult.inference.mle import fit_mle
from pymc_dirmult.kernels.draws import dirichlet
from tests.designs import simulate_rows
from tests.fitting import read_loci, read_table

pytestmark = pytest.mark.filterwarnings("error")


def assert_six_digits(actual, expected):
    assert_allclose(actual, expected, rtol=1e-6)


def read_reference(data_dir, name):
    return json.loads((data_dir / f"{name}.json").read_text())


def align_by_label(series, expected):
    return series[list(expected)], list(expected.values())


def simulate_table(rng, pi, icc, totals):
    return simulate_rows(np.array(pi), icc, totals, rng)


def build_profile(tables):
    return profile.ProfileLikelihood(Stack.of([Counts(table) for table in tables]))


def compute_scipy_loglik(table, alpha):
    return stats.dirichlet_multinomial.logpmf(table, alpha, np.sum(table, axis=1)).sum()


@pytest.fixture(scope="module")
def loci(data_dir):
    return read_loci(data_dir)


def test_twins_match_r(data_dir):
    expected = read_reference(data_dir, "twins")["single_dm_mle"]
    fit = fit_mle(read_table(data_dir, "twins")[0])
    assert_six_digits([fit.icc, fit.concentration], [expected["theta"], expected["alpha0"]])
    assert_six_digits(fit.alpha, expected["alpha"])
    assert_six_digits(fit.loglik, expected["check"]["loglik_scipy_with_coefficient"])


def test_margarine_matches_r(data_dir):
    expected = read_reference(data_dir, "margarine")
    dirmult, mglm = expected["dm"], expected["dm_mglm"]
    fit = fit_mle(read_table(data_dir, "margarine")[0], adjust=False)
    assert_six_digits(fit.icc, dirmult["polarization"])
    assert_six_digits(fit.icc_se, dirmult["polarization_se"])
    assert_six_digits(fit.moment_icc, dirmult["polarization_mom"])
    assert_six_digits(fit.interval(), dirmult["polarization_profile_ci95_scipy"])
    assert_six_digits(*align_by_label(fit.alpha, dirmult["alpha"]))
    assert_six_digits(*align_by_label(fit.pi_se, dirmult["pi_se"]))
    assert_six_digits(*align_by_label(fit.alpha_se, mglm["alpha_se"]))
    assert_six_digits(fit.loglik, mglm["loglik"])


def test_each_locus_matches_r(data_dir, loci):
    joint_estimates = fit_mle(loci, adjust=False).blocks
    for name, expected in read_reference(data_dir, "us_str_alleles")["loci"].items():
        fit = fit_mle(loci[name], adjust=False)
        for actual in ([fit.icc, fit.icc_se], joint_estimates.loc[name, ["icc", "icc_se"]]):
            assert_six_digits(actual, [expected["theta"], expected["theta_se"]])
        assert_six_digits(fit.moment_icc, expected["theta_mom"])
        assert_six_digits(fit.interval(), expected["theta_profile_ci95"])
        assert_six_digits(*align_by_label(fit.pi, expected["pi"]))
        assert_six_digits(*align_by_label(fit.pi_se, expected["pi_se"]))
        assert_six_digits(fit.loglik, expected["check"]["loglik_scipy_with_coefficient"])
        log_ratio = expected["loglik"] - expected["loglik_multinomial"]
        assert_six_digits(fit.overdispersion_test.statistic, 2 * log_ratio)


def test_the_common_icc_of_the_loci_matches_r(data_dir, loci):
    expected = read_reference(data_dir, "us_str_alleles")["common_theta"]
    fit = fit_mle(loci, adjust=False)
    assert_six_digits(fit.icc, expected["theta"])
    statistic, df, _, uncorrected = fit.common_icc_test
    assert_six_digits([statistic, df, uncorrected], [expected["lr"], expected["df"], expected["p"]])
    assert_six_digits(fit.interval(), expected["theta_profile_ci95_scipy"])
    assert_six_digits(fit.loglik, expected["check"]["loglik_scipy_with_coefficient"])
    # The reference's finite differences have three digits, so use a smaller step.
    likelihood = build_profile(loci.values())
    neighbours = [likelihood.compute_loglik(fit.icc + step) for step in (-1e-5, 1e-5)]
    assert_six_digits(fit.icc_se, 1e-5 / np.sqrt(2 * fit.loglik - sum(neighbours)))
    for name, proportions in expected["pi"].items():
        assert_six_digits(*align_by_label(fit.pi[name], proportions))
    assert "LR 33.348 on 8 df" in repr(fit)


@pytest.mark.parametrize("group", [None, 1, 2, 3, 4])
def test_litters_match_vgam(data_dir, group):
    expected = read_reference(data_dir, "lirat")["fits"][f"group_{group}" if group else "pooled"]
    litters = pd.read_csv(data_dir / "lirat.csv")
    subset = litters[litters["group"] == group] if group else litters
    fit = fit_mle(subset[["dead", "alive"]], adjust=False)
    assert_six_digits([fit.icc, fit.pi["dead"]], [expected["rho"], expected["mu"]])
    assert_six_digits(fit.loglik, expected["loglik"])
    # For group 3 the reference has five digits. This limit is from mpmath.findroot at 40 digits.
    assert_six_digits(
        fit.interval(), [0, 0.3492558036] if group == 3 else expected["rho_profile_ci95_scipy"]
    )
    assert fit.on_boundary == (group == 3)


def test_blocks_match_a_general_optimiser_and_its_hessian():
    rng = np.random.default_rng(0)
    proportions = [[0.2, 0.3, 0.5], [0.6, 0.4]]
    tables = [simulate_table(rng, pi, 0.2, rng.integers(1, 40, 25)) for pi in proportions]
    fit = fit_mle(dict(zip("ab", tables, strict=True)), adjust=False)

    def compute_loss(point):
        icc, a0, a1, b0 = point
        pis = np.array([a0, a1, 1 - a0 - a1]), np.array([b0, 1 - b0])
        return -sum(map(compute_scipy_loglik, tables, [pi * (1 - icc) / icc for pi in pis]))

    optimum = optimize.minimize(compute_loss, [0.2, 0.2, 0.3, 0.6], method="Nelder-Mead", tol=1e-9)
    assert_allclose([fit.icc, *fit.pi.iloc[[0, 1, 3]]], optimum.x, rtol=1e-5)
    assert fit.loglik == pytest.approx(-optimum.fun, abs=1e-8)
    steps = 1e-4 * np.eye(4)

    def compute_gradient(point):
        return (
            np.array([compute_loss(point + step) - compute_loss(point - step) for step in steps])
            / 2e-4
        )

    differences = [compute_gradient(optimum.x + h) - compute_gradient(optimum.x - h) for h in steps]
    hessian = np.array(differences) / 2e-4
    errors = np.sqrt(np.diag(np.linalg.inv(hessian)))
    assert_allclose([fit.icc_se, *fit.pi_se.iloc[[0, 1, 3]]], errors, rtol=1e-4)


def test_identical_rows_are_on_the_lower_boundary():
    table = np.array([[3, 5, 2, 0]] * 20)
    fit = fit_mle(table)
    assert (fit.icc, fit.rho, fit.concentration, fit.on_boundary) == (0, 0, np.inf, True)
    assert fit.overdispersion_test == (0, 1, 1)
    assert fit.alpha.tolist() == [np.inf, np.inf, np.inf, 0]
    assert np.isnan(fit.icc_se)
    pi = table[0] / 10
    assert_allclose(fit.pi, pi)
    assert_allclose(fit.pi_se, np.sqrt(pi * (1 - pi) / 200))
    assert fit.loglik == pytest.approx(stats.multinomial.logpmf(table, 10, pi).sum())
    assert fit.interval()[0] == 0 < fit.interval()[1] < fit.interval(0.99)[1]
    assert "boundary" in repr(fit)


def test_single_category_groups_are_on_the_upper_boundary():
    fit = fit_mle([[4, 0], [0, 7], [2, 0], [1, 0]])
    assert (fit.icc, fit.concentration, fit.on_boundary) == (1, 0, True)
    assert_allclose(fit.pi, [0.75, 0.25])
    assert fit.loglik == pytest.approx(3 * np.log(0.75) + np.log(0.25))
    assert 0 < fit.interval()[0] < fit.interval()[1] == 1


@pytest.mark.parametrize(("pair_count", "is_small"), [(2, True), (4, False)])
def test_the_global_maximum_is_selected(pair_count, is_small):
    """Large similar rows give one local maximum, and small single-category rows another."""
    table = np.array([[5000, 5000], [5150, 4850], [4850, 5150]] + [[4, 0], [0, 4]] * pair_count)
    table = np.vstack([table, [[3, 0], [0, 3]] * 2])
    iccs = special.expit(np.linspace(-12, 4, 400))
    curve = np.array(
        [compute_scipy_loglik(table, np.full(2, 0.5 * (1 - icc) / icc)) for icc in iccs]
    )
    assert np.count_nonzero(np.diff(np.sign(np.diff(curve))) < 0) == 2
    fit = fit_mle(table)
    assert fit.icc == pytest.approx(iccs[curve.argmax()], rel=0.03)
    assert (fit.icc < 0.01) == is_small


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.floats(-2, 8), st.floats(1, 9))
def test_no_icc_is_more_likely_than_the_estimate(seed, log_concentration, log_total):
    rng = np.random.default_rng(seed)
    group_count, category_count = rng.integers(2, 12, 2)
    alpha = rng.dirichlet(np.full(category_count, 0.5)) * 10**log_concentration
    totals = (10 ** rng.uniform(0.4, log_total, group_count)).astype(int)
    table = rng.multinomial(totals, dirichlet(np.tile(alpha, (group_count, 1)), rng))
    table[[0, 1], [0, 1]] += 1
    fit, likelihood = fit_mle(table, adjust=False), build_profile([table])
    logliks = [likelihood.compute_loglik(icc) for icc in special.expit(np.linspace(-28, 8, 50))]
    assert fit.loglik >= max(logliks) - 1e-7
    low, high = fit.interval()
    assert low <= fit.icc <= high
    adjusted = fit_mle(table)
    assert (adjusted.icc, adjusted.loglik) == (fit.icc, fit.loglik)
    assert 0 <= adjusted.interval()[0] < adjusted.interval()[1] <= 1


def test_empty_rows_and_columns_keep_their_index_and_change_no_estimate():
    table = simulate_table(np.random.default_rng(1), [0.2, 0.3, 0.5], 0.1, np.full(15, 20))
    fit, padded = fit_mle(table), fit_mle(np.pad(table, 1))
    assert (padded.icc, padded.loglik) == pytest.approx((fit.icc, fit.loglik), rel=1e-10)
    assert padded.interval() == pytest.approx(fit.interval(), rel=1e-9)
    assert_allclose(padded.alpha, np.pad(fit.alpha, 1))


def test_blocks_match_separate_fits_and_uninformative_blocks_add_no_df():
    rng = np.random.default_rng(2)
    blocks = {
        "interior": simulate_table(rng, [0.2, 0.3, 0.5], 0.1, np.full(15, 20)),
        "lower boundary": [[3, 5]] * 6,
        "upper boundary": [[4, 0], [0, 7]],
    }
    uninformative = {"one category": [[9], [4]], "totals of 1": np.eye(3), "one row": [[40, 9]]}
    fit = fit_mle(blocks | uninformative, adjust=False)
    separate_fits = [fit_mle(table) for table in blocks.values()]
    expected_iccs = [separate.icc for separate in separate_fits] + [np.nan] * 3
    assert_allclose(fit.blocks["icc"], expected_iccs)
    common = fit_mle(blocks, adjust=False)
    assert (fit.icc, fit.icc_se) == pytest.approx((common.icc, common.icc_se))
    statistic = 2 * (sum(separate.loglik for separate in separate_fits) - common.loglik)
    assert fit.common_icc_test[:2] == pytest.approx((statistic, 2))
    assert fit.interval() == pytest.approx(common.interval())


@pytest.mark.parametrize("adjust", [False, True])
def test_many_blocks_of_few_groups_reject_a_common_icc_only_if_it_varies(adjust):
    rng = np.random.default_rng(4)

    def run_test(iccs):
        tables = [simulate_table(rng, [0.1, 0.2, 0.3, 0.4], icc, np.full(4, 200)) for icc in iccs]
        return fit_mle(dict(enumerate(tables)), adjust=adjust).common_icc_test

    common = run_test([0.05] * 1000)
    assert 0.001 < common.pvalue < 0.999
    assert common.uncorrected_pvalue < 1e-6
    assert run_test([0.035, 0.07] * 500).pvalue < 1e-6


def test_the_boundary_test_holds_its_level():
    """With no overdispersion, p is under 0.2 a fifth of the time, not a tenth."""
    rng = np.random.default_rng(3)
    fits = [fit_mle(rng.multinomial(20, [0.2, 0.3, 0.5], 400)) for _ in range(300)]
    rate = np.mean([fit.overdispersion_test.pvalue < 0.2 for fit in fits])
    assert rate == pytest.approx(0.2, abs=3 * np.sqrt(0.2 * 0.8 / 300))


@pytest.mark.parametrize("table", [[[3, 5]], np.eye(3), [[3, 0], [5, 0]], np.zeros((2, 2))])
def test_uninformative_counts_are_rejected(table):
    with pytest.raises(ValueError, match="cannot inform the ICC"):
        fit_mle(table)


def test_a_mapping_without_blocks_is_rejected():
    with pytest.raises(ValueError, match="at least one table"):
        fit_mle({})


def test_a_bad_block_is_named():
    with pytest.raises(ValueError, match=r"In block 'b'.*negative"):
        fit_mle({"a": [[1, 2], [3, 1]], "b": [[1, -2]]})
    with pytest.raises(ValueError, match="Block 'b' has only zeros"):
        fit_mle({"a": [[1, 2], [3, 1]], "b": [[0, 0]]})


def test_an_unconverged_search_raises(monkeypatch):
    monkeypatch.setattr(profile, "MAX_STEPS", 1)
    with pytest.raises(RuntimeError, match="did not converge"):
        fit_mle([[9, 1, 0], [2, 5, 5], [0, 3, 8]])


def test_a_non_boolean_adjust_is_rejected():
    with pytest.raises(TypeError, match="adjust must be True or False, but is 'no'"):
        fit_mle([[9, 1], [2, 5]], adjust="no")
