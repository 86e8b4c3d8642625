"""The default prior for pi: against exact sums, simulations from other priors, and real data."""

from itertools import combinations

import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_dirmult as pdm
from pymc_dirmult.kernels.species import expand_species_prior
from tests.designs import Design, compute_icc_quantiles, read_breed_pair, simulate_counts
from tests.fitting import PYTHON, assert_converged, assert_same_mean, fit

RARE = simulate_counts(Design(3, 1, 130, "log-normal", 0.05), np.random.default_rng(0))
RARE = pd.DataFrame(RARE[:, RARE.any(axis=0)]).add_prefix("allele ")
COMMON = pd.DataFrame({"a": [3, 1, 2], "b": [1, 3, 2]})


def expand(hyperparameters, category_count, draw_count):
    counts = np.array([[category_count], [draw_count], [1]], float)
    return expand_species_prior(np.array(hyperparameters, float), *counts)[0]


def get_rate(weight, dispersion, category_count, draw_count):
    """Return the rate at a log richness of zero, as docs/mathematics.md defines it."""
    log_ratio = np.log((draw_count + 1) / category_count)
    depth = 2 * log_ratio
    for _ in range(3):
        psi = -np.expm1(-weight * depth) / weight
        depth *= log_ratio / np.log(np.expm1(depth) / psi)
    return dispersion * weight / -np.expm1(-weight * depth)


@pytest.mark.parametrize(
    ("weight", "category_count", "draw_count"), [(0.3, 4, 9), (1.0, 9, 50), (5.0, 60, 90)]
)
def test_expansion_equals_a_sum_over_the_number_of_categories(weight, category_count, draw_count):
    dispersion = 0.7
    mean_total = get_rate(weight, dispersion, category_count, draw_count) / weight
    unobserved = np.arange(20_000)
    total = category_count + unobserved
    log_terms = stats.nbinom.logpmf(total, category_count / dispersion, 1 / (1 + mean_total))
    log_terms += special.gammaln(total + 1) - special.gammaln(unobserved + 1)
    log_terms += special.gammaln(total * weight) - special.gammaln(total * weight + draw_count)
    observed_weight = category_count * weight + draw_count
    log_terms += special.gammaln(observed_weight) - category_count * special.gammaln(weight)
    mass = special.digamma(total * weight + draw_count) - special.digamma(observed_weight)

    log_factor, *coefficients = expand([weight, 0, dispersion], category_count, draw_count)[:, 0]
    z, node_weights = special.roots_hermitenorm(60)
    actual_mass = np.exp(coefficients @ np.array([z**0, z, -(z**2)]))
    assert log_factor == pytest.approx(special.logsumexp(log_terms), abs=2e-3)
    expected_mass = special.softmax(log_terms) @ mass
    assert np.average(actual_mass, weights=node_weights) == pytest.approx(expected_mass, rel=0.02)


def test_expansion_with_a_negative_weight_equals_mpmath():
    weight, dispersion, K, M = -0.4, 2.0, 30, 80
    rate, shape = get_rate(weight, dispersion, K, M), K / dispersion

    def compute_integrand(x):
        t = mpmath.exp(x)
        psi = (1 - (1 + t) ** -weight) / weight
        return t**M * (1 + t) ** -(K * weight + M) * (1 + rate * psi) ** -(shape + K) * rate**K

    with mpmath.workdps(60):
        expected = float(mpmath.log(mpmath.quad(compute_integrand, np.linspace(-5, 25, 31))))
    expected += special.gammaln([shape + K, K * weight + M]).sum()
    expected -= special.gammaln([shape, M]).sum() + K * special.gammaln(1 + weight)
    assert expand([weight, 0, dispersion], K, M)[0, 0] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("weight", [-0.5, 0.0, 2.0])
def test_expansion_has_the_derivatives_of_its_values(weight):
    point = np.array([weight, 0.2, 0.8])
    steps = 1e-2 * np.eye(3)
    slopes = [(expand(point + h, 12, 40) - expand(point - h, 12, 40))[:, 0] / 2e-2 for h in steps]
    np.testing.assert_allclose(expand(point, 12, 40)[:, 1:].T, slopes, rtol=0.02, atol=0.02)


def test_jax_gives_the_same_gradient():
    pytest.importorskip("jax")
    model = pdm.hierarchical(RARE)
    point = model.initial_point()
    expected = model.compile_dlogp(**PYTHON)(point)
    np.testing.assert_allclose(model.compile_dlogp(mode="JAX")(point), expected, atol=1e-8)


@pytest.mark.parametrize("table", [RARE, COMMON], ids=["rare", "common"])
def test_the_icc_does_not_depend_on_the_number_of_zero_columns(table):
    expected = fit(pdm.hierarchical(table), draws=500).posterior["icc"]
    for zero_count in [1, 200]:
        padded = table.reindex(columns=[*table, *map(str, range(zero_count))], fill_value=0)
        posterior = fit(pdm.hierarchical(padded), draws=500).posterior
        assert_same_mean(posterior["icc"], expected)
        np.testing.assert_allclose(posterior["pi"].sum("category"), 1)
        np.testing.assert_allclose(posterior["alpha"].sum("category"), posterior["concentration"])


def test_a_category_that_never_occurs_has_a_small_positive_proportion():
    posterior = fit(pdm.hierarchical(COMMON.assign(c=0))).posterior
    lower, upper = posterior["pi"].sel(category="c").quantile([0.055, 0.945])
    assert 0 < lower < 0.02 < upper < 0.4
    assert np.isfinite(pdm.Polya(posterior["alpha"].to_numpy(), 3).logpmf([1, 1, 1])).all()


def test_readers_use_the_icc_of_all_categories():
    model = pdm.hierarchical(RARE)
    result = fit(model)
    assert_converged(result)
    posterior = result.posterior
    listed = posterior["alpha"].sum("category") / posterior["concentration"]
    assert 0.7 < listed.mean() < 0.95
    np.testing.assert_allclose(posterior["pi"].sum("category"), 1)
    means = pdm.summary(result, n=101, kind="stats", round_to="none")["mean"]
    assert means["design_effect[101]"] == pytest.approx(1 + 100 * means["icc"])
    theta = pdm.recover(result, model, random_seed=1).posterior["theta"]
    np.testing.assert_allclose(theta.sum("category"), 1)


def test_a_block_without_counts_changes_nothing():
    blocks = {"first": RARE, "second": RARE.iloc[:, ::2]}
    expected = fit(pdm.hierarchical(blocks, pooling="complete"), draws=500).posterior["icc"]
    blocks["empty"] = 0 * RARE.iloc[:, :3]
    result = fit(pdm.hierarchical(blocks, pooling="complete"), draws=500)
    assert_same_mean(result.posterior["icc"], expected)


@pytest.mark.parametrize("form", ["icc", "rho", "concentration"])
@pytest.mark.parametrize("prior_form", ["icc", "rho", "concentration"])
def test_do_on_any_form_reaches_alpha(form, prior_form):
    model = pdm.hierarchical(COMMON, priors={prior_form: pm.Beta.dist(2, 2)})
    intervened = pm.do(model, {form: {"icc": 0.25, "rho": 0.5, "concentration": 3.0}[form]})
    alpha = pm.draw(intervened["alpha"], 5, random_seed=1, **PYTHON)
    np.testing.assert_allclose(alpha.sum(axis=-1), 3)


def count_covering_intervals(design, replicate_count, **options):
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(replicate_count):
        counts = simulate_counts(design, rng)
        lower, _, upper = compute_icc_quantiles(counts, rng, **options)
        covered_count += lower < design.icc < upper
    return covered_count


@pytest.mark.parametrize(
    "design", [Design(3, 1, 130, "log-normal", 0.01), Design(2, 30, 12, "even", 0.3)], ids=str
)
def test_intervals_cover_with_few_groups_unlike_those_of_a_fixed_weight(design):
    min_count = stats.binom.ppf(0.005, 15, 0.89)
    assert count_covering_intervals(design, 15, pooling="complete") >= min_count
    if design.block_count > 1:
        fixed = {"pi": 1 / design.category_count}
        assert count_covering_intervals(design, 15, pooling="complete", priors=fixed) < min_count


def test_pairs_of_breeds_agree_with_the_moment_estimate(data_dir):
    rng, ratios = np.random.default_rng(0), []
    breeds = pd.read_csv(data_dir / "microbov_genotypes.csv")["population"].unique()
    for pair in list(combinations(breeds, 2))[::9]:
        loci = read_breed_pair(data_dir, pair)
        _, median, _ = compute_icc_quantiles(loci, rng, pooling="complete")
        ratios.append(median / pdm.fit_mle(loci).moment_icc)
    assert np.abs(np.array(ratios) - 1).mean() < 0.15
