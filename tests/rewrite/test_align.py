import logging

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_dirmult as pdm
from pymc_dirmult.results.align import compute_aligned_stats
from tests.fitting import PYTHON
from tests.mixtures import Y, Z

OPTIONS = {"chains": 2, "cores": 1, "draws": 30, "random_seed": 1, "progressbar": False}
OPTIONS |= {"compute_convergence_checks": False, "compile_kwargs": PYTHON}
PERMUTATIONS = np.random.default_rng(0).permuted(np.tile(np.arange(3), (2, 8, 1)), axis=2)
ROTATION = np.array([2, 0, 1])


def build_gaussians(prior=(1, 1, 1), names=range(3), initial_z=None, initial_mu=None):
    with pm.Model(coords={"component": names}) as model:
        mu = pm.Uniform("mu", -10, 10, dims="component", initval=initial_mu)
        z = pdm.DirichletCategorical("z", a=np.array(prior, float), shape=9, initval=initial_z)
        pm.Deterministic("gap", mu[0] - mu[1])
        pm.Deterministic("doubled", 2 * mu)
        pm.Normal("y", mu[z], 1, observed=Y)
    return model


def build_posterior(permutations):
    """Return draws of one partition in which component k has the index permutations[..., k]."""
    permutations = np.broadcast_to(permutations, np.broadcast_shapes(permutations.shape, (1, 8, 3)))
    mu = np.array([-5.0, 0, 5])[permutations.argsort()]
    arrays = {"z": permutations[..., Z], "mu": mu, "doubled": 2 * mu}
    variables = {name: (("chain", "draw", f"{name}_dim_0"), x) for name, x in arrays.items()}
    variables["gap"] = ("chain", "draw"), mu[..., 0] - mu[..., 1]
    return xr.Dataset(variables, {"chain": range(len(mu)), "draw": range(8)})


def align_posterior(posterior, model, **options):
    result = pdm.align(xr.DataTree.from_dict({"posterior": posterior}), model, **options)
    return result["posterior"].to_dataset()


SWITCHED, BY_SIZE = build_posterior(PERMUTATIONS), build_posterior(np.sort(PERMUTATIONS))
ROTATED = build_posterior(np.tile(ROTATION, (2, 8, 1)))


def test_assignments_parameters_and_deterministics_are_permuted_together():
    posterior = SWITCHED.copy(deep=True)
    xr.testing.assert_equal(align_posterior(posterior, build_gaussians()), BY_SIZE)
    xr.testing.assert_equal(posterior, SWITCHED)
    xr.testing.assert_equal(align_posterior(posterior, build_gaussians((1, 2, 3))), SWITCHED)


def test_a_deterministic_is_permuted_without_its_parent_only_if_that_is_proved(caplog):
    names = ["z", "doubled"]
    xr.testing.assert_equal(align_posterior(SWITCHED[names], build_gaussians()), BY_SIZE[names])
    names = ["z", "gap"]
    xr.testing.assert_equal(align_posterior(SWITCHED[names], build_gaussians()), SWITCHED[names])
    assert "var_names omits ['mu']" in caplog.text


def test_transformed_values_log_priors_and_predictions_follow():
    def add_transformed(posterior):
        return posterior.assign(mu_interval__=np.log((10 + posterior.mu) / (10 - posterior.mu)))

    groups = {"posterior": add_transformed(SWITCHED), "log_prior": SWITCHED[["mu"]]}
    groups["predictions"] = SWITCHED[["z"]]
    result = pdm.align(xr.DataTree.from_dict(groups), build_gaussians())
    xr.testing.assert_allclose(result["posterior"].to_dataset(), add_transformed(BY_SIZE))
    xr.testing.assert_equal(result["log_prior"]["mu"], BY_SIZE["mu"])
    xr.testing.assert_equal(result["predictions"]["z"], BY_SIZE["z"])


def test_every_relabelling_is_logged(caplog):
    with caplog.at_level(logging.INFO, "pymc_dirmult"):
        align_posterior(BY_SIZE, build_gaussians())
        assert not caplog.text
        align_posterior(ROTATED, build_gaussians())
    assert "['z'] in 16 of 16 draws (by chain: [8, 8]), in order of decreasing size" in caplog.text


def test_initial_assignments_orient_the_components():
    start = ROTATION[Z]
    start[0] = 1
    xr.testing.assert_equal(align_posterior(SWITCHED, build_gaussians(initial_z=start)), ROTATED)
    model = build_gaussians(initial_z=Z)
    for initvals in ({"z": start}, [None, {model["z"]: start}], [{"z": start}, {"z": Z}]):
        xr.testing.assert_equal(align_posterior(SWITCHED, model, initvals=initvals), ROTATED)
    with pytest.raises(ValueError, match=r"'z' must have shape \(9,\) and hold integers"):
        align_posterior(SWITCHED, model, initvals={"z": Z + 1})


@pytest.mark.parametrize(
    ("options", "expected", "warns"),
    [
        ({"names": ["low", "middle", "high"]}, ROTATED, True),
        ({"initial_mu": [-1.0, 0.5, 2.0], "names": list("abc")}, BY_SIZE, False),
        ({"initial_mu": [2.0, 3.0, 1.0]}, ROTATED, False),
        ({"initial_mu": np.ones(3)}, BY_SIZE, False),
        ({"names": ["topic 1", "topic 2", "topic 3"]}, BY_SIZE, False),
    ],
)
def test_initial_parameters_and_names_orient_the_components(options, expected, warns, caplog):
    permutations = np.tile(ROTATION, (2, 8, 1))
    permutations[1, 5:] = [1, 0, 2]
    actual = align_posterior(build_posterior(permutations), build_gaussians(**options))
    xr.testing.assert_equal(actual, expected)
    assert ("have names, but the model treats them alike" in caplog.text) == warns


@pytest.mark.parametrize("name", ["z", "confusion"])
@pytest.mark.parametrize("argument", ["initval", "initvals"])
def test_rater_classes_keep_the_orientation_of_the_start(name, argument):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 120, p=[0.15, 0.3, 0.55])
    is_correct = rng.random((120, 5)) < 0.85
    ratings = np.where(is_correct, truth[:, None], rng.integers(3, size=is_correct.shape))
    majority = np.array([np.bincount(row).argmax() for row in ratings])
    start = {"z": majority, "confusion": np.tile(0.1 + 0.7 * np.eye(3), (5, 1, 1))}[name]
    with pm.Model() as model:
        confusion = pm.Dirichlet("confusion", np.ones(3), shape=(5, 3, 3))
        prevalence = pm.Dirichlet("prevalence", np.ones(3))
        z = pm.Categorical("z", prevalence, shape=120)
        pm.Categorical("rating", confusion[np.arange(5), z[:, None]], observed=ratings)
    model.set_initval(model[name], start if argument == "initval" else None)
    initvals = {name: start} if argument == "initvals" else None
    posterior = pdm.sample(model, tune=50, initvals=initvals, **OPTIONS).posterior
    assert (posterior["z"] == truth).mean() > 0.95
    assert np.diagonal(posterior["confusion"].mean(["chain", "draw"]), 0, 1, 2).min() > 0.6


# Three components of increasing size, each with its own two words.
COMPONENTS = np.repeat([0, 1, 2], [6, 10, 14])
COUNTS = np.kron(np.eye(3, dtype=int), [12, 8])[COMPONENTS]


@pytest.mark.parametrize("builder", [pdm.lda, pdm.mixture])
def test_builders_keep_the_orientation_of_initial_assignments(builder):
    model = builder(COUNTS, 3)
    start = np.repeat(COMPONENTS, 20 if builder is pdm.lda else 1)
    # A start with errors is replaced by the result of the search.
    start[::5] = (start[::5] + 1) % 3
    result = pdm.sample(model, tune=100, initvals={"z": start}, align=False, **OPTIONS)
    # The split-merge moves of a mixture permute its components, so only alignment restores them.
    assert builder is pdm.mixture or (result.posterior["z"] == start).mean() > 0.75
    np.testing.assert_array_equal(pdm.membership(result, model).idxmax(axis=1), COMPONENTS)


@pytest.mark.parametrize("permutation", [np.arange(3), ROTATION])
def test_a_variational_fit_takes_the_orientation_of_initial_assignments(permutation):
    model = pdm.lda(COUNTS, 3)
    model.set_initval(model["z"], np.repeat(permutation[COMPONENTS], 20).astype("int8"))
    result = pdm.fit_variational(model, restarts=2, random_seed=1, progressbar=False)
    membership = pdm.membership(result, model)
    np.testing.assert_array_equal(membership.idxmax(axis=1), permutation[COMPONENTS])
    np.testing.assert_array_equal(
        pdm.top_words(result, model, 1)["word"], 2 * permutation.argsort()
    )
    assert (np.diff(result.posterior["alpha"][0, 0].to_numpy()[permutation]) > 0).all()


def test_modes_are_ranked_by_the_density_that_includes_the_priors():
    posterior = xr.concat([BY_SIZE.sel(chain=[0]), ROTATED.sel(chain=[1])], "chain")
    chain_indices = xr.zeros_like(posterior["gap"]) + posterior["chain"]
    stats = xr.Dataset({"collapsed_logp": -0.1 * chain_indices, "lp": 20 * chain_indices})
    result = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})
    modes = pdm.align(result, build_gaussians((1, 2, 3)))["sample_stats"]["mode"]
    assert modes.sel(draw=0).to_numpy().tolist() == [1, 0]


@pytest.mark.parametrize("chains", [1, 2])
def test_diagnostics_get_the_statistics_of_alignment_without_it(chains):
    posterior = build_posterior(PERMUTATIONS[:chains])
    stats = posterior[["gap"]].rename(gap="collapsed_logp")
    result = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})
    expected = pdm.align(result, build_gaussians())["sample_stats"].to_dataset()
    xr.testing.assert_allclose(compute_aligned_stats(result, build_gaussians()), expected)


@pytest.mark.parametrize("is_constant", [True, False])
def test_unthinned_draws_are_kept_if_the_permutation_of_each_chain_is_constant(is_constant):
    draws = build_posterior(PERMUTATIONS[:, :1] if is_constant else PERMUTATIONS)
    groups = {"posterior": draws.isel(draw=[0, 2, 4]), "unthinned_posterior": draws.drop_vars("z")}
    result = pdm.align(xr.DataTree.from_dict(groups), build_gaussians())
    assert ("unthinned_posterior" in result.children) == is_constant
    if is_constant:
        xr.testing.assert_equal(result["unthinned_posterior"].to_dataset(), BY_SIZE.drop_vars("z"))
