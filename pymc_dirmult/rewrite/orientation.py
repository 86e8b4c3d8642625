"""Which of the equivalent orders of the components a result takes."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import get_var_name
from pytensor.graph import Variable
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from pymc_dirmult.distributions.constants import is_constant
from pymc_dirmult.rewrite.matching import RENAME_VALUES, select_pivot_draws, subsample_assignments
from pymc_dirmult.rewrite.symmetry import Symmetry, apply_permutations, find_assignment_rvs
from pymc_dirmult.rewrite.values import Values

_log = logging.getLogger(__name__)

# The group of a result that holds the `initvals` that it was sampled from.
INITIAL_VALUES = "initial_values"


class Orientation(NamedTuple):
    """The `reference` argument of `find_permutations`, and its `description` for the log."""

    reference: np.ndarray | None
    description: str


def record_initial_values(result: xr.DataTree, model: pm.Model, initvals: Any) -> xr.DataTree:
    """Return `result` with the `initvals` that orient its components, for `align` to read.

    `initvals` is a mapping, or one for each chain; each variable's first value is recorded.
    """
    if not initvals or not find_assignment_rvs(model):
        return result
    recorded: dict[str, np.ndarray] = {}
    for chain_initvals in [initvals] if isinstance(initvals, Mapping) else reversed(initvals):
        recorded |= _read_numeric_values(chain_initvals or {})
    variables = {
        name: ([f"{name}_dim_{axis}" for axis in range(value.ndim)], value)
        for name, value in recorded.items()
        if name in model.named_vars
    }
    result = result.copy()
    result[INITIAL_VALUES] = xr.Dataset(variables)
    return result


def get_initial_values(model: pm.Model, result: xr.DataTree | None = None) -> dict[str, np.ndarray]:
    """Return the numeric initial values of `model`, overridden by those recorded in `result`."""
    initial_values = _read_numeric_values(model.rvs_to_initial_values)
    if result is not None and INITIAL_VALUES in result.children:
        recorded = result[INITIAL_VALUES].to_dataset()
        initial_values |= {str(name): value.to_numpy() for name, value in recorded.items()}
    return initial_values


def _read_numeric_values(initvals: Mapping) -> dict[str, np.ndarray]:
    """Key `initvals` by name, without strategies such as ``"prior"``."""
    return {
        get_var_name(key): np.asarray(Values()[value] if isinstance(value, Variable) else value)
        for key, value in initvals.items()
        if not isinstance(value, str | None)
        and (not isinstance(value, Variable) or is_constant(value))
    }


def get_assignment_draws(posterior: xr.Dataset, symmetry: Symmetry) -> dict[str, np.ndarray]:
    """Return the (chains, draws, ...) array of each stored assignment variable of `symmetry`."""
    names = [rv.name for rv in symmetry.assignment_rvs if rv.name in posterior]
    return {name: _get_draws(posterior, name) for name in names if posterior[name].size}


def _get_draws(posterior: xr.Dataset, name: str) -> np.ndarray:
    return posterior[name].transpose("chain", "draw", ...).to_numpy()


def stack_assignments(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return a subsample of each of `arrays` as one (chains, draws, assignments) array."""
    subsamples = [subsample_assignments(array) for array in arrays]
    return subsamples[0] if len(subsamples) == 1 else np.concatenate(subsamples, axis=2)


def choose_orientation(
    model: pm.Model,
    symmetry: Symmetry,
    posterior: xr.Dataset,
    initial_values: Mapping[str, np.ndarray],
) -> Orientation:
    """Follow the initial assignments, the initial parameters, the names or the sizes, in turn."""
    draws = get_assignment_draws(posterior, symmetry)
    if names := [name for name in draws if name in initial_values]:
        starts = (
            _broadcast_start(name, initial_values.get(name), array, symmetry.component_count)
            for name, array in draws.items()
        )
        return Orientation(stack_assignments(starts)[0], f"to match the initial values of {names}")
    (pivot_draws,) = stack_assignments(select_pivot_draws(x)[None] for x in draws.values())
    if parameters := _read_parameter_starts(model, symmetry, posterior, initial_values):
        permutations = _match_parameters(list(parameters.values()), symmetry)
        reference = apply_permutations(pivot_draws, RENAME_VALUES, permutations)
        return Orientation(reference, f"to match the initial values of {list(parameters)}")
    if _has_named_components(model, symmetry):
        _log.warning(
            "The components of %s have names, but the model treats them alike, so a name may "
            "belong to any of them. Give initial assignments, known classes or unequal priors.",
            list(draws),
        )
        return Orientation(pivot_draws, "to match the order in which most draws were sampled")
    return Orientation(None, "in order of decreasing size")


def _read_parameter_starts(
    model: pm.Model,
    symmetry: Symmetry,
    posterior: xr.Dataset,
    initial_values: Mapping[str, np.ndarray],
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return pivot draws and the start of each parameter whose start differs between components.

    Their shapes are (draws, components, features) and (components, features).
    """
    parameters = {}
    for rv in model.free_RVs:
        axes = symmetry.actions[rv].axes
        if len(axes) != 1 or rv.name not in posterior or rv.name not in initial_values:
            continue
        draws = select_pivot_draws(_get_draws(posterior, rv.name))
        start = np.broadcast_to(initial_values[rv.name], draws.shape[1:])
        start = np.moveaxis(start, axes[0], 0).reshape(symmetry.component_count, -1)
        if np.ptp(start, axis=0).any():
            draws = np.moveaxis(draws, axes[0] + 1, 1).reshape(-1, *start.shape)
            parameters[rv.name] = draws, start
    return parameters


def _match_parameters(
    parameters: Sequence[tuple[np.ndarray, np.ndarray]], symmetry: Symmetry
) -> np.ndarray:
    """Return the permutation of each draw that is closest to the starts, in standardised units."""
    scales = [np.sqrt(start.var(axis=0).sum()) for _, start in parameters]
    draws, start = (
        np.concatenate([x / scale for x, scale in zip(arrays, scales, strict=True)], axis=-1)
        for arrays in zip(*parameters, strict=True)
    )
    permutations = np.tile(np.arange(symmetry.component_count), (len(draws), 1))
    for draw, permutation in zip(draws, permutations, strict=True):
        for members in symmetry.classes:
            distances = cdist(draw[members], start[members], "sqeuclidean")
            permutation[members] = members[linear_sum_assignment(distances)[1]]
    return permutations


def _broadcast_start(
    name: str, start: np.ndarray | None, draws: np.ndarray, component_count: int
) -> np.ndarray:
    """Return the initial assignments in the shape of one draw, or -1 if `start` is None."""
    shape = draws.shape[2:]
    if start is None:
        return np.full((1, 1, *shape), -1)
    lengths = zip(reversed(start.shape), reversed(shape), strict=False)
    has_shape = start.ndim <= len(shape) and all(given in (1, size) for given, size in lengths)
    if not (has_shape and np.isin(start, np.arange(component_count)).all()):
        raise ValueError(
            f"The initial values of {name!r} must have shape {shape} and hold integers from 0 to "
            f"{component_count - 1}; got {start!r}. Pass the `initvals` that were sampled from."
        )
    return np.broadcast_to(start.astype(np.int64), (1, 1, *shape))


def _has_named_components(model: pm.Model, symmetry: Symmetry) -> bool:
    """Return whether the coordinates of an exchangeable class do more than enumerate it."""
    coordinates = [model.coords[dim] for dim in symmetry.dims if model.coords.get(dim) is not None]
    return any(
        not _is_enumeration([str(names[index]) for index in members])
        for names in coordinates
        if len(names) == symmetry.component_count
        for members in symmetry.classes
    )


def _is_enumeration(names: Sequence[str]) -> bool:
    """Return whether `names` are one prefix with consecutive numbers, such as "topic 1"."""
    matches = [re.fullmatch(r"(\D*)(\d+)", name) for name in names]
    keys = {match and (match[1], int(match[2]) - index) for index, match in enumerate(matches)}
    return len(keys) == 1 and None not in keys
