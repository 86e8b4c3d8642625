"""The last step of every builder: store the specification in the model."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.results.description import describe_graphs, describe_roles, hash_constants
from pymc_dirmult.results.graph_checksums import format_checksum
from pymc_dirmult.results.priors import encode_prior
from pymc_dirmult.results.spec import ModelSpec, add_constant, store_spec


def finalize_model(
    model: pm.Model, spec: ModelSpec, counts: Counts, priors: Mapping[str, Any]
) -> pm.Model:
    """Complete `spec` from the graph of `model`, store it there, and return `model`.

    `priors` maps the name of each prior that the user gave to its numbers or its variable.
    """
    encoded = {name: encode_prior(prior) for name, prior in priors.items()}
    unencoded = [priors[name] for name in priors if encoded[name] == {"distribution": None}]
    user_defined = set(ancestors(unencoded))
    spec = replace(
        spec,
        priors=encoded,
        inputs={"counts": format_checksum(counts.checksum, counts.shape)} | spec.inputs,
        constants=hash_constants(model),
        generated=[rv.name for rv in model.basic_RVs if rv not in user_defined],
    )
    store_spec(model, describe_graphs(model, describe_roles(model, spec)))
    return model


def add_index_constants(model: pm.Model, dims: Collection[str]) -> None:
    """Add the indices along each of `dims`, because a result has only the labels that it uses."""
    for dim in dims:
        add_constant(model, f"{dim}_index", np.arange(len(model.coords[dim])), dim)


def find_roles(model: pm.Model, names: Collection[str]) -> dict[str, str]:
    """Return the roles among `names` that `model` has. A builder names variables by their roles."""
    return {name: name for name in names if name in model.named_vars}


def find_auxiliary(model: pm.Model, reported_names: Collection[str]) -> dict[str, str]:
    """Map each unobserved variable outside `reported_names` to its first reported descendant."""
    reported = [var for name, var in model.named_vars.items() if name in reported_names]
    descendants = {var: target.name for target in reversed(reported) for var in ancestors([target])}
    return {
        var.name: descendants.get(var, var.name)
        for var in model.unobserved_RVs
        if var.name not in reported_names
    }
