"""Sample a collapsed model on behalf of the one that the user wrote."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.exceptions import SamplingError
from pymc.util import get_random_generator, get_var_name
from pytensor.graph.traversal import ancestors

from pymc_dirmult.distributions.constants import shape_of
from pymc_dirmult.inference.postprocessing import log_postprocessing_errors
from pymc_dirmult.inference.thinning import DEFAULT_MAX_GB, choose_thinning, thin
from pymc_dirmult.results.storage import labelled
from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.evaluate import at_posterior, collect_chunks
from pymc_dirmult.rewrite.network import collapsed_latents
from pymc_dirmult.rewrite.values import Values
from pymc_dirmult.stats.recover import add_recovered

# These options of `pm.sample` refer to the model's own variables or graph.
BOUND_TO_MODEL = ("step", "trace", "idata_kwargs")


class Textbook:
    """What it takes to turn draws of `collapsed` into draws of `model`.

    Attributes
    ----------
    options : dict
        The arguments of `sample`, translated for the collapsed model.
    """

    def __init__(self, model: pm.Model, collapsed: pm.Model, options: Mapping[str, Any]) -> None:
        _check_fixed_factors(collapsed)
        self._model, self._collapsed, self.options = model, collapsed, dict(options)
        self._rng, self.options["random_seed"] = get_random_generator(
            options.get("random_seed")
        ).spawn(2)
        self.options["initvals"] = self._translate(options.get("initvals"))
        self._names = options.get("var_names")
        sampled = collapsed.named_vars if collapsed.free_RVs else ()
        gone = [var for var in model.unobserved_RVs if var.name not in sampled]
        if unknown := set(self._names or ()) - {var.name for var in model.unobserved_RVs}:
            raise ValueError(f"var_names has {sorted(unknown)}, which the model does not sample.")
        wanted = [var for var in gone if self._names is None or var.name in self._names]
        self._functions = [var for var in wanted if var not in model.free_RVs]
        self._dirichlets = [
            v for v in gone if v in model.free_RVs and (v in wanted or self._functions)
        ]
        if wanted:
            self.options.pop("var_names", None)

        nbytes = {
            var.name: math.prod(shape_of(var)) * np.dtype(var.dtype).itemsize
            for var in [*self._dirichlets, *self._functions]
        }
        self._every = 1
        if collapsed_latents(collapsed):
            self.options["reserved"] = nbytes
        else:
            size = options["chains"], options.get("draws", 1000)
            self._every = choose_thinning(nbytes, *size, self.options.pop("max_gb", DEFAULT_MAX_GB))

    def restore(self, result: xr.DataTree) -> xr.DataTree:
        """Add the variables that were integrated out, and then their deterministics."""
        result = thin(result, self._every)
        if names := [var.name for var in self._dirichlets]:
            result, _ = add_recovered(result, self._collapsed, names, None, self._rng)
        posterior = result["posterior"].to_dataset()
        if self._functions:
            with log_postprocessing_errors(
                "The Deterministics of the Dirichlets were not computed"
            ):
                posterior = posterior.assign(self._evaluate(posterior))
                posterior = self._select_requested(posterior)
        else:
            posterior = self._select_requested(posterior)
        result["posterior"] = posterior
        return result

    def _select_requested(self, posterior: xr.Dataset) -> xr.Dataset:
        """Keep the variables in ``var_names``, in the order of the original model."""
        names = [variable.name for variable in self._model.unobserved_RVs]
        return posterior[[name for name in names if self._names is None or name in self._names]]

    def _evaluate(self, posterior: xr.Dataset) -> xr.Dataset:
        random_seed = int(self._rng.integers(2**63))
        chunks = at_posterior(self._functions, self._model, posterior, random_seed)
        arrays = collect_chunks(chunks, (posterior.sizes["chain"], posterior.sizes["draw"]))
        values = {var.name: array for var, array in zip(self._functions, arrays, strict=True)}
        return labelled(values, self._model).drop_vars(["chain", "draw"])

    def _translate(self, initvals: Mapping | Sequence | None) -> Any:
        """Key initial values by name, and drop those of the variables that are gone."""
        if initvals is None:
            return None
        if not isinstance(initvals, Mapping):
            return [self._translate(each) for each in initvals]
        gone = [rv for rv in self._model.free_RVs if rv.name not in self._collapsed.named_vars]
        names = {var.name for rv in gone for var in (rv, self._model.rvs_to_values[rv])}
        named = {get_var_name(key): value for key, value in initvals.items()}
        return {name: value for name, value in named.items() if name not in names}


def _check_fixed_factors(model: pm.Model) -> None:
    """Refuse impossible data that no sampler would meet, since all they depend on is gone."""
    for rv in model.observed_RVs:
        if not value_ancestors(rv.owner.inputs).isdisjoint(model.free_RVs):
            continue
        (factor,) = model.logp(rv, sum=False)
        known = set(ancestors([factor])).isdisjoint(model.value_vars)
        if known and not np.isfinite(Values()[factor]).all():
            raise SamplingError(
                f"The data of {rv.name!r} are impossible under the model. Check that categories "
                "count from 0, that the counts fit `n`, and that the prior is positive."
            )
