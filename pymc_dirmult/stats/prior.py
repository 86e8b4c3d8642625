"""What a result keeps of its prior."""

import logging

import numpy as np
import pymc as pm
import xarray as xr
from pymc.logprob.utils import local_remove_check_parameter
from pytensor.graph import Constant, FunctionGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle

from pymc_dirmult.distributions.dirichlet_multinomial import shared_levels
from pymc_dirmult.distributions.mixtures import ComponentAlphaRV
from pymc_dirmult.distributions.python_mode import AS_WRITTEN
from pymc_dirmult.results.description import find_count_likelihoods
from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.results.spec import get_model_spec
from pymc_dirmult.rewrite.evaluate import flat_draws, over_draws

_log = logging.getLogger(__name__)

_PRIOR_DRAWS = 1000
# Power scaling of a prior on more numbers than this measures only Monte Carlo noise.
_LARGEST_PRIOR = 2000


def record_prior(result: xr.DataTree, model: pm.Model) -> None:
    """Add the groups ``log_prior`` and ``icc_prior``, if the model has a Dirichlet-multinomial.

    A mixture gets neither, because no check of it reads them.
    """
    is_mixture = any(isinstance(rv.owner.op, ComponentAlphaRV) for rv in model.free_RVs)
    if is_mixture or not find_count_likelihoods(model):
        return
    try:
        densities, icc = log_priors(posterior_of(result), model), draw_icc(model)
    except Exception as error:
        # A prior can be any graph, and one that NumPy cannot evaluate must not cost the draws.
        _log.warning("The prior could not be stored with the result: %r", error)
        return
    if densities:
        result["log_prior"] = densities
    # Without chains and draws of its own, this group does not hinder selecting those of the others.
    if icc is not None:
        result["icc_prior"] = xr.Dataset({"icc": ("prior_draw", icc)})


def log_priors(posterior: xr.Dataset, model: pm.Model) -> xr.Dataset:
    """Evaluate each top-level prior at the draws, summed over the variable's elements."""
    n_draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    rvs = [
        rv
        for rv in model.free_RVs
        if rv.name in posterior
        and posterior[rv.name].size <= _LARGEST_PRIOR * n_draws
        and _is_top_level(rv, model)
    ]
    if not rvs:
        return xr.Dataset()
    inputs = [rv.type() for rv in rvs]
    terms = [pm.logp(rv, each).sum() for rv, each in zip(rvs, inputs, strict=True)]
    # Checks of the parameters would be evaluated draw by draw.
    graph = FunctionGraph(outputs=terms, copy_inputs=False, copy_orphans=False)
    in2out(local_remove_check_parameter).rewrite(graph)
    draws = (flat_draws(posterior[rv.name]).astype(rv.dtype, copy=False) for rv in rvs)
    chunks = over_draws(inputs, graph.outputs)(n_draws, *draws)
    values = np.concatenate([chunk for _, chunk in chunks], axis=1)
    values = values.reshape(len(rvs), posterior.sizes["chain"], -1)
    variables = {rv.name: (("chain", "draw"), v) for rv, v in zip(rvs, values, strict=True)}
    return xr.Dataset(variables, {dim: posterior[dim] for dim in ["chain", "draw"]})


def _is_top_level(rv: TensorVariable, model: pm.Model) -> bool:
    """Tell a prior from a layer of a hierarchy, which has random parameters or is standardised."""
    if "float" not in rv.dtype or not set(ancestors(rv.owner.inputs)).isdisjoint(model.basic_RVs):
        return False
    if rv.ndim == 0 or not isinstance(rv.owner.op, pm.Normal | pm.ZeroSumNormal):
        return True
    scale = _undecorated(rv.owner.op.dist_params(rv.owner)[isinstance(rv.owner.op, pm.Normal)])
    return not (isinstance(scale, Constant) and np.all(scale.data == 1))


def _undecorated(variable: TensorVariable) -> TensorVariable:
    while variable.owner and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return variable


def draw_icc(model: pm.Model, alpha: str | None = None) -> np.ndarray | None:
    """Draw the ICC from the prior, or nothing if the prior is improper or the ICC has no place.

    Where there is an ICC for each block or group, the first stands for all.
    """
    likelihoods, roles = find_count_likelihoods(model), get_model_spec(model).roles
    if alpha not in (None, roles.get("alpha")):
        icc = 1 / (1 + model[alpha].sum(axis=-1))
    elif "icc" in roles:
        icc = model[roles["icc"]]
    elif len(likelihoods) == 1:
        _, a, *_ = likelihoods[0].owner.op.dist_params(likelihoods[0].owner)
        icc = 1 / (1 + shared_levels(a)[0].sum(axis=-1))
    else:
        return None
    # Potentials are no part of forward draws, which would then misstate the prior.
    sources = set(ancestors([icc])).intersection(model.free_RVs)
    if not sources or not sources.isdisjoint(ancestors(model.potentials)):
        return None
    try:
        with np.errstate(all="ignore"):
            return pm.draw(icc.ravel()[0], _PRIOR_DRAWS, random_seed=0, mode=AS_WRITTEN)
    except NotImplementedError:
        return None
