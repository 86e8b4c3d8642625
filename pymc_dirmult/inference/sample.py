"""`sample`: PyMC's sampling, by the fastest exact route for the model."""

import inspect
import logging
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.core import BaseModel

from pymc_dirmult.distributions.collapsed import check_shared_dirichlets
from pymc_dirmult.distributions.constants import shape_of
from pymc_dirmult.inference import nuts
from pymc_dirmult.inference.cluster import check_client, pymc_on_workers
from pymc_dirmult.inference.compile import UnsuitableDensityError
from pymc_dirmult.inference.latent import sample_latent
from pymc_dirmult.inference.postprocessing import (
    add_data_groups,
    add_spec,
    apply_deferred_options,
    log_postprocessing_errors,
    pop_deferred_options,
)
from pymc_dirmult.inference.split_merge import as_mixture
from pymc_dirmult.inference.textbook import BOUND_TO_MODEL, Textbook
from pymc_dirmult.results.align import aligned, orient_recovered
from pymc_dirmult.results.description import check_constants_unchanged
from pymc_dirmult.results.differences import find_data_differences
from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.results.storage import labelled
from pymc_dirmult.rewrite.collapse import collapse_if_possible
from pymc_dirmult.rewrite.network import collapsed_latents
from pymc_dirmult.rewrite.orientation import record_initial_values
from pymc_dirmult.rewrite.symmetry import find_assignment_rvs
from pymc_dirmult.rewrite.values import Values
from pymc_dirmult.stats.diagnose import log_warnings
from pymc_dirmult.stats.prior import record_prior

_log = logging.getLogger(__name__)

_NUTS_OPTIONS = inspect.signature(nuts.sample_nuts).parameters.keys()


def sample(
    model: pm.Model | None = None,
    *,
    collapse: bool = True,
    align: bool = True,
    compute_convergence_checks: bool = True,
    client: Any = None,
    **kwargs: Any,
) -> xr.DataTree:
    """Draw from a model's posterior.

    This is `pymc.sample` with four chains by default. A continuous model is sampled by nutpie,
    from compiled code that is cached on disk and serves any data. The labels of a
    `DirichletCategorical` are sampled by `CollapsedGibbs`, from a different start in each chain.
    Interrupting returns the draws made so far.

    Parameters
    ----------
    model : pymc.Model, optional
        By default the model on the context stack.
    collapse : bool, default True
        Whether to integrate out the Dirichlet and Beta variables that `collapse` can, sample what
        is left, and then draw them exactly. The result has the variables of `model` either way.
        A model is sampled as written if ``step`` or ``trace`` is given, or ``idata_kwargs`` with
        a key other than ``log_likelihood``, ``log_prior``, ``coords`` and ``dims``.
    align : bool, default True
        Whether to undo label switching, as `align` does, where components are exchangeable.
    compute_convergence_checks : bool, default True
        Whether to log the signs that the result should not be trusted.
    client : distributed.Client, optional
        Sample on a Dask cluster, with the same draws as here. Each chain is a task of its own,
        unless PyMC is given the model and ties the chains together.
    **kwargs
        As for `pymc.sample`. The cached code is used with ``draws``, ``tune``, ``chains``,
        ``cores``, ``random_seed``, ``target_accept``, ``initvals``, ``var_names`` and
        ``progressbar``; any other option hands the model to PyMC. A model with labels, or one that
        is collapsed, also takes:

        ``initvals``
            Besides PyMC's forms, a result such as that of `fit_variational`, whose last draws start
            the chains.
        ``sweeps``
            How often each label is redrawn for one draw; by default once.
        ``max_gb``
            The memory for draws of labels and recovered variables; by default 1. Past it,
            ``posterior`` keeps every few draws, and ``unthinned_posterior`` all of the rest.

    Returns
    -------
    xarray.DataTree
        An ordinary ArviZ result.

    Raises
    ------
    MemoryError
        Before sampling, if the draws would pass the size limit.
    """
    if not isinstance(model, BaseModel | None):
        raise TypeError(
            f"The first argument must be a PyMC model, not {type(model).__name__}. Build one with "
            "pdm.hierarchical(counts), and give the number of draws as draws=."
        )
    model = pm.modelcontext(model)
    if kwargs.get("chains") is None:
        kwargs["chains"] = 4
    if not kwargs.pop("return_inferencedata", True):
        raise ValueError(
            "pdm.sample always returns an xarray.DataTree. Omit return_inferencedata=False."
        )
    check_shared_dirichlets(rv.owner for rv in model.basic_RVs)
    check_constants_unchanged(model)
    deferred_options = pop_deferred_options(kwargs, model)
    check_client(client, kwargs)
    if isinstance(kwargs.get("initvals"), xr.DataTree):
        kwargs["initvals"] = _starts_from(kwargs["initvals"], model, kwargs["chains"])
    bound = any(kwargs.get(option) is not None for option in BOUND_TO_MODEL)
    sampled = collapse_if_possible(model) if collapse and not bound else model
    textbook = None if sampled is model else Textbook(model, sampled, kwargs)
    result = _draw(sampled, client, **(textbook.options if textbook else kwargs))
    result = add_spec(result, sampled)
    with log_postprocessing_errors("The initial values were not recorded"):
        result = record_initial_values(result, model, kwargs.get("initvals"))
    if align:
        with log_postprocessing_errors("The components were not aligned"):
            result = aligned(result, sampled)
    with log_postprocessing_errors("The prior was not recorded"):
        record_prior(result, sampled)
    if compute_convergence_checks and sampled.free_RVs:
        with log_postprocessing_errors("Convergence was not checked"):
            log_warnings(result, sampled)
    if textbook:
        with log_postprocessing_errors(
            "The integrated-out variables are missing until you call recover"
        ):
            result = textbook.restore(result)
        if align:
            with log_postprocessing_errors("The components do not follow the initial values"):
                result = orient_recovered(result, model, sampled)
    return apply_deferred_options(result, model, deferred_options)


def _starts_from(result: xr.DataTree, model: pm.Model, chains: int) -> list[dict[str, Any]]:
    """Start each chain at one of the last draws of an earlier result, from its chains in turn."""
    posterior, starts = posterior_of(result), []
    names = [rv.name for rv in model.free_RVs if rv.name in posterior]
    wrong = [name for name in names if posterior[name].shape[2:] != shape_of(model[name])]
    if wrong or not names:
        raise ValueError(
            f"The result in `initvals` has no draws in the shape of {wrong or model.free_RVs}. "
            "Pass one that was fitted to this model."
        )
    # Any other start is forgotten in warm-up, but assignments orient the components.
    if find_assignment_rvs(model) and (differences := find_data_differences(result, model)):
        raise ValueError(
            f"The result in `initvals` and `model` differ in {'; '.join(differences)}. Pass a "
            "result that was fitted to the same data."
        )
    for i in range(chains):
        back, chain = divmod(i, posterior.sizes["chain"])
        draw = posterior.isel(chain=chain, draw=-1 - back % posterior.sizes["draw"])
        starts.append({name: draw[name].to_numpy() for name in names})
    return starts


def _draw(model: pm.Model, client: Any, **kwargs: Any) -> xr.DataTree:
    if collapsed_latents(model) or (model.free_RVs and as_mixture(model)):
        return sample_latent(model, client=client, **kwargs)
    if model.observed_RVs and not model.free_RVs:
        return _build_constant_result(model, kwargs["chains"], kwargs.get("draws", 1000))
    if kwargs.keys() <= _NUTS_OPTIONS and nuts.can_sample(model):
        try:
            return nuts.sample_nuts(model, client=client, **kwargs)
        except UnsuitableDensityError as reason:
            _log.info("The log density goes to PyMC's own samplers, because %s.", reason)
    options = {"model": model, "compute_convergence_checks": False, **kwargs}
    if client is None:
        return pm.sample(**options)
    return add_data_groups(xr.DataTree.from_dict(pymc_on_workers(client, **options)), model)


def _build_constant_result(model: pm.Model, chains: int, draws: int) -> xr.DataTree:
    """Return the result of a model without free variables.

    PyMC's predictive functions require a variable in the posterior, so it holds the constant log
    marginal likelihood.
    """
    logp = np.full((chains, draws), Values()[model.logp()])
    posterior = labelled({"collapsed_logp": logp}, model)
    return add_data_groups(xr.DataTree.from_dict({"posterior": posterior}), model)
