"""`fit_variational`: from a model to its plan, a method, and a result."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.initial_point import make_initial_point_expression
from pymc.model.core import BaseModel
from pymc.util import get_random_generator

from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.distributions.constants import shape_of
from pymc_dirmult.inference.textbook import Textbook
from pymc_dirmult.inference.variational.approximation import Approximation, Corpus
from pymc_dirmult.inference.variational.collapsed import CVB, CVB0
from pymc_dirmult.inference.variational.hyperparameters import Hyperparameters
from pymc_dirmult.inference.variational.mean_field import VB, PointVB
from pymc_dirmult.inference.variational.minibatch import Minibatch
from pymc_dirmult.inference.variational.result import as_result, table_coords
from pymc_dirmult.inference.variational.search import Search
from pymc_dirmult.inference.variational.stream import Stream
from pymc_dirmult.results.description import check_constants_unchanged
from pymc_dirmult.rewrite.collapse import collapse_if_possible
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.network import Network, collapsed_latents
from pymc_dirmult.rewrite.overflow import check_overflow
from pymc_dirmult.rewrite.plan import Latent, Plan, Point, read_plan
from pymc_dirmult.rewrite.topics import as_topic_model
from pymc_dirmult.rewrite.values import Values
from pymc_dirmult.stats.convergence import check_approximation
from pymc_dirmult.stats.findings import Fit

_log = logging.getLogger(__name__)

METHODS: dict[str, type[Approximation]] = {
    "cvb0": CVB0,
    "cvb": CVB,
    "vb": VB,
    "vb_point": PointVB,
    "minibatch": Minibatch,
}
# By default there are this many draws, or as many as fit in these bytes.
_DRAWS, _DRAW_BYTES = 100, 1e8


def fit_variational(
    model: pm.Model | None = None,
    method: str = "cvb0",
    *,
    max_iter: int = 1000,
    tol: float | None = None,
    restarts: int = 0,
    draws: int | None = None,
    batch_size: int | None = None,
    counts: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Approximate the posterior of a topic model, far sooner than sampling can.

    Whatever the model leaves free in alpha and beta gets a point estimate. Interrupting returns the
    best fit so far.

    Parameters
    ----------
    model : pymc.Model, optional
        From `lda`, or an LDA written by hand, collapsed or not. By default the one on the context
        stack.
    method : {"cvb0", "cvb", "vb", "vb_point", "minibatch"}, default "cvb0"
        Collapsed variational Bayes of zeroth or second order; mean-field variational Bayes, with a
        Dirichlet or a point estimate for each topic; or stochastic CVB0, which keeps nothing for a
        token between passes.
    max_iter : int, default 1000
        The most passes over the documents.
    tol : float, optional
        Stop when the objective changes by less than this, in nats a token and an iteration. By
        default 1e-4, or 3e-4 for minibatches.
    restarts : int, default 0
        Further random starts. The one with the highest objective is kept.
    draws : int, optional
        The number of draws from the approximation. By default 100, or as many as take 100 MB.
    batch_size : int, optional
        The most documents in a minibatch. By default 256, or a sixteenth of a small corpus.
    counts : table, optional
        For minibatches, a corpus from which to learn the topics, in place of the model's documents.
        A Dask array, or `Counts` on Dask, is read one chunk at a time. The model gives the words
        and the priors, and the result describes its documents under those topics.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool, default True

    Returns
    -------
    xarray.DataTree
        Its ``posterior`` has the variables of a sampled one, as one chain of independent draws. The
        group ``approximation`` has the expected counts, which `posterior_mean` and `recover` use,
        and the ``objective`` by start and iteration.

    Raises
    ------
    ValueError
        If the model is not an LDA. The message gives the reason.

    See Also
    --------
    plot_objective : The objective's history.
    sample : The exact posterior. It takes this result as ``initvals``.

    Examples
    --------
    >>> model = pdm.lda([["cat", "dog", "cat"], ["oil", "gas"], ["dog", "cat"]], k=2)
    >>> pdm.top_words(pdm.fit_variational(model), model, n=2)
    """
    _check_options(model, method, tol, batch_size=batch_size, counts=counts)
    _check_sizes(max_iter=max_iter, restarts=restarts, draws=draws, batch_size=batch_size)
    written, rng = pm.modelcontext(model), get_random_generator(random_seed)
    check_constants_unchanged(written)
    network = Network(collapse_if_possible(written))
    plan, coords, corpus, hyperparameters = _read(network)
    build: Callable[..., Approximation] = partial(METHODS[method], corpus)
    if method == "minibatch":
        if plan.tables[0].prior_shape[0] > 1:
            raise Refusal("Minibatches need one alpha for all documents. Use method='cvb0'.")
        *_, words = coords[1].values()
        stream = Stream.in_memory(corpus) if counts is None else Stream.of(counts, words)
        build = partial(build, stream=stream, batch_size=batch_size)
    textbook = None
    if network.model is not written:
        textbook = Textbook(written, network.model, {"random_seed": rng})
    draws = _count_draws(draws, plan.latents[0], textbook)

    search = Search(build, hyperparameters, max_iter, tol)
    search.run(1 + restarts, rng, method if progressbar else None)
    result = as_result(network.model, plan, coords, search, draws, method)
    for finding in check_approximation(Fit(result, [])):
        if finding.level == "warning":
            _log.warning("%s", finding)
    return textbook.restore(result) if textbook else result


def _check_options(model: Any, method: Any, tol: Any, **for_minibatches: Any) -> None:
    if not isinstance(model, BaseModel | None):
        raise TypeError(
            f"The first argument must be a PyMC model, not {type(model).__name__}. Build one with "
            "pdm.lda(counts, k)."
        )
    if method not in list(METHODS):
        raise ValueError(f"There is no method {method!r}. Choose among {list(METHODS)}.")
    if tol is not None and not (isinstance(tol, int | float | np.number) and tol >= 0):
        raise ValueError(f"`tol` must be a number of at least 0, such as 1e-4, not {tol!r}.")
    for name, value in for_minibatches.items():
        if value is not None and method != "minibatch":
            raise ValueError(f"`{name}` is for method='minibatch', not {method!r}. Leave it out.")


def _check_sizes(**sizes: Any) -> None:
    for name, value in sizes.items():
        least, optional = int(name != "restarts"), name in ("draws", "batch_size")
        whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
        if not ((whole and value >= least) or (optional and value is None)):
            raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def _read(network: Network) -> tuple[Plan, list[dict], Corpus, Hyperparameters]:
    model = network.model
    try:
        if not (labels := collapsed_latents(model)):
            raise Refusal("it has no latent labels whose Dirichlet can be integrated out")
        variables, point = [model.rvs_to_values[rv] for rv in labels], _first_point(model, labels)
        check_overflow(network, point)
        plan = read_plan(network, variables, network.terms_of(variables), point)
        tokens = as_topic_model(plan)
        if not tokens.doc.size:
            raise Refusal("it has no tokens")
        hyperparameters = Hyperparameters(model, plan, point)
        return plan, table_coords(network, plan, point), Corpus.of(tokens), hyperparameters
    except Refusal as reason:
        raise Refusal(
            f"Variational inference is for models shaped like pdm.lda, and this one is not: "
            f"{reason}. Use pdm.sample."
        ) from None


def _first_point(model: pm.Model, labels: list) -> Point:
    """Return PyMC's initial point, but with labels of zero, which spares drawing and compiling."""
    others = [rv for rv in model.free_RVs if rv not in labels]
    graphs = make_initial_point_expression(
        free_rvs=others,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    values = Values()
    starts = {rv: values[graph] for rv, graph in zip(others, graphs, strict=True)}
    starts |= {rv: np.zeros(shape_of(rv), rv.dtype) for rv in labels}
    return {model.rvs_to_values[rv].name: np.asarray(x) for rv, x in starts.items()}


def _count_draws(draws: int | None, z: Latent, textbook: Textbook | None) -> int:
    each = math.prod(z.shape) * np.dtype(z.var.dtype).itemsize
    each += sum(textbook.options["reserved"].values()) if textbook else 0
    draws = draws or int(np.clip(_DRAW_BYTES // each, 1, _DRAWS))
    check_memory(float(draws) * each, f"{draws:,} draws of {z.size:,} labels", "Take fewer draws")
    return draws
