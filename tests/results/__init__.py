"""One small result of each kind, made once and shared by the tests that read results."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import pymc_dirmult as pdm
from pymc_dirmult.results.storage import data_groups
from tests.fitting import PYTHON, fit

TABLE = pd.DataFrame(
    [[3, 2, 0], [9, 8, 3], [29, 2, 9], [0, 0, 0], [43, 12, 25], [120, 58, 22], [14, 14, 2]],
    index=["$a$", "_b", "<c>", "empty", "e", "NA", "g"],
    columns=["$5 pack", "<12", "$1 or $2_x^"],
)
DATA = pd.DataFrame({"arm": list("abababa"), "age": np.arange(20.0, 90, 10)}, TABLE.index)
BLOCKS = {
    "tea": TABLE.assign(never=0),
    "$jam$": pd.DataFrame([[1, 7], [6, 2], [5, 4]], ["g", "h", "_b"], ["z", "v"]),
}
KINDS = ["table", "hand-written", "blocks", "covariates", "blocks with covariates", "nbd"]


def hand_written(distribution=pdm.DirichletMultinomial, concentration=(2, 1)):
    """Return a model in which ``alpha`` is the mean shares, and ``a`` the Dirichlet's weights."""
    with pm.Model(coords={"shop": TABLE.index, "item": TABLE.columns}) as model:
        shares = pm.Dirichlet("alpha", np.ones(3), dims="item")
        mu, sigma = map(pm.Data, ["mu", "sigma"], np.array(concentration, float))
        a = pm.Deterministic("a", shares * pm.LogNormal("size", mu, sigma), dims="item")
        n = TABLE.sum(axis=1).to_numpy()
        distribution("y", n=n, a=a, observed=TABLE.to_numpy(), dims=("shop", "item"))
    return model


def prior_result(model, draws=400):
    """Let draws from the prior stand for a posterior, which takes no compiling."""
    prior = pm.sample_prior_predictive(draws, model, random_seed=1, compile_kwargs=PYTHON).prior
    return xr.DataTree.from_dict({"posterior": prior.to_dataset(), **data_groups(model)})


@cache
def example(kind):
    """Return a model, its result, and the options that name its alpha."""
    if "covariates" in kind:
        priors = {"icc": pm.Beta.dist(10, 60), "pi": 9.0, "effect_sd": 0.3}
        priors |= {"dispersion_sd": 0.5}
        options = {"mean": "~ arm + age", "dispersion": "~ arm", "pooling": "none"}
        counts = BLOCKS if "blocks" in kind else TABLE
        data = pd.concat([DATA, DATA.iloc[:1].rename({"$a$": "h"})])
        model = pdm.hierarchical(counts, data=data, priors=priors, **options)
        return model, prior_result(model), {}
    if kind == "hand-written":
        model = hand_written()
    elif kind == "nbd":
        model = pdm.nbd_dirichlet(TABLE)
    else:
        model = pdm.hierarchical(BLOCKS if kind == "blocks" else TABLE, pooling="none")
    return model, fit(model, draws=500), {"alpha": "a"} if kind == "hand-written" else {}


def result_at(alpha, counts):
    """Return a result with given draws of alpha, shaped (chains, draws, categories)."""
    counts = pd.DataFrame(counts)
    draws = xr.DataArray(np.asarray(alpha, float), dims=("chain", "draw", "category"))
    posterior = xr.Dataset({"alpha": draws, "icc": 1 / (1 + draws.sum("category"))})
    observed = xr.DataArray(counts, dims=("group", "category")).to_dataset(name="counts")
    coords = {"category": counts.columns, "chain": draws["chain"], "draw": draws["draw"]}
    groups = {"posterior": posterior.assign_coords(coords), "observed_data": observed}
    return xr.DataTree.from_dict(groups)


def remove_spec(result):
    """Return a hand-written model's result as `pm.sample` writes it, without a specification."""
    result = result.copy()
    result.attrs = {}
    return result


def reopened(result, folder):
    result.to_netcdf(folder / "result.nc")
    return xr.open_datatree(folder / "result.nc")
