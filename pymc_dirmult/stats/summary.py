"""The summary table."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import extract

from pymc_dirmult.results.align import best_mode
from pymc_dirmult.results.format import approximation_of, get_group, posterior_of
from pymc_dirmult.results.roles import assign_spec, read_parameters, read_spec
from pymc_dirmult.results.spec import ModelSpec
from pymc_dirmult.results.storage import DATA_GROUPS
from pymc_dirmult.stats.batched_summary import is_batchable, summarize_batched
from pymc_dirmult.stats.chains import every_draw
from pymc_dirmult.stats.digest import digests_if_any
from pymc_dirmult.stats.implied import compute_forms, design_effects

# The roles that lead the table, in order.
_LEADING_ROLES = (
    *("typical_icc", "typical_rho", "typical_concentration", "block_sd"),
    *("icc", "rho", "concentration", "design_effect", "effective_n", "pi", "alpha"),
)
# ArviZ takes 5 ms per row and prints every row. A longer table is batched, and prints abridged.
_MAX_FORMATTED_ROWS = 100
_SAMPLE = ("chain", "draw")


def summary(
    result: xr.DataTree,
    var_names: Any = None,
    *,
    group: str = "posterior",
    n: Any = None,
    alpha: str | None = None,
    observed: str | None = None,
    **kwargs: Any,
) -> pd.DataFrame:
    """Summarise a posterior, with the measures of overdispersion first.

    ``icc = 1 / (1 + concentration)`` is the correlation between two observations from one group,
    and ``rho`` is its square root. The counts of a group of ``n`` observations vary
    ``design_effect = 1 + icc * (n - 1)`` times as much as a multinomial's, so they say as much
    about ``pi`` as ``effective_n = n / design_effect`` independent observations would.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    var_names : str or list of str, optional
        The variables to show. By default all but collapsed assignments, the matrices that
        `recover` added, and a builder's auxiliary variables.
    group : str, default "posterior"
        The group of `result` to summarise, such as ``"prior"``.
    n : int or list of int, optional
        The group sizes for the design effect and the effective count. By default both are
        averaged over the non-empty groups of the data, each at its own total.
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.
    **kwargs
        Passed to `arviz.summary`, such as ``ci_prob`` or ``kind``.

    Returns
    -------
    pandas.DataFrame
        ArviZ's table, with one row per number. A variational fit has no R-hat or ESS, and by
        default only the ``mean``, since its parameters are point estimates.
    """
    if group == "posterior":
        result = best_mode(result)
    else:
        result = _select_draws(result, _get_draws(result, group), keep_recovered=False)
    if approximate := approximation_of(result) is not None:
        kwargs.setdefault("kind", "stats")
    thinned = posterior_of(result)
    if var_names is None:
        result = _select_draws(result, every_draw(result, "posterior"), keep_recovered=True)
    posterior, spec = _add_derived(result, var_names, n, alpha, observed)
    if var_names is not None:
        return _arviz_summary(posterior, var_names, **kwargs)
    # Large variables have only the thinned draws.
    thinned = thinned[[name for name in thinned if name not in posterior]]
    parts = [(draws, select_default_names(draws, spec)) for draws in (posterior, thinned)]
    tables = [_arviz_summary(draws, names, **kwargs) for draws, names in parts if names]
    if not tables:
        names = [name for name in spec.recovered if name in posterior]
        if not names:
            raise ValueError(
                "The posterior has only assignments and auxiliary variables, which are not shown "
                f"by default. Choose among {[*posterior, *thinned]} with var_names."
            )
        tables = [_arviz_summary(posterior, names, **kwargs)]
    table = tables[0] if len(tables) == 1 else _join_tables(tables, kwargs.get("fmt", "wide"))
    # Point estimates have no spread to show, and one of zero would pass for certainty.
    return table[["mean"]] if approximate and "mean" in table else table


def _get_draws(result: xr.DataTree, group: str) -> xr.Dataset:
    names = [name for name, node in getattr(result, "children", {}).items() if "draw" in node.dims]
    if group not in names:
        raise ValueError(f"`group` must be a group of `result` with draws, {names}; got {group!r}.")
    return get_group(result, group)


def _select_draws(result: xr.DataTree, draws: xr.Dataset, keep_recovered: bool) -> xr.DataTree:
    """Return the data and the specification of `result`, with `draws` as the posterior."""
    groups = {name: node.to_dataset() for name, node in result.children.items()}
    groups = {name: dataset for name, dataset in groups.items() if name in DATA_GROUPS}
    spec = read_spec(result)
    selected = xr.DataTree.from_dict(groups | {"posterior": draws})
    return assign_spec(selected, spec if keep_recovered else replace(spec, recovered=[]))


def _add_derived(
    result: xr.DataTree, var_names: Any, n: Any, alpha: str | None, observed: str | None
) -> tuple[xr.Dataset, ModelSpec]:
    """Return the posterior with the quantities that follow from alpha, and their roles.

    A variable of the model is never replaced by a derived quantity of the same name.
    """
    posterior, spec = posterior_of(result), read_spec(result)
    tables = digests_if_any(result, alpha, observed)
    if not tables and n is not None:
        raise ValueError(
            "The design effect needs a table of counts and its alpha, and neither is evident in "
            "this result. Name the Dirichlet's parameter with alpha=, or leave out n."
        )
    if not tables:
        return posterior, spec
    parameters, derived = read_parameters(result, alpha), xr.Dataset()
    if tables[0].table.block is None and not {"icc", "rho", "concentration", "pi"} <= {*posterior}:
        derived = compute_forms(parameters)
    if var_names is None or not set(np.ravel(var_names)) <= {*posterior, *derived}:
        derived = derived.assign(design_effects(parameters, tables, n))
    added = {str(name): derived[name] for name in derived if name not in posterior}
    return posterior.assign(added), replace(spec, roles=spec.roles | {name: name for name in added})


def _join_tables(tables: list[Any], fmt: str) -> Any:
    return xr.merge(tables) if fmt == "xarray" else pd.concat(tables, axis=int(fmt == "long"))


def _arviz_summary(
    posterior: Any, names: Any, filter_vars: Any = None, coords: Any = None, **options: Any
) -> Any:
    draws: Any = extract(
        posterior, var_names=names, filter_vars=filter_vars, combined=False, keep_dataset=True
    ).sel(coords)
    if not draws:
        raise ValueError(f"var_names={names!r} selects no variable. Choose among {[*posterior]}.")
    # ArviZ takes no Dask arrays. Recovered proportions stay lazy, unless they were selected.
    draws = draws.compute() if any(variable.chunks for variable in draws.values()) else draws
    sample_dims = np.ravel(options.get("sample_dims") or _SAMPLE).tolist()
    # Choosing one chain, or one draw, drops its dimension.
    draws = draws.expand_dims([dim for dim in sample_dims if draws[dim].ndim == 0])
    element_count = sum(variable.size for variable in draws.values())
    row_count = element_count / math.prod(draws.sizes[dim] for dim in sample_dims)
    if row_count > _MAX_FORMATTED_ROWS:
        options.setdefault("round_to", "none")
    # A category that never occurs has constant draws, whose R-hat is 0 / 0.
    with np.errstate(invalid="ignore", divide="ignore"):
        if row_count > _MAX_FORMATTED_ROWS and is_batchable(draws, options):
            values = np.concatenate([by_element(variable) for variable in draws.values()])
            return summarize_batched(values, element_names(draws), **options)
        return arviz_stats.summary(draws, **options)


def by_element(variable: xr.DataArray, sample_dims: Sequence[str] = _SAMPLE) -> np.ndarray:
    """Return a variable's draws, with shape (elements, chains, draws)."""
    values = variable.transpose(*sample_dims, ...).to_numpy()
    return np.moveaxis(values.reshape(*values.shape[: len(sample_dims)], -1), -1, 0)


def element_names(draws: xr.Dataset, sample_dims: Sequence[str] = _SAMPLE) -> list[str]:
    """Name each element of each variable as ArviZ does."""
    names = []
    for name, variable in draws.items():
        dims = [dim for dim in variable.dims if dim not in sample_dims]
        axes = [[f"{label}" for label in variable[dim].to_numpy()] for dim in dims]
        names += [f"{name}[{', '.join(at)}]" if at else str(name) for at in product(*axes)]
    return names


def select_default_names(posterior: xr.Dataset, spec: ModelSpec) -> list[Hashable]:
    """List the variables that are summarised and checked by default, in their order."""
    recovered = [name for name in spec.recovered if name in posterior]
    matrices = [name for name in recovered if len(set(posterior[name].dims) - {*_SAMPLE}) > 1]
    hidden = {*spec.auxiliary, *spec.assignments, *matrices}
    leading = [spec.roles[role] for role in _LEADING_ROLES if role in spec.roles]
    names = dict.fromkeys([*leading, *posterior])
    return [name for name in names if name in posterior and name not in hidden]
