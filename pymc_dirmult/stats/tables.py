"""The tables of counts in a result, each with the draws of its alpha."""

from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from pymc_dirmult.data.blocks import Blocks
from pymc_dirmult.data.counts import Counts, trusted_counts
from pymc_dirmult.data.covariates import as_frame
from pymc_dirmult.data.labels import as_labels, show_some
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.results.roles import read_constants, read_parameters, read_spec
from pymc_dirmult.results.storage import read_blocks, read_counts, table_dims
from pymc_dirmult.rewrite.evaluate import CHUNK_SIZE, flat_draws
from pymc_dirmult.stats.regression import Covariates, Profiles

# Covariates are applied to about this many numbers at a time.
_CACHE_SIZE = 2**16


@dataclass(frozen=True)
class FittedTable:
    """One table of counts and its posterior, whatever model it came from.

    Attributes
    ----------
    block : label or None
        The table's name, if the result has several.
    counts : Counts
    profile : ndarray of int, shape (groups,)
        The row of alpha that each group has. All are zero unless alpha follows covariates.
    n_draws : int
        The number of draws in all chains.
    alpha : callable
        Takes a slice or an index array of the draws, chain after chain, and returns alpha with
        shape (draws, profiles, categories). A category that never occurs may have alpha zero.
    concentration : callable
        Likewise returns the concentrations: the sums of alpha and of the part of unobserved
        categories that have no column. Their shape is (draws, profiles), or (draws, 1) if
        covariates move only the proportions.
    """

    block: Hashable | None
    counts: Counts
    profile: np.ndarray
    n_draws: int
    alpha: Callable[[slice | np.ndarray], np.ndarray]
    concentration: Callable[[slice | np.ndarray], np.ndarray]


def fitted_tables(
    result: xr.DataTree, alpha: str | None = None, observed: str | None = None
) -> list[FittedTable]:
    """Read a result's tables, without its model.

    Parameters
    ----------
    result : xarray.DataTree
    alpha : str, optional
        The posterior variable that holds alpha: a vector, or a matrix with a row per group. It
        must be named unless the result's specification does so.
    observed : str, optional
        The observed variable that holds the counts, if alpha fits more than one.
    """
    spec, parameters = read_spec(result), read_parameters(result, alpha)
    if "alpha" not in parameters or (alpha is None and spec.family is None):
        raise KeyError(_describe_missing_alpha(posterior_of(result), alpha))
    draws, name = flat_draws(parameters["alpha"]), alpha or spec.roles["alpha"]
    if draws.ndim < 2 or not draws.min(initial=0) >= 0:
        raise ValueError(
            f"{name!r} is not a vector of positive numbers, so it is not a Dirichlet's parameter. "
            "Name that with alpha=; if it is computed from others, wrap it in pm.Deterministic."
        )
    has_role = name == spec.roles.get("alpha") and observed in (None, spec.roles.get("counts"))
    observed = observed or (spec.roles.get("counts") if has_role else None)
    counts = _counts(result, observed, draws.shape[1:], name)
    blocks = read_blocks(result) if has_role else None
    profiles = Profiles.from_result(result) if has_role else None
    if blocks is not None and "icc" not in parameters:
        raise KeyError("The result has no draws of ['icc']. Include them in var_names.")
    if profiles is None:
        draws = draws.reshape(len(draws), -1, draws.shape[-1])
        source = _Stored(draws, _read_concentrations(result, parameters) if has_role else None)
        return _split(counts, blocks, np.arange(counts.shape[0]) % draws.shape[1], source)
    return _split(counts, blocks, profiles.of_group, _Tilted.from_result(result, profiles))


def _describe_missing_alpha(posterior: xr.Dataset, alpha: str | None) -> str:
    fault = "is not evident" if alpha is None else f"{alpha!r} is not in the posterior"
    return (
        f"The Dirichlet's parameter {fault}. Name it with alpha=, among "
        f"{show_some(list(posterior), limit=10)}. If it is computed from others, wrap it in "
        "pm.Deterministic; if you sample with var_names, include it."
    )


def tables_at(
    result: xr.DataTree, covariates: Covariates, data: Any, rng: np.random.Generator
) -> list[FittedTable]:
    """Return tables with no counts, and one group for each row of new covariates.

    A level of a random intercept that was not fitted is drawn from the levels' distribution, as is
    one for each row if `data` lacks that column.
    """
    rows, intercepts = as_frame(data), read_spec(result).random_intercepts
    profiles = covariates.profiles(rows)
    source = _Tilted.from_result(result, profiles)
    (draw_count, category_count), effects = source.base.shape, source.effects
    for name, levels in profiles.levels.items():
        shape = (draw_count, max(0, levels.max() + 1 - effects[name].shape[1]), category_count)
        check_memory(8.0 * np.prod(shape), f"The new levels of {name}", "Give fewer rows at a time")
        (sd,) = _read_draws(read_parameters(result), [intercepts[name]["sd"]]).values()
        new_levels = sd[:, None, None] * rng.normal(size=shape)
        effects[name] = np.concatenate([effects[name], new_levels], axis=1)
    empty = csr_array((len(rows), category_count), dtype=np.int64)
    categories = posterior_of(result).get_index("category")
    counts = trusted_counts(empty, as_labels(rows.index, "row"), categories)
    blocks = read_blocks(result)
    if blocks is not None:
        blocks = replace(blocks, listed=np.ones((len(rows), len(blocks.names)), bool))
    return _split(counts, blocks, profiles.of_group, source)


def iterate_joined_alpha(result: xr.DataTree) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of a builder's draws, and alpha there as (draws, profiles, all categories)."""
    base, profiles = flat_draws(read_parameters(result)["alpha"]), Profiles.from_result(result)
    source: _Stored | _Tilted = _Stored(base[:, None], None)
    bounds, profile_count = [0, base.shape[1]], 1
    if profiles is not None:
        source, profile_count = _Tilted.from_result(result, profiles), profiles.size
        bounds = bounds if (blocks := read_blocks(result)) is None else blocks.starts.tolist()
    step = max(1, CHUNK_SIZE // (profile_count * base.shape[1]))
    for start in range(0, len(base), step):
        span = slice(start, min(start + step, len(base)))
        parts = [source.alpha(slice(*columns), span) for columns in pairwise(bounds)]
        yield span, np.concatenate(parts, axis=-1)


def _read_draws(parameters: xr.Dataset, roles: Collection[str]) -> dict[str, np.ndarray]:
    if missing := [role for role in roles if role not in parameters]:
        raise KeyError(f"The result has no draws of {missing}. Include them in var_names.")
    return {role: flat_draws(parameters[role]) for role in roles}


def _read_concentrations(result: xr.DataTree, parameters: xr.Dataset) -> np.ndarray | None:
    """Return draws of shape (draws, blocks or 1), or None if they are the sums of alpha.

    They exceed those sums by the part of the unobserved categories that have no column.
    """
    if not read_spec(result).has_unobserved_categories or "icc" not in parameters:
        return None
    icc = flat_draws(parameters["icc"])
    return ((1 - icc) / icc).reshape(len(icc), -1)


@dataclass(frozen=True)
class _Stored:
    """Draws of alpha as the posterior holds them, with shape (draws, profiles, categories)."""

    base: np.ndarray
    concentrations: np.ndarray | None

    def alpha(self, columns: slice, draws: Any) -> np.ndarray:
        return self.base[draws, :, columns]

    def concentration(self, block: int, columns: slice, draws: Any) -> np.ndarray:
        if self.concentrations is None:
            return self.alpha(columns, draws).sum(axis=-1)
        return self.concentrations[draws, block % self.concentrations.shape[1], None]


@dataclass(frozen=True)
class _Tilted:
    """Draws of the average group's alpha, and of the effects that move it for each profile."""

    base: np.ndarray
    concentrations: np.ndarray | None
    is_pooled: np.ndarray
    effects: dict[str, np.ndarray]
    profiles: Profiles

    @classmethod
    def from_result(cls, result: xr.DataTree, profiles: Profiles) -> Self:
        parameters, constants = read_parameters(result), read_constants(result)
        effects = _read_draws(parameters, ["alpha", *profiles.terms, *profiles.levels])
        base = effects.pop("alpha")
        is_pooled = np.asarray(constants.get("category_is_pooled", np.zeros(base.shape[1])))
        return cls(base, _read_concentrations(result, parameters), is_pooled, effects, profiles)

    def alpha(self, columns: slice, draws: Any) -> np.ndarray:
        base, n_profiles = self.base[draws, columns], self.profiles.size
        chosen = {
            name: each[draws] if each.ndim == 2 else each[draws, :, columns]
            for name, each in self.effects.items()
        }
        alpha, ones = np.empty((len(base), n_profiles, base.shape[1])), np.ones((base.shape[1], 1))
        step = max(1, _CACHE_SIZE // (n_profiles * base.shape[1]))
        for span in (slice(start, start + step) for start in range(0, len(base), step)):
            some = {name: each[span] for name, each in chosen.items()}
            # NumPy sums over a short last axis several times more slowly than it multiplies.
            pooled = base[span] * self.is_pooled[columns]
            shifted = self.profiles.shift(base[span] - pooled, some, np.exp, lambda x: x @ ones)
            if self.is_pooled.any():
                shifted = shifted + pooled[:, None]
            alpha[span] = self.profiles.dispersed(shifted, some, np.exp)
        return alpha

    def concentration(self, block: int, columns: slice, draws: Any) -> np.ndarray:
        chosen = {name: each[draws] for name, each in self.effects.items() if each.ndim == 2}
        average_group = _Stored(self.base[:, None], self.concentrations)
        total = average_group.concentration(block, columns, draws)[..., None]
        return self.profiles.dispersed(total, chosen, np.exp)[..., 0]


def _split(
    counts: Counts, blocks: Blocks | None, profile: np.ndarray, source: _Stored | _Tilted
) -> list[FittedTable]:
    """Make a table of each block."""
    names = [None] if blocks is None else list(blocks.names)

    def fitted(index: int, rows: Any, columns: slice, table: Counts) -> FittedTable:
        readers = partial(source.alpha, columns), partial(source.concentration, index, columns)
        return FittedTable(names[index], table, profile[rows], len(source.base), *readers)

    if blocks is None:
        return [fitted(0, slice(None), slice(None), counts)]
    return [fitted(index, *block) for index, block in enumerate(blocks.split(counts))]


def _counts(result: xr.DataTree, name: str | None, shape: tuple[int, ...], alpha: str) -> Counts:
    """Read the one observed table that an alpha of this shape fits."""
    observed = result["observed_data"].to_dataset() if "observed_data" in result else xr.Dataset()

    def fits(variable: xr.DataArray) -> bool:
        sizes = tuple(observed.sizes[dim] for dim in table_dims(variable))
        return len(sizes) == 2 and shape in {sizes, sizes[1:], (1, sizes[1])}

    names = [str(each) for each in observed if name in {None, each} and fits(observed[each])]
    if len(names) != 1:
        raise ValueError(
            f"{len(names)} observed variables are tables that {alpha!r}, of shape {shape}, could "
            f"be the prior of. The result has {show_some(list(observed))}: name one with "
            "observed=, or name another parameter with alpha=."
        )
    return read_counts(result, names[0])
