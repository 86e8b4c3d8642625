"""Small models of each kind, with options that change one thing, and one cached fit of each."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pymc as pm

import pymc_dirmult as pdm
from pymc_dirmult.inference.postprocessing import add_spec
from tests.fitting import fit
from tests.results import BLOCKS, DATA, TABLE, prior_result

COVARIATES = DATA.assign(
    site=pd.Categorical(list("uuvvwww"), list("wvu")), day=pd.date_range("2020-01-01", periods=7)
)
BLOCK_COVARIATES = pd.concat([DATA, DATA.iloc[:1].rename({"$a$": "h"})])
CLASSES = ["x", None, "y", None, None, "x", None]
PREDICTOR = np.linspace(-1, 1, len(TABLE))


def build_regression(counts=TABLE, data=COVARIATES, mean="~ arm + age + (1 | site)", **options):
    return pdm.hierarchical(counts, data=data, mean=mean, **{"dispersion": "~ arm"} | options)


def build_hand_written(counts=TABLE, predictor=PREDICTOR, link=pm.math.exp, sigma=1.0):
    with pm.Model(coords={"shop": counts.index, "item": counts.columns}) as model:
        slope = pm.Normal("slope", 0, sigma, dims="item")
        weights = link(pm.Data("predictor", predictor)[:, None] * slope)
        a = pm.Deterministic("a", weights, dims=("shop", "item"))
        totals = counts.sum(axis=1).to_numpy()
        pdm.DirichletMultinomial("y", totals, a, observed=counts.to_numpy(), dims=("shop", "item"))
    return model


def build_uncollapsed_lda(documents=(0, 0, 0, 1, 1, 1), words=(0, 0, 1, 2, 2, 1), beta=0.5):
    with pm.Model() as model:
        theta = pm.Dirichlet("theta", np.ones(2), shape=(2, 2))
        phi = pm.Dirichlet("phi", np.full(3, beta), shape=(2, 3))
        z = pm.Categorical("z", theta[np.array(documents)])
        pm.Categorical("w", phi[z], observed=np.array(words))
    return model


BUILDERS = {
    "table": partial(pdm.hierarchical, counts=TABLE),
    "regression": build_regression,
    "blocks": partial(pdm.hierarchical, counts=BLOCKS),
    "block_regression": partial(
        build_regression,
        counts=BLOCKS,
        data=BLOCK_COVARIATES,
        mean="~ arm",
        reference={"tea": "<12", "$jam$": "v"},
        priors={"pi": {"tea": [1, 2, 3, 4], "$jam$": 2}, "icc": pm.Beta.dist(2, 9)},
    ),
    "brands": partial(pdm.nbd_dirichlet, counts=TABLE, non_buyers=5),
    "lda": partial(pdm.lda, counts=TABLE, k=2, alpha=[0.5, 1.0], beta=0.1),
    "variational": partial(pdm.lda, counts=TABLE, k=2),
    "mixture": partial(pdm.mixture, counts=TABLE, k=3, labels=CLASSES, beta=0.5),
    "crp": partial(pdm.mixture, counts=TABLE, k=None, component="dirichlet-multinomial"),
    "hand_written": build_hand_written,
    "uncollapsed": build_uncollapsed_lda,
}


@cache
def fit_case(name):
    """Return a short fit of the model `name`. Tests must not change it."""
    model = BUILDERS[name]()
    if name == "variational":
        return pdm.fit_variational(model, draws=10, random_seed=1, progressbar=False)
    if name in ("regression", "blocks", "block_regression", "brands"):
        return record_prior_draws(model)
    return fit(model, draws=30, tune=50, chains=2, cores=1)


def record_prior_draws(model):
    """Return prior draws with the specification that `pdm.sample` records, without compiling."""
    return add_spec(prior_result(model, 30), model)


def sample_with_pymc(model, **options):
    """Return a short result of `pm.sample`, in Python mode so that nothing is compiled."""
    defaults = {"draws": 10, "tune": 5, "chains": 2, "cores": 1, "random_seed": 1}
    defaults |= {"progressbar": False, "compute_convergence_checks": False}
    defaults |= {"compile_kwargs": {"mode": "FAST_COMPILE"}}
    return pm.sample(model=model, **defaults | options)
