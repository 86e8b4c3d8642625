"""What is summarised and checked follows from the specification, and never from a name."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_dirmult as pdm
from tests.fitting import PYTHON, fit
from tests.results import TABLE, prior_result
from tests.results.cases import BUILDERS, fit_case

RESERVED_NAMES = ["theta", "phi", "slope_raw", "pi_seen", "M_buyers", "site_effect", "z", "alpha"]


def list_variables(table):
    return list(table.index.str.partition("[").get_level_values(0).unique())


def get_labels(result, check):
    return next(finding.labels for finding in pdm.diagnose(result) if finding.check == check)


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("name", RESERVED_NAMES)
def test_variables_without_a_specification_are_treated_alike(name, dtype):
    rng = np.random.default_rng(0)
    separated = rng.poisson(np.array([5, 50])[:, None, None], (2, 100, 2)).astype(dtype)
    others = {key: rng.normal(size=(2, 100)) for key in ["site_sd", "pi", "concentration", "icc"]}
    result = az.from_dict({"posterior": {name: separated, **others}})
    assert list_variables(pdm.summary(result)) == [name, *others]
    assert {f"{name}[0]", f"{name}[1]"} <= set(get_labels(result, "rhat"))


def test_additions_to_a_builders_model_have_no_role():
    names = ["theta", "phi", "slope_raw", "pi_seen", "M", "K", "effect", "design_effect"]
    model = BUILDERS["table"]()
    with model:
        for name in names:
            pm.Exponential(name, 1.0)
        pm.Poisson("visits", 3.0, shape=2)
        pm.Data("profile_of_group", np.arange(7))
        pm.Data("effect_design", np.eye(7))
    result = prior_result(model, 20)
    table = pdm.summary(result, round_to="none", kind="stats")
    assert {*names, "visits", "icc", "effective_n"} <= set(list_variables(table))
    assert table.loc["design_effect", "mean"] == result.posterior["design_effect"].mean()
    assert list(pdm.posterior_mean(result, model)) == ["theta_counts"]
    assert list(pdm.posterior_mean(result)) == ["theta_counts"]
    with pytest.raises(ValueError, match="no effects"):
        pdm.effects(result)
    with pytest.raises(ValueError, match="nbd_dirichlet"):
        pdm.brand_table(result)


def test_hand_written_alpha_is_found_in_the_graph():
    with pm.Model() as model:
        pm.Normal("icc", 5.0)
        log_weights = pm.Normal("alpha", shape=3)
        weights = pm.Deterministic("weights", pm.math.exp(log_weights))
        pdm.DirichletMultinomial("x", TABLE.sum(axis=1).values, weights, observed=TABLE.values)
    result = fit(model, draws=30, tune=30, chains=1)
    means = pdm.summary(result, "design_effect", n=11, round_to="none", kind="stats")["mean"]
    expected = 1 + 10 / (1 + result.posterior["weights"].sum("weights_dim_0"))
    assert means.item() == pytest.approx(expected.mean().item())
    icc_prior = result["icc_prior"]["icc"]
    assert ((icc_prior > 0) & (icc_prior < 1)).all()


def test_auxiliary_variables_of_the_default_prior_are_hidden():
    counts = np.column_stack([np.eye(6, dtype=int) * 3, np.arange(2, 8), np.zeros(6, int)])
    result = fit(pdm.hierarchical(counts), draws=10, tune=20, chains=2)
    assert {"pi_seen", "unobserved_raw", "pi_weight", "richness_raw"} <= set(result.posterior)
    expected = ["icc", "rho", "concentration", "design_effect", "effective_n", "pi", "alpha"]
    assert list_variables(pdm.summary(pdm.recover(result))) == expected
    checked = {label.partition("[")[0] for label in get_labels(result, "ess")}
    assert checked == {"icc", "rho", "concentration", "pi"}


@pytest.mark.parametrize(
    ("case_name", "expected"),
    [
        ("uncollapsed", {"theta", "phi"}),
        ("mixture", {"gamma"}),
        ("variational", {"alpha", "beta"}),
    ],
)
def test_only_collapsed_assignments_are_hidden(case_name, expected):
    assert set(list_variables(pdm.summary(fit_case(case_name)))) == expected


def test_variables_with_only_thinned_draws_are_summarised_and_checked():
    with pm.Model() as model:
        theta = pm.Dirichlet("theta", pm.Gamma("weight", 2, 2, shape=3), shape=(7, 3))
        pm.Multinomial("x", TABLE.sum(axis=1).values, theta, observed=TABLE.values)
    result = fit(model, draws=40, tune=20, chains=2, max_gb=7e-6)
    assert "theta" not in result["unthinned_posterior"]
    assert list_variables(pdm.summary(result)) == ["weight", "theta"]
    result.posterior["theta"][0] += 1
    assert get_labels(result, "rhat")[0].startswith("theta[")


def test_summary_of_the_prior_group():
    result, prior = fit_case("regression").copy(), prior_result(BUILDERS["regression"](), 20)
    result["prior"] = prior.posterior.to_dataset()
    pd.testing.assert_frame_equal(pdm.summary(result, group="prior"), pdm.summary(prior))
    assert "design_effect" in pdm.summary(result, group="prior").index
    with pytest.raises(ValueError, match="got 'observed_data'"):
        pdm.summary(result, group="observed_data")


def test_summary_of_a_group_needs_no_posterior():
    result = pm.sample_prior_predictive(
        10, BUILDERS["table"](), random_seed=1, compile_kwargs=PYTHON
    )
    options = {"group": "prior_predictive", "round_to": "none", "kind": "stats"}
    pd.testing.assert_frame_equal(pdm.summary(result, **options), az.summary(result, **options))


def test_later_format_is_rejected():
    result = xr.DataTree.from_dict({"posterior": fit_case("table").posterior.to_dataset()})
    result.attrs["pymc_dirmult_spec"] = '{"format": 3, "new_field": 0}'
    with pytest.raises(ValueError, match="has format 3"):
        pdm.summary(result)
