"""`compare_multinomial` refits under the prior that was sampled."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import vectorize_graph
from scipy import special, stats

import pymc_dirmult as pdm
from pymc_dirmult.inference.refits import Refits
from pymc_dirmult.models.sampled_model import find_sampled_model
from pymc_dirmult.stats.digest import digests
from tests.fitting import PYTHON, fit
from tests.results import DATA, TABLE, reopened
from tests.results.cases import BUILDERS, fit_case, record_prior_draws
from tests.saved_results import CASES, SAVED_DIRECTORY

OPTIONS = {"round_to": "none", "progressbar": False, "random_seed": 1}
# Only the last row has the last category.
EXCLUSIVE_COUNTS = np.array([[6, 3, 0], [4, 4, 0], [7, 2, 0], [5, 4, 0], [1, 1, 7]])


def compute_conditional_elpd(log_likelihood, pi):
    """Score by Monte Carlo over prior draws, the last row under the prior times its `pi`."""
    log_weights = np.zeros_like(log_likelihood)
    log_weights[:, -1] = np.log(pi[:, -1])
    joint = log_likelihood.sum(axis=1, keepdims=True) + log_weights
    return np.sum(special.logsumexp(joint, 0) - special.logsumexp(joint - log_likelihood, 0))


def test_row_with_an_exclusive_category_is_scored_conditionally():
    counts, model = EXCLUSIVE_COUNTS, pdm.hierarchical(EXCLUSIVE_COUNTS)
    result, totals = fit(model), counts.sum(axis=1)
    assert "unobserved_raw" not in result.posterior  # So `pi` is a symmetric Dirichlet.
    rng, draw_count = np.random.default_rng(0), 400_000
    raw = model["pi_weight_raw"]
    raw_draws = pm.draw(change_dist_size(raw, draw_count), random_seed=1, **PYTHON)
    weight = vectorize_graph(model["pi_weight"], {raw: pt.as_tensor(raw_draws)}).eval(**PYTHON)
    gammas = np.maximum(rng.gamma(weight[:, None], size=(draw_count, 3)), 1e-300)
    pi = gammas / gammas.sum(axis=1, keepdims=True)
    alpha = np.maximum(pi * (rng.uniform(size=(draw_count, 1)) ** -2 - 1), 1e-300)
    log_likelihood = stats.dirichlet_multinomial.logpmf(counts, alpha[:, None], totals)
    table = pdm.compare_multinomial(result, **OPTIONS)
    assert table.loc["dirichlet_multinomial", "refits"] >= 1
    expected = compute_conditional_elpd(log_likelihood, pi)
    assert table.loc["dirichlet_multinomial", "elpd"] == pytest.approx(expected, abs=0.3)

    weights = counts.sum(axis=0) - counts + 1 / 3
    weights[-1, -1] += 1
    expected = stats.dirichlet_multinomial.logpmf(counts, weights, totals).sum()
    assert table.loc["multinomial", "elpd"] == pytest.approx(expected)


@pytest.mark.parametrize("multinomial", [False, True])
def test_refit_keeps_the_unobserved_proportion_identified(multinomial):
    rng = np.random.default_rng(1)
    counts = rng.multinomial(60, rng.dirichlet(30 * rng.dirichlet(np.full(200, 0.1)) + 1e-9, 4))
    counts = counts[:, counts.any(axis=0)]
    model = pdm.hierarchical(counts)
    assert "richness_raw" in model.named_vars
    refits = Refits(model, digests(record_prior_draws(model)), None, None)
    exclusive_columns = np.flatnonzero(counts[2] == counts.sum(axis=0))
    result, _ = refits.sample((0, 2), multinomial, rng, exclusive_columns)
    listed = result.posterior["alpha"].sum("category") / result.posterior["concentration"]
    assert listed.min() > 0.05
    assert result.sample_stats["diverging"].mean() < 0.005


@pytest.mark.parametrize("case_name", ["table", "regression", "block_regression", "brands"])
def test_rebuilt_model_has_the_sampled_density(case_name, tmp_path):
    model = BUILDERS[case_name]()
    with reopened(fit_case(case_name), tmp_path) as saved:
        rebuilt = find_sampled_model(saved, None)
    rng = np.random.default_rng(0)
    point = {name: rng.normal(size=np.shape(x)) for name, x in model.initial_point().items()}
    actual, expected = (x.compile_logp(mode="FAST_COMPILE")(point) for x in (rebuilt, model))
    assert actual == pytest.approx(expected)


def test_extended_model_is_not_rebuilt():
    with pdm.hierarchical(TABLE, data=DATA, mean="~ arm") as model:
        pm.Potential("penalty", -10 * model["icc"])
    result = record_prior_draws(model)
    with pytest.raises(ValueError, match="cannot restore the potential 'penalty'"):
        pdm.compare_multinomial(result, **OPTIONS)


def open_format_1(case_name):
    return xr.load_datatree(SAVED_DIRECTORY / f"{case_name}_1.nc")


@pytest.mark.parametrize(
    ("case_name", "has_model"),
    [
        ("zero_columns", False),
        ("zero_columns_blocks", False),
        ("blocks", False),
        ("blocks", True),
        ("zero_columns_covariates", True),
        ("random_intercepts", True),
        ("non_buyers", True),
    ],
)
def test_format_1_is_refitted_under_its_own_prior(case_name, has_model):
    result = open_format_1(case_name)
    model = find_sampled_model(result, CASES[case_name].build_model() if has_model else None)
    assert "pi_weight" not in model.named_vars
    name = "pi_seen" if "pi_seen" in result.posterior else "pi"
    actual = pm.logp(model[name], result.posterior[name][0, 0].values).eval(mode="FAST_COMPILE")
    assert actual == pytest.approx(result.log_prior[name][0, 0].item())


def test_format_1_comparison_matches_the_release():
    result, model = open_format_1("zero_columns_covariates"), CASES["zero_columns_covariates"]
    table = pdm.compare_multinomial(result, model.build_model(), refit=False, **OPTIONS)
    # Release 0.1.0 gives these. The second is its mean over three seeds, with a range of 0.4.
    assert table.loc["dirichlet_multinomial", "elpd"] == pytest.approx(-41.80316172)
    assert table.loc["multinomial", "elpd"] == pytest.approx(-48.04, abs=0.8)
    with pytest.raises(ValueError, match="has format 1"):
        pdm.compare_multinomial(result, **OPTIONS)


def test_format_1_rejects_other_priors():
    model = pdm.nbd_dirichlet(TABLE, non_buyers=5, priors={"pi": 2.0})
    with pytest.raises(ValueError, match="with the same `priors`"):
        find_sampled_model(open_format_1("non_buyers"), model)
