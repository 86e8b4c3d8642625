"""Pair a result with its model: check one that is given, or build it again from the result."""

from collections.abc import Callable
from typing import Any

import pymc as pm
import xarray as xr
from pymc.model.core import BaseModel

from pymc_dirmult.results.description import describe_roles
from pymc_dirmult.results.differences import find_differences
from pymc_dirmult.results.format import get_group, posterior_of
from pymc_dirmult.results.graph_checksums import hash_array
from pymc_dirmult.results.priors import decode_prior
from pymc_dirmult.results.roles import assign_spec, read_constants, read_spec
from pymc_dirmult.results.spec import ModelSpec, get_model_spec

# Takes a result with data groups, its specification and the decoded priors.
type Rebuilder = Callable[[xr.DataTree, ModelSpec, dict[str, Any]], pm.Model]

_REBUILDERS: dict[str, Rebuilder] = {}
_REMEDY = "Pass the model that was sampled as `model`."
_SELECTION_MESSAGE = "`result` has only a selection of its model's data. Pass the whole result."


class ModelRequiredError(TypeError, ValueError):
    """The result does not record enough to stand in for its model."""


def register_rebuilder(builder: str) -> Callable[[Rebuilder], Rebuilder]:
    """Return a decorator for the function that builds the model of `builder` from a result."""
    return lambda rebuild: _REBUILDERS.setdefault(builder, rebuild)


def get_optional_model(model: Any) -> pm.Model | None:
    """Return `model`, or else the model on the context stack, or else None."""
    check_model_type(model)
    return model or pm.Model.get_context(error_if_none=False)


def check_model_type(model: Any) -> None:
    """Raise unless `model` is a PyMC model or None."""
    if not isinstance(model, BaseModel | None):
        raise TypeError(
            "The second argument must be the model that the result was sampled from, not "
            f"{type(model).__name__}. Without a model, pass the other arguments by keyword."
        )


def check_pair(result: xr.DataTree, model: pm.Model | None) -> xr.DataTree:
    """Raise unless `model` is None or matches `result`. Return `result` with the model's roles."""
    posterior_of(result)
    check_model_type(model)
    if model is None:
        return result
    if differences := find_differences(result, model):
        raise ValueError(
            f"`result` and `model` differ in {'; '.join(differences)}. Pass the model that was "
            "sampled. The result of a builder's model can also be read without `model`."
        )
    spec = read_spec(result)
    return result if spec.values is not None else assign_spec(result, describe_roles(model, spec))


def resolve_model(result: xr.DataTree, model: Any, *, needs_priors: bool) -> pm.Model:
    """Return the checked `model`, the checked context model, or else one built from `result`.

    Unless `needs_priors`, a rebuilt model may lack the user's priors and additional variables.
    """
    if (model := get_optional_model(model)) is not None:
        check_pair(result, model)
        return model
    return rebuild_model(result, needs_priors=needs_priors)


def rebuild_model(result: xr.DataTree, *, needs_priors: bool) -> pm.Model:
    """Build the model of `result` again. `needs_priors` is as for `resolve_model`."""
    posterior_of(result)
    spec = read_spec(result)
    if spec.builder is None or not spec.has_builder_arguments or "observed_data" not in result:
        raise ModelRequiredError(
            "`result` does not record the arguments of a builder, because it has format 1, lacks "
            f"its data groups or comes from a hand-written model. {_REMEDY}"
        )
    # Floats are derived from the other constants, and need not be compared.
    indices = {name: x for name, x in read_constants(result).items() if x.dtype.kind != "f"}
    if any(hash_array(x.to_numpy()) != spec.constants[str(name)] for name, x in indices.items()):
        raise ModelRequiredError(_SELECTION_MESSAGE)
    model = call_builder(result, spec)
    if get_model_spec(model).inputs != spec.inputs:
        raise ModelRequiredError(_SELECTION_MESSAGE)
    data = get_group(result, "constant_data")
    fixed = {
        var.name: data[var.name].to_numpy() for var in model.unobserved_RVs if var.name in data
    }
    model = pm.do(model, fixed) if fixed else model
    if needs_priors and (differences := find_differences(result, model)):
        raise ModelRequiredError(f"`result` cannot restore {'; '.join(differences)}. {_REMEDY}")
    return model


def call_builder(result: xr.DataTree, spec: ModelSpec, **priors: Any) -> pm.Model:
    """Call the builder of `spec` on the data of `result`, with further `priors`.

    A prior that could not be encoded is replaced by the default.
    """
    decoded = {name: decode_prior(prior) for name, prior in spec.priors.items()}
    decoded = {name: prior for name, prior in decoded.items() if prior is not None}
    return _REBUILDERS[str(spec.builder)](result, spec, decoded | priors)
