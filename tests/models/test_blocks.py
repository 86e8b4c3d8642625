import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.traversal import applys_between
from scipy import stats

import pymc_dirmult as pdm
from pymc_dirmult.data.blocks import join_blocks
from pymc_dirmult.data.counts import as_blocks
from pymc_dirmult.distributions.ops import TableLogp
from pymc_dirmult.stats.tables import fitted_tables
from tests.fitting import PYTHON, assert_converged, fit, read_loci
from tests.simulations import draw_table

TABLES = {
    "tea": pd.DataFrame([[5, 1, 0, 2], [0, 4, 0, 4], [3, 3, 0, 1]], list("abc"), list("wxyz")),
    "jam": pd.DataFrame([[1, 7], [6, 2]], list("da"), list("zv")),
    "oil": pd.DataFrame([[4], [2]], list("ab"), ["only"]),
}


@pytest.fixture(scope="module")
def model():
    return pdm.hierarchical(TABLES, pooling="none")


@pytest.fixture(scope="module")
def result(model):
    return fit(model, draws=200, chains=2)


@settings(max_examples=20)
@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=1, unique=True), min_size=1, max_size=4))
def test_blocks_are_joined_as_pandas_joins_them(groups):
    rng = np.random.default_rng(0)
    frames = [pd.DataFrame(rng.poisson(1, (len(g), 1 + b)), g) for b, g in enumerate(groups)]
    counts, blocks = join_blocks(as_blocks(dict(enumerate(frames))))
    expected = pd.concat(frames, axis=1).loc[counts.groups]
    assert counts.matrix.has_canonical_format
    np.testing.assert_array_equal(counts.matrix.toarray(), expected.fillna(0))
    np.testing.assert_array_equal(blocks.listed[:, blocks.of_column], expected.notna())
    assert blocks.totals(counts).sum(axis=0).tolist() == [each.to_numpy().sum() for each in frames]


def test_the_likelihood_is_that_of_separate_tables(model, result):
    pointwise = pm.compute_log_likelihood(
        result, model=model, extend_inferencedata=False, progressbar=False, compile_kwargs=PYTHON
    )
    alpha = result.posterior["alpha"]
    tea, jam = alpha[..., :4], alpha.sel(category=["jam: z", "jam: v"])
    logpmf = stats.dirichlet_multinomial.logpmf
    expected = logpmf([5, 1, 0, 2], tea, 8) + logpmf([6, 2], jam, 8)
    np.testing.assert_allclose(pointwise["counts"].sel(group="a"), expected)
    np.testing.assert_allclose(pointwise["counts"].sel(group="d"), logpmf([1, 7], jam, 8))


def test_a_saved_result_gives_back_each_table(result, tmp_path):
    result.to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as reopened:
        for table in fitted_tables(reopened):
            given = TABLES[table.block].sort_index()
            pd.testing.assert_frame_equal(table.counts.to_frame(), given, check_names=False)
            concentration = reopened.posterior["concentration"].sel(block=table.block)
            np.testing.assert_allclose(table.alpha(slice(200))[:, 0].sum(-1), concentration[0])


def test_theta_is_a_simplex_in_each_block(model, result):
    theta = pdm.recover(result, model, random_seed=1).posterior["theta"]
    np.testing.assert_allclose(np.add.reduceat(theta.to_numpy(), [0, 4, 6], axis=-1), 1)
    mean = pdm.posterior_mean(result, model)["theta"]
    # A block of one category has draws of exactly 1, so only rounding is left there.
    error = np.maximum(4 * theta.std(["chain", "draw"]) / 20, 1e-14)
    assert np.all(abs(theta.mean(["chain", "draw"]) - mean) <= error)
    absent = {"group": "d", "category": "tea: w"}
    assert mean.sel(absent) == pytest.approx(result.posterior["pi"].sel(category="tea: w").mean())


def test_prior_predictive_keeps_the_totals_of_each_block():
    model = pdm.hierarchical(TABLES, pooling="none", priors={"pi": 1 / 3})
    prior = pm.sample_prior_predictive(300, model, random_seed=1, compile_kwargs=PYTHON)
    totals = np.add.reduceat(prior.prior_predictive["counts"].to_numpy(), [0, 4, 6], axis=-1)
    assert np.all(totals == [[8, 8, 4], [8, 0, 2], [7, 0, 0], [0, 8, 0]])
    share = prior.prior["pi"].sel(category="tea: x")[0]
    assert stats.kstest(share, stats.beta(1 / 3, 1).cdf).pvalue > 0.001


def test_one_graph_serves_any_number_of_blocks():
    def ops(n_blocks):
        tables = {b: np.arange(1, 7 + 2 * (b % 3)).reshape(2, -1) for b in range(n_blocks)}
        logp = rewrite_pregrad(pdm.hierarchical(tables).logp())
        return [type(node.op) for node in applys_between([], [logp])]

    assert ops(300).count(TableLogp) == 1
    assert len(ops(300)) == len(ops(4))


def test_weights_for_pi_are_matched_by_block_and_label():
    weights = {"oil": 1, "jam": {"v": 2, "z": 5}, "tea": [1, 2, 3, 4]}
    pi = pdm.hierarchical(TABLES, priors={"pi": weights})["pi"]
    point = [0.1, 0.2, 0.3, 0.4, 0.7, 0.3, 1.0]
    expected = stats.dirichlet.logpdf(point[:4], [1, 2, 3, 4]) + stats.beta.logpdf(0.7, 5, 2)
    assert pm.logp(pi, point).eval(**PYTHON) == pytest.approx(expected)


def test_the_coordinates_of_partial_pooling_leave_the_density_alone():
    """The density of the coordinates is the textbook one times a numerical Jacobian."""
    model = pdm.hierarchical(TABLES)
    rvs = [model[name] for name in ["typical_rho", "block_sd", "block_raw"]]
    values = [model.rvs_to_values[rv] for rv in rvs]
    logp = model.logp(rvs)
    function = pytensor.function(values, [logp, *model.replace_rvs_by_values(rvs)], **PYTHON)

    def at(x):
        return np.hstack(function(x[0], x[1], x[2:]))

    for x in np.random.default_rng(0).normal(0, 2, (3, 5)):
        density, _, sd, *raw = at(x)
        jacobian = np.array([at(x + h) - at(x - h) for h in 1e-6 * np.eye(5)])[:, 1:] / 2e-6
        textbook = stats.halfnorm.logpdf(sd) + stats.norm.logpdf(raw).sum()
        assert density == pytest.approx(textbook + np.linalg.slogdet(jacobian)[1], abs=1e-6)


def test_the_spread_of_well_measured_blocks_mixes():
    rng = np.random.default_rng(0)
    alphas = 5 * np.exp(rng.normal(size=(40, 1))) * np.ones(3)
    tables = {b: draw_table(rng, alpha, 150, mean_total=100) for b, alpha in enumerate(alphas)}
    result = fit(pdm.hierarchical(tables), chains=1, draws=400)
    assert result.posterior["block_sd"].azstats.ess() > 150
    assert result.posterior["block_sd"].mean() == pytest.approx(np.log(alphas).std(), abs=0.1)


def test_nine_loci(data_dir):
    loci = read_loci(data_dir)
    complete, partial = (fit(pdm.hierarchical(loci, pooling=p)) for p in ["complete", "partial"])
    assert_converged(complete)
    assert_converged(partial)
    assert complete.posterior["icc"].dims == ("chain", "draw")
    assert complete.posterior["icc"].median() == pytest.approx(0.0095, abs=0.0001)
    by_locus = partial.posterior["icc"].median(["chain", "draw"]).to_series()
    assert set(by_locus.nlargest(2).index) == {"D5S818", "D13S317"}


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        (TABLES, {"pooling": "full"}, "pooling must be one of"),
        ({"tea": [[1, 2]], "jam": [[1, -2]]}, {}, "jam"),
        ({}, {}, "is empty"),
        (TABLES, {"priors": {"pi": {"tea": 1}}}, "every block"),
        (TABLES, {"priors": {"block_sd": 1}, "pooling": "none"}, "no prior called"),
    ],
)
def test_bad_blocks_are_explained(tables, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pdm.hierarchical(tables, **options)
