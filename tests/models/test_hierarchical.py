import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse, stats

import pymc_dirmult as pdm
from tests.fitting import PYTHON, assert_converged, assert_same_mean, fit, read_loci, read_table
from tests.simulations import draw_table

TABLE = pd.DataFrame(
    [[9, 1, 2], [2, 5, 3], [1, 4, 6], [7, 7, 1], [3, 2, 8], [12, 3, 4]],
    index=list("abcdef"),
    columns=["NA", "<12", "$5 pack"],
)


@pytest.fixture(scope="module")
def result():
    return fit(pdm.hierarchical(TABLE))


@pytest.mark.parametrize("name", ["twins", "margarine", "haber", "lirat"])
def test_defaults_converge_on_real_tables(data_dir, name):
    assert_converged(fit(pdm.hierarchical(read_table(data_dir, name)[0])))


def test_defaults_converge_on_each_locus(data_dir):
    for locus in read_loci(data_dir).values():
        assert_converged(fit(pdm.hierarchical(locus)))


def test_defaults_converge_without_overdispersion():
    table = np.random.default_rng(0).multinomial(100, [0.1, 0.2, 0.3, 0.4], size=20)
    result = fit(pdm.hierarchical(table))
    assert_converged(result)
    assert result.posterior["icc"].quantile(0.95) < 0.01


def test_posterior_equals_quadrature_for_two_categories():
    table = TABLE.to_numpy()[:, :2]
    midpoints = (np.arange(400) + 0.5) / 400
    rho, pi = np.meshgrid(midpoints, midpoints)
    prior_weights = stats.lognorm.ppf(midpoints, 1.5)[:, None]
    prior = stats.beta.pdf(midpoints, prior_weights, prior_weights).mean(axis=0)[:, None]
    a, b = (1 / rho**2 - 1) * pi, (1 / rho**2 - 1) * (1 - pi)
    weight = prior * np.exp(sum(stats.betabinom.logpmf(x, x + y, a, b) for x, y in table))
    posterior = fit(pdm.hierarchical(table), draws=4000).posterior
    share = posterior["pi"].isel(category=0)
    for draws, grid in [(posterior["rho"], rho), (posterior["icc"], rho**2), (share, pi)]:
        assert_same_mean(draws, np.average(grid, weights=weight))
    assert_same_mean(share**2, np.average(pi**2, weights=weight))


def test_posterior_equals_plain_pymc_with_explicit_theta():
    # Near rho = 0 the explicit model is a funnel that its sampler cannot enter.
    model = pdm.hierarchical(TABLE, priors={"rho": pm.Beta.dist(8, 12), "pi": 1 / 3})
    ours = pdm.recover(fit(model), model, random_seed=1).posterior
    with pm.Model():
        pi, rho = pm.Dirichlet("pi", np.full(3, 1 / 3)), pm.Beta("rho", 8, 12)
        theta = pm.Dirichlet("theta", (1 / rho**2 - 1) * pi, shape=TABLE.shape)
        pm.Multinomial("counts", TABLE.sum(axis=1), theta, observed=TABLE)
        plain = pm.sample(2000, chains=2, cores=1, random_seed=1, quiet=True, target_accept=0.9)
    for name in ["pi", "rho", "theta"]:
        assert_same_mean(ours[name], plain.posterior[name])
        assert_same_mean(ours[name] ** 2, plain.posterior[name] ** 2)


def test_variables_are_consistent_and_labelled(result):
    posterior = result.posterior
    assert posterior["category"].to_numpy().tolist() == ["NA", "<12", "$5 pack"]
    np.testing.assert_allclose(posterior["alpha"].sum("category"), posterior["concentration"])
    np.testing.assert_allclose(posterior["alpha"] / posterior["concentration"], posterior["pi"])
    np.testing.assert_allclose(posterior["icc"], 1 / (1 + posterior["concentration"]))
    np.testing.assert_allclose(posterior["icc"], posterior["rho"] ** 2)
    assert result.observed_data["counts"].sel(group="f", category="NA") == 12


def test_a_saved_result_gives_the_same_summary(result, tmp_path):
    result.to_netcdf(tmp_path / "fit.nc")
    summary = pdm.summary(result)
    assert summary.index[:3].tolist() == ["icc", "rho", "concentration"]
    with xr.open_datatree(tmp_path / "fit.nc") as reopened:
        assert reopened.attrs["pymc_dirmult_format"] == 2
        pd.testing.assert_frame_equal(pdm.summary(reopened), summary)
        reopened.attrs["pymc_dirmult_format"] = 3
        with pytest.raises(ValueError, match="Upgrade"):
            pdm.summary(reopened)


def test_empty_rows_and_columns_keep_their_place_and_change_nothing(result):
    columns = ["w", "NA", "<12", "x", "y", "$5 pack", *"klmnopq"]
    padded = TABLE.reindex(index=list("abZcdef"), columns=columns, fill_value=0)
    model = pdm.hierarchical(padded)
    fitted = fit(model)
    assert_converged(fitted)
    assert_same_mean(fitted.posterior["icc"], result.posterior["icc"])
    assert_same_mean(fitted.posterior["pi"].sel(category=TABLE.columns), result.posterior["pi"])
    theta = pdm.posterior_mean(fitted, model)["theta"]
    assert theta.shape == padded.shape
    np.testing.assert_allclose(theta.sel(group="Z"), fitted.posterior["pi"].mean(["chain", "draw"]))


def test_a_vague_prior_does_not_trap_chains():
    table = draw_table(np.random.default_rng(0), 20 * np.array([0.3, 0.5, 0.2]), 200)
    fitted = fit(pdm.hierarchical(table, priors={"concentration": pm.LogNormal.dist(0, 10)}))
    assert_converged(fitted)
    assert 15 < fitted.posterior["concentration"].median() < 27


def test_pymcs_own_functions_work_on_an_extended_model():
    with pdm.hierarchical(TABLE) as model:
        pm.Deterministic("odds", model["pi"][0] / model["pi"][1])
        prior = pm.sample_prior_predictive(500, random_seed=1, compile_kwargs=PYTHON)
        result = pm.sample(200, chains=2, cores=1, random_seed=1, quiet=True)
        pm.compute_log_likelihood(result, progressbar=False, compile_kwargs=PYTHON)
    assert stats.kstest(prior.prior["rho"][0], "uniform").pvalue > 0.001
    assert np.all(prior.prior_predictive["counts"].sum("category") == TABLE.sum(axis=1).to_numpy())
    expected = stats.dirichlet_multinomial.logpmf([9, 1, 2], result.posterior["alpha"], 12)
    np.testing.assert_allclose(result.log_likelihood["counts"].sel(group="a"), expected)
    assert "odds" in pdm.summary(result).index


def test_a_sparse_table_is_never_filled_in(tmp_path):
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 100_000, 400_000), rng.integers(0, 50, 400_000) * 1000
    table = sparse.coo_array((np.ones(400_000, int), cells), shape=(100_000, 50_000))
    tracemalloc.start()
    model = pdm.hierarchical(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    fitted = fit(model, draws=20, chains=1)
    fitted.to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as reopened:
        assert reopened.observed_data["counts"].sum() == 400_000
        assert pdm.posterior_mean(reopened, model, groups=[7])["theta"].sum() == pytest.approx(1)


def test_one_column_is_refused():
    with pytest.raises(ValueError, match="column of failures"):
        pdm.hierarchical(TABLE[["NA"]])
