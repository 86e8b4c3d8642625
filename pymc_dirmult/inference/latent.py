"""Sample a model whose labels have their Dirichlets integrated out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.pytensorf import resolve_backend_compile_kwargs
from pymc.step_methods.compound import BlockedStep, CompoundStep
from pymc.util import get_random_generator
from pytensor.tensor import TensorVariable

from pymc_dirmult.distributions.python_mode import PYTHON_MODE
from pymc_dirmult.inference.cluster import (
    ON_A_WORKER,
    draws_only,
    join_chains,
    run_jobs,
    skip_chains,
)
from pymc_dirmult.inference.gibbs import CollapsedGibbs
from pymc_dirmult.inference.latent_starts import as_initvals, starting_points
from pymc_dirmult.inference.moves import PointFunction
from pymc_dirmult.inference.postprocessing import add_data_groups
from pymc_dirmult.inference.split_merge import SplitMerge, as_mixture
from pymc_dirmult.inference.thinning import (
    DEFAULT_MAX_GB,
    LargeDraws,
    SplitTrace,
    choose_thinning,
    thin,
)
from pymc_dirmult.inference.weights import WeightSlice
from pymc_dirmult.results.storage import labelled
from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.network import collapsed_latents
from pymc_dirmult.rewrite.plan import Point, values_at

# A function of the labels that is no larger than this is stored at every draw.
_SMALL_BYTES = 1024
# Any other variable is stored at every draw unless it is larger than this.
_LARGE_BYTES = 32 * 1024


def sample_latent(
    model: pm.Model,
    *,
    draws: int = 1000,
    chains: int = 4,
    sweeps: int | None = None,
    max_gb: float = DEFAULT_MAX_GB,
    reserved: Mapping[str, float] | None = None,
    step: Any = None,
    initvals: Any = None,
    var_names: Sequence[str] | None = None,
    random_seed: Any = None,
    client: Any = None,
    **kwargs: Any,
) -> xr.DataTree:
    """Run `CollapsedGibbs` beside PyMC's steps, without convergence checks.

    `reserved` gives the bytes of one draw of each variable that the caller will add to the
    posterior; they count towards `max_gb`. The other arguments are those of `sample`.
    """
    rng = get_random_generator(random_seed)
    mixture = as_mixture(model)
    own = mixture.variables if mixture else collapsed_latents(model)
    points = starting_points(model, initvals, chains, rng, own)
    gibbs_options = {"compile_kwargs": _compile_kwargs(kwargs), **kwargs.pop("collapsed_gibbs", {})}
    gibbs_options |= {} if sweeps is None else {"sweeps": sweeps}
    wants_nuts = not kwargs.keys().isdisjoint(["target_accept", "nuts"])
    steps = partial(_steps, model, own, step, points[0], gibbs_options, wants_nuts)
    options = {"model": model, "draws": draws, "compute_convergence_checks": False, **kwargs}
    if kwargs.get("trace") is not None:
        starts = _chain_options(model, points, rng)
        return pm.sample(step=steps(), var_names=var_names, **starts, **options)

    small, large = _stored_variables(model, var_names, points[0])
    first = values_at(model, points[0])
    nbytes = {var.name: first[var].nbytes for var in large}
    every = choose_thinning(nbytes | dict(reserved or {}), chains, draws, max_gb)
    job = _Chains(model, steps, small, large, every, options)
    result = job.run(points, rng) if client is None else job.spread(client, points, rng)
    return add_data_groups(result, model)


@dataclass(frozen=True)
class _Chains:
    """All that the chains of one run share. `options` are for `pymc.sample`."""

    model: pm.Model
    steps: Callable[[], list]
    small: list[TensorVariable]
    large: list[TensorVariable]
    every: int
    options: dict[str, Any]

    def run(self, points: list[Point], rng: np.random.Generator) -> xr.DataTree:
        """Run a chain from each point."""
        model, options = self.model, self.options | _chain_options(self.model, points, rng)
        function = PointFunction(model, self.large, mode=PYTHON_MODE)
        store = LargeDraws(function, points[0], len(points), options["draws"], self.every)
        trace = SplitTrace.create(model, self.small, store, points[0])
        try:
            result = pm.sample(**options | {"step": self.steps(), "trace": trace})
        except ValueError as error:
            if "Not enough samples" in str(error) and any(t.stopped_early for t in trace.chains):
                raise KeyboardInterrupt("Stopped during warm-up, before the first draw.") from None
            raise
        return _with_large_draws(result, model, [var.name for var in self.large], trace)

    def spread(self, client: Any, points: list[Point], rng: np.random.Generator) -> xr.DataTree:
        """Do as `run` does, with each chain on a worker."""
        job = replace(self, options=self.options | ON_A_WORKER)
        inputs = {chain: (chain, point, rng) for chain, point in enumerate(points)}
        progressbar = self.options.get("progressbar", True)
        parts = run_jobs(client, job._run_one, inputs, "Chains", progressbar)
        return xr.DataTree.from_dict(join_chains(list(parts.values())))

    def _run_one(self, start: tuple[int, Point, np.random.Generator]) -> dict[str, xr.Dataset]:
        chain, point, rng = start
        return draws_only(self.run([point], skip_chains(rng, chain)))


def _chain_options(
    model: pm.Model, points: list[Point], rng: np.random.Generator
) -> dict[str, Any]:
    initvals = [as_initvals(model, point) for point in points]
    return {"chains": len(points), "initvals": initvals, "random_seed": rng}


def _compile_kwargs(options: Mapping[str, Any]) -> dict:
    return resolve_backend_compile_kwargs(options.get("backend"), options.get("compile_kwargs"))


def _steps(
    model: pm.Model,
    own: list[TensorVariable],
    given: Any,
    point: Point,
    options: dict,
    wants_nuts: bool,
) -> list:
    """Put Gibbs first, so that the labels fit the jittered parameters before those move."""
    steps = [given] if isinstance(given, BlockedStep | CompoundStep) else list(given or ())
    taken = {var for each in steps for var in each.vars}
    rvs = [rv for rv in own if model.rvs_to_values[rv] not in taken]
    if not rvs:
        return steps
    first = SplitMerge(rvs, model=model, initial_point=point, **options)
    if isinstance(first, CollapsedGibbs) and not wants_nuts:
        steps = [*WeightSlice.beside(first, model, taken), *steps]
    return [first, *steps]


def _stored_variables(
    model: pm.Model, names: Sequence[str] | None, point: Point
) -> tuple[list[TensorVariable], list[TensorVariable]]:
    """Return those to store at every draw, and then the labels and what else is large."""
    stored = model.unobserved_value_vars
    if names is not None:
        if unknown := set(names) - {var.name for var in stored}:
            raise ValueError(f"var_names has {sorted(unknown)}, which the model does not sample.")
        stored = [var for var in stored if var.name in names]
    labels, values = (
        {model.rvs_to_values[rv] for rv in collapsed_latents(model)},
        values_at(model, point),
    )

    def is_large(var: TensorVariable) -> bool:
        limit = _SMALL_BYTES if value_ancestors([var]) & labels else _LARGE_BYTES
        return var in labels or values[var].nbytes > limit

    large = list(filter(is_large, stored))
    return [var for var in stored if var not in large], large


def _with_large_draws(
    result: xr.DataTree, model: pm.Model, names: list[str], trace: SplitTrace
) -> xr.DataTree:
    """Add the large variables to the chains and draws that PyMC kept."""
    if "sample_stats" not in result.children:
        return result
    stats, store = result["sample_stats"].to_dataset(), trace.large
    result["posterior"] = (
        result["posterior"].to_dataset().assign_coords(stats[["chain", "draw"]].coords)
    )
    longest = np.argsort([-len(each) for each in trace.chains], kind="stable")
    kept = np.sort(longest[: stats.sizes["chain"]])
    chains = slice(None) if kept.size == longest.size else kept
    draws = slice(math.ceil(stats.sizes["draw"] / store.every))
    values = {name: x[chains, draws] for name, x in zip(names, store.values, strict=True)}
    result = thin(result, store.every)
    large = labelled(values, model).drop_vars(["chain", "draw"], errors="ignore")
    result["posterior"] = result["posterior"].to_dataset().assign(large)
    return result
