"""Sample a continuous model with nutpie, from a density that is compiled once for all data."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import DenseTensorType

from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.distributions.python_mode import PYTHON_MODE
from pymc_dirmult.distributions.sequence import histogram_fields
from pymc_dirmult.inference.cluster import per_chain, run_jobs
from pymc_dirmult.inference.compile import compile_density
from pymc_dirmult.inference.nutpie_chains import Chain, run_chains, stack_chains
from pymc_dirmult.inference.postprocessing import add_data_groups, log_postprocessing_errors
from pymc_dirmult.results.storage import labelled
from pymc_dirmult.rewrite.evaluate import collect_chunks, over_draws
from pymc_dirmult.rewrite.network import Network
from pymc_dirmult.rewrite.plan import Point


def can_sample(model: pm.Model) -> bool:
    """Tell whether every free variable is an ordinary float64 tensor, and all data are dense."""
    variables = [*model.value_vars, *model.deterministics, *model.data_vars]
    observed = graph_inputs([model.rvs_to_values[rv] for rv in model.observed_RVs])
    variables += [each for each in observed if isinstance(each, SharedVariable)]
    return (
        bool(model.free_RVs)
        and all(isinstance(each.type, DenseTensorType) for each in variables)
        and all(each.dtype == "float64" for each in model.value_vars)
    )


def sample_nuts(
    model: pm.Model,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    target_accept: float = 0.8,
    initvals: Any = None,
    var_names: Sequence[str] | None = None,
    progressbar: Any = True,
    client: Any = None,
) -> xr.DataTree:
    """Run nutpie. The arguments are those of `sample`."""
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1, but is {target_accept}.")
    if min(chains, draws) < 1:
        raise ValueError(f"chains and draws must be positive, but are {chains} and {draws}.")
    initvals = per_chain(initvals, chains)
    starts = _jittered(model, initvals)
    seeds = pm.util.get_random_generator(random_seed).integers(2**63, size=chains).tolist()
    expand = _Expansion(model, var_names, starts[0](0), seeds[0])
    check_memory(
        chains * draws * expand.nbytes,
        f"{chains} chains of {draws:,} draws",
        "Take fewer draws, or store fewer variables with var_names",
    )
    tune = None if tune is None else max(tune, 1)
    run = partial(_run, model, expand.shapes, draws=draws, tune=tune, target_accept=target_accept)
    if client is None:
        parts = [run(list(zip(seeds, starts, strict=True)), cores, progressbar)]
    else:

        def job(chain: int) -> tuple[list[Chain], float]:
            return run([(seeds[chain], *_jittered(model, [initvals[chain]]))], 1, False)

        inputs = {chain: chain for chain in range(chains)}
        parts = list(run_jobs(client, job, inputs, "Chains", progressbar).values())
    statistics = stack_chains([chain for some, _ in parts for chain in some])
    attrs = {
        "inference_library": "nutpie",
        "inference_library_version": nutpie.__version__,
        "sampling_time": sum(seconds for _, seconds in parts),
    }
    del parts  # nutpie's traces, which hold the tuning draws too
    posterior = expand(statistics.pop("position")).assign_attrs(attrs)
    groups = {"posterior": posterior, "sample_stats": labelled(statistics, model)}
    return add_data_groups(xr.DataTree.from_dict(groups), model)


def _run(
    model: pm.Model, shapes: list[tuple[int, ...]], starts: list, *args: Any, **options: Any
) -> tuple[list[Chain], float]:
    """Compile, and return the chains of `run_chains` with the seconds that they took."""
    density = compile_density(_build_logp(model), model, shapes)
    began = time.perf_counter()
    try:
        return run_chains(density, starts, *args, **options), time.perf_counter() - began
    except RuntimeError:
        # PyMC names the variable at fault, where nutpie says only that no start was valid.
        model.check_start_vals([start(0) for _, start in starts], mode=PYTHON_MODE)
        raise


def _build_logp(model: pm.Model) -> TensorVariable:
    """Return the log density, with one term for all the children of a collapsed Dirichlet.

    By the chain rule each child would count the values of all earlier children again.
    """
    tables = [table for table in Network(model).tables if len(table.rvs) > 1]
    if not tables:
        return model.logp()
    children = {rv for table in tables for rv in table.rvs}
    terms = [model.logp([rv for rv in model.basic_RVs + model.potentials if rv not in children])]
    for table in tables:
        histogram = histogram_fields(table.prior, table.entries)
        terms += [table.prior.logp(histogram), table.log_coefficient]
    return pt.add(*terms)


def _jittered(model: pm.Model, initvals: list[Any]) -> list[Callable[[int], Point]]:
    """Return each chain's starting point, as a function of a seed."""
    make = partial(make_initial_point_fn, model=model, jitter_rvs=set(model.free_RVs))
    distinct = {id(each): each for each in initvals}
    functions = {key: make(overrides=each) for key, each in distinct.items()}
    return [functions[id(each)] for each in initvals]


class _Expansion:
    """The stored variables, as a function of flat unconstrained draws.

    Attributes
    ----------
    shapes : list of tuple
        Of the value variables.
    nbytes : int
        Of one draw, before and after.
    """

    def __init__(
        self, model: pm.Model, names: Sequence[str] | None, point: Point, random_seed: int
    ) -> None:
        if unknown := set(names or ()) - {each.name for each in model.unobserved_RVs}:
            raise ValueError(f"var_names has {sorted(unknown)}, which the model does not sample.")
        stored = [each for each in model.unobserved_RVs if names is None or each.name in names]
        self._model = model
        self._names = [each.name for each in stored]
        graphs = model.replace_rvs_by_values(stored)
        self._iterate_chunks = over_draws(model.value_vars, graphs, random_seed)
        self.shapes = [value.shape for value in point.values()]
        position = np.concatenate([value.ravel() for value in point.values()])
        # Inconsistent dimensions raise here, before sampling.
        first_draw = self._evaluate(self._names, self._iterate_chunks, position[None, None])
        self.nbytes = position.nbytes + sum(array.nbytes for array in first_draw.values())

    def __call__(self, position: np.ndarray) -> xr.Dataset:
        """Return the stored variables, or the free variables if a Deterministic raises."""
        with log_postprocessing_errors("The Deterministics were not computed"):
            return self._evaluate(self._names, self._iterate_chunks, position)
        free_rvs = self._model.free_RVs
        graphs = self._model.replace_rvs_by_values(free_rvs)
        iterate_chunks = over_draws(self._model.value_vars, graphs)
        return self._evaluate([rv.name for rv in free_rvs], iterate_chunks, position)

    def _evaluate(
        self, names: list[str], iterate_chunks: Callable, position: np.ndarray
    ) -> xr.Dataset:
        flat = position.reshape(-1, position.shape[-1])
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1], axis=1)
        parts = [x.reshape(len(flat), *shape) for x, shape in zip(parts, self.shapes, strict=True)]
        values = collect_chunks(iterate_chunks(len(flat), *parts), position.shape[:2])
        return labelled(dict(zip(names, values, strict=True)), self._model)
