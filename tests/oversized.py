"""Requests for far more memory than the size limit, and a cap under which to make them."""

import os
import resource
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import pymc as pm
import xarray as xr
from scipy import sparse

import pymc_dirmult as pdm
from pymc_dirmult.results.storage import data_groups, labelled

CAP_GB = 1.5
QUIET = {"progressbar": False}


@contextmanager
def memory_cap():
    """Let this process grow by `CAP_GB` at most. It needs Linux."""
    size = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (size + int(CAP_GB * 1e9), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def scattered(n_rows, width):
    """Return a table with two counts in each row, and every category in use."""
    rows = np.arange(2 * n_rows)
    return sparse.csr_array((1 + rows % 3, (rows // 2, rows % width)), (n_rows, width))


@cache
def fitted():
    """Return a model of 200,000 groups by 5,000 categories, and 4,000 made-up draws for it."""
    model = pdm.hierarchical(scattered(200_000, 5000))
    values = {"alpha": np.full(5000, 2e-4), "pi": np.full(5000, 2e-4), "icc": 0.5, "rho": 0.5**0.5}
    draws = {name: np.broadcast_to(x, (4, 1000, *np.shape(x))) for name, x in values.items()}
    return xr.DataTree.from_dict({"posterior": labelled(draws, model), **data_groups(model)}), model


def far_apart_groups():
    with pm.Model() as model:
        pdm.DirichletCategorical("z", np.ones(3), group=[0, 10**9])
    return model


def many_topics():
    return pdm.lda(scattered(50_000, 50_000), 30_000, alpha=0.1, beta=0.01)


# Each entry does what preparing it needs, and returns the call that must be refused.
REQUESTS = {
    "`sample`, a billion draws": lambda: partial(
        pdm.sample, pdm.hierarchical(scattered(9, 3)), draws=10**9, **QUIET
    ),
    "`sample`, 30,000 topics of 50,000 words": lambda: partial(
        pdm.sample, many_topics(), cores=1, **QUIET
    ),
    "`sample`, 30,000 clusters of 50,000 categories": lambda: partial(
        pdm.sample, pdm.mixture(scattered(50_000, 50_000), 30_000), cores=1, **QUIET
    ),
    "`sample`, groups numbered 0 and a billion": lambda: partial(
        pdm.sample, far_apart_groups(), cores=1, **QUIET
    ),
    "`fit_variational`, 30,000 topics of 50,000 words": lambda: partial(
        pdm.fit_variational, many_topics(), **QUIET
    ),
    "`lda`, ten billion tokens": lambda: partial(pdm.lda, [[10**10, 1], [1, 1]], 2),
    "`recover`": lambda: partial(pdm.recover, *fitted()),
    "`posterior_mean`": lambda: partial(pdm.posterior_mean, *fitted()),
    "`predict`": lambda: partial(pdm.predict, fitted()[0]),
    "`group_summary`": lambda: partial(pdm.group_summary, fitted()[0]),
    "`log_likelihood`": lambda: partial(pdm.log_likelihood, fitted()[0]),
    "`covariance`": lambda: partial(pdm.covariance, fitted()[0]),
    "`Counts.to_frame`": lambda: pdm.Counts(scattered(200_000, 5000)).to_frame,
    "`Polya.cov`, 100,000 categories": lambda: pdm.Polya(np.ones(100_000), 5).cov,
    "`Polya.rvs`, ten billion draws": lambda: partial(pdm.Polya([1, 2], 5).rvs, 10**10),
}
