"""Where the chains of a model with labels start."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_fn
from pymc.util import get_var_name
from pytensor.tensor import TensorVariable

from pymc_dirmult.distributions.python_mode import PYTHON_MODE
from pymc_dirmult.inference.cluster import per_chain
from pymc_dirmult.rewrite.network import collapsed_latents, is_collapsed_label
from pymc_dirmult.rewrite.plan import Point, values_at
from pymc_dirmult.rewrite.weights import is_weight

_JITTER_TRIES = 10


def starting_points(
    model: pm.Model,
    initvals: Any,
    chains: int,
    rng: np.random.Generator,
    safe: list[TensorVariable],
) -> list[Point]:
    """Scatter the labels and jitter the continuous variables, except where a start is given.

    A jitter that makes the model impossible is drawn again. That of a `safe` variable, or of a
    Dirichlet weight, cannot do so.
    """
    unset = [rv for rv in model.free_RVs if model.rvs_to_initial_values[rv] is None]
    latents = [rv for rv in collapsed_latents(model) if rv in unset]
    plain = {rv.name: "prior" for rv in latents if not is_collapsed_label(rv)}
    continuous = [rv for rv in unset if rv.dtype.startswith("float")]
    risky = not all(rv in safe or is_weight(model, rv) for rv in continuous)
    logp = model.compile_logp(mode=PYTHON_MODE) if risky else None
    functions: dict[int, Any] = {}

    def start(given: Mapping | None) -> Point:
        overrides = plain | {get_var_name(key): value for key, value in (given or {}).items()}
        if id(given) not in functions:
            named = [{rv.name, model.rvs_to_values[rv].name} for rv in continuous]
            jitter = {rv for rv, n in zip(continuous, named, strict=True) if not n & {*overrides}}
            functions[id(given)] = make_initial_point_fn(
                model=model, overrides=overrides, jitter_rvs=jitter
            )
        for seed in rng.integers(2**30, size=_JITTER_TRIES):
            point = functions[id(given)](seed)
            with np.errstate(all="ignore"):
                if logp is None or np.isfinite(logp(point)):
                    return point
        return make_initial_point_fn(model=model, overrides=overrides)(seed)

    return [start(given) for given in per_chain(initvals, chains)]


def as_initvals(model: pm.Model, point: Point) -> dict[str, np.ndarray]:
    """Undo the transforms. PyMC takes no start for a transformed variable of `pymc.dims`."""
    transforms = model.rvs_to_transforms
    rvs = [rv for rv in model.free_RVs if isinstance(rv, TensorVariable) or transforms[rv] is None]
    values, graphs = values_at(model, point), model.replace_rvs_by_values(rvs)
    return {rv.name: values[graph] for rv, graph in zip(rvs, graphs, strict=True)}
