"""The model that gave a result, with the priors that were sampled, for refits."""

import numpy as np
import pymc as pm
import xarray as xr

from pymc_dirmult.models.format_1 import FORMAT_1_PRIOR
from pymc_dirmult.results.description import describe_model
from pymc_dirmult.results.format import get_group, posterior_of
from pymc_dirmult.results.pairing import ModelRequiredError, call_builder, rebuild_model
from pymc_dirmult.results.roles import read_spec
from pymc_dirmult.results.spec import get_model_spec
from pymc_dirmult.results.storage import data_groups
from pymc_dirmult.stats.prior import log_priors


def find_sampled_model(result: xr.DataTree, model: pm.Model | None) -> pm.Model:
    """Return the checked `model`, or one rebuilt from `result`, with the priors of `result`.

    Raises
    ------
    ModelRequiredError
        If those priors cannot be restored.
    """
    spec = read_spec(result)
    if spec.builder and not spec.has_builder_arguments:
        return _find_format_1_model(result, model)
    if model is not None:
        return model
    if spec.values is None:
        raise ModelRequiredError(
            "`result` does not record all of its model, since pdm.sample did not write it in the "
            "current format. Pass the model that was sampled as `model`."
        )
    return rebuild_model(result, needs_priors=True)


def _find_format_1_model(result: xr.DataTree, model: pm.Model | None) -> pm.Model:
    """Restore the default prior for ``pi`` of format 1, and compare with the stored log prior."""
    spec = read_spec(result)
    if model is None:
        has_covariates = spec.designs or spec.random_intercepts
        if spec.builder != "hierarchical" or has_covariates or "log_prior" not in result:
            raise ModelRequiredError(
                "`result` has format 1, which does not record the builder's arguments. Pass the "
                "model that was sampled as `model`."
            )
        model = call_builder(result, spec, pi=FORMAT_1_PRIOR)
    elif get_model_spec(model).has_unobserved_categories:
        model = _replace_default_prior(model)
    if not _matches_log_prior(result, model):
        raise ModelRequiredError(
            "The priors that gave `result`, of format 1, are not those of `model` or the defaults. "
            "Pass the model that was sampled, with the same `priors`."
        )
    return model


def _replace_default_prior(model: pm.Model) -> pm.Model:
    """Build `model` again, with the default prior for ``pi`` of format 1."""
    data = xr.DataTree.from_dict(data_groups(model))
    rebuilt = call_builder(data, get_model_spec(model), pi=FORMAT_1_PRIOR)
    spec = describe_model(model)
    if spec.graphs or spec.values != describe_model(rebuilt).values:
        raise ModelRequiredError(
            "`result` has format 1, whose default prior for pi was Dirichlet(1/K), and `model` "
            "cannot be rebuilt with that prior because of its own priors or additions. Build "
            "`model` with priors={'pi': 1 / K} for its K categories, or sample it again."
        )
    return rebuilt


def _matches_log_prior(result: xr.DataTree, model: pm.Model) -> bool:
    """Return whether `model` reproduces the group ``log_prior``, if `result` has it."""
    stored, posterior = get_group(result, "log_prior"), posterior_of(result)
    if not stored:
        return True
    names = {rv.name for rv in model.free_RVs if rv.name in posterior}
    if any(posterior[name].ndim != model[name].ndim + 2 for name in names):
        return False
    actual = log_priors(posterior, model)
    return set(actual) == set(stored) and all(np.allclose(actual[x], stored[x]) for x in actual)
