"""What covariates do: the table of effects, and contrasts between levels."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_dirmult.data.labels import show, show_some
from pymc_dirmult.results.pairing import check_pair
from pymc_dirmult.results.roles import read_constants, read_parameters
from pymc_dirmult.rewrite.evaluate import flat_draws
from pymc_dirmult.stats.digest import Digest
from pymc_dirmult.stats.implied import average_group, category_labels
from pymc_dirmult.stats.intervals import Interval, quantiles
from pymc_dirmult.stats.regression import Covariates
from pymc_dirmult.stats.tables import tables_at


def effects(
    result: xr.DataTree, *, negligible: float = 0.25, ci_prob: float | None = None
) -> pd.DataFrame:
    """Tabulate how each term of the formula for the mean changes each category.

    Parameters
    ----------
    result : xarray.DataTree
        From a `hierarchical` model with ``mean=``.
    negligible : float, default 0.25
        The largest log fold change that does not count as a change, across the range of a
        two-valued term or two standard deviations of any other.
    ci_prob : float, optional
        The probability of the equal-tailed interval. By default ArviZ's.

    Returns
    -------
    pandas.DataFrame
        One row per term and category. ``log_fold_change`` is the posterior mean of the change in
        natural log share per unit of the term, relative to the average category, the reference,
        or under ``sparse=True`` the unchanged categories. ``lower`` and ``upper`` bound it.
        ``probability`` is that of a change beyond `negligible` in the more likely direction, and
        ``changed`` says that it is at least 0.9.
    """
    parameters, constants = read_parameters(result), read_constants(result)
    if "term_scale" not in constants:
        raise ValueError("The result has no effects. Fit hierarchical(counts, data=, mean=).")
    if not negligible >= 0:
        raise ValueError(
            f"negligible is the size of a change, so give 0 or more, not {negligible}."
        )
    draws = flat_draws(parameters["effect"])
    limit = negligible / constants["term_scale"].to_numpy()[:, None]
    probability = np.maximum((draws > limit).mean(axis=0), (draws < -limit).mean(axis=0)).ravel()
    index = pd.MultiIndex.from_product([parameters.get_index(dim) for dim in ("term", "category")])
    columns = {"log_fold_change": draws.mean(axis=0).ravel(), **_interval(draws, ci_prob)}
    return pd.DataFrame(
        columns | {"probability": probability, "changed": probability >= 0.9}, index
    )


def contrast(
    result: xr.DataTree,
    model: pm.Model | str | None = None,
    covariate: Any = None,
    levels: Any = None,
    *,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Compare the ICC and the mean shares between levels of a covariate.

    Every fitted group is set to each level in turn, keeping its other covariates, and the groups
    are then averaged.

    Parameters
    ----------
    result : xarray.DataTree
        From a `hierarchical` model with covariates.
    model : pymc.Model, optional
        The model that was sampled, which only a result of format 1 needs. Without it the other
        arguments can take its position, as in ``contrast(result, "arm")``.
    covariate : str
        A column of the model's data.
    levels : list, optional
        The values to compare, the baseline first. By default all that occur, in order; a
        continuous covariate needs them given.
    ci_prob : float, optional
        The probability of the equal-tailed interval. By default ArviZ's.

    Returns
    -------
    pandas.DataFrame
        One row per level and quantity (``icc``, ``pi[category]``), with its posterior ``mean``
        there, its ``difference`` from the baseline, the ``lower`` and ``upper`` bounds of that
        difference, and the probability ``p_higher`` that it is positive.
    """
    if isinstance(model, str):
        if covariate is not None and levels is not None:
            raise TypeError(f"The covariate {model!r} has two lists of levels. Give one.")
        model, covariate, levels = None, model, covariate if levels is None else levels
    covariates = Covariates.from_result(check_pair(result, model), model)
    used = sorted({*covariates.mean.variables, *covariates.dispersion.variables})
    if covariate not in used:
        raise ValueError(
            f"The formulas do not use {show(covariate)}. Pass as `covariate` one of "
            f"{show_some(used)}."
        )
    if levels is None:
        levels = pd.factorize(covariates.data[covariate], sort=True)[1]
        if len(levels) > 12 and levels.dtype.kind in "iufmM":
            raise ValueError(
                f"{covariate!r} takes {len(levels)} values. Say which to compare, as in "
                f"levels=[{show(levels[0])}, {show(levels[-1])}]."
            )
    elif np.ndim(levels) != 1 or len(levels) < 2:
        raise ValueError(f"levels must list two or more values, baseline first, not {levels!r}.")
    rows, baseline, rng = {}, None, np.random.default_rng(0)
    for level in levels:
        rows_at_level = covariates.data.assign(**{covariate: level})
        tables = [Digest(table) for table in tables_at(result, covariates, rows_at_level, rng)]
        names = [name for table in tables for name in _quantities(table)]
        draws = np.column_stack([each for table in tables for each in average_group(table)])
        baseline = draws if baseline is None else baseline
        # A quantity that the covariate cannot move differs by rounding, whose sign means nothing.
        difference = np.where(np.isclose(draws, baseline, rtol=1e-12, atol=0), 0, draws - baseline)
        columns = {"mean": draws.mean(axis=0), "difference": difference.mean(axis=0)}
        columns |= _interval(difference, ci_prob) | {"p_higher": (difference > 0).mean(axis=0)}
        rows[level] = pd.DataFrame(columns, names)
    return pd.concat(rows, names=[covariate, "quantity"])


def _quantities(table: Digest) -> list[str]:
    icc = "icc" if table.table.block is None else f"icc[{table.table.block}]"
    return [icc, *(f"pi[{label}]" for label in category_labels([table]))]


def _interval(draws: np.ndarray, ci_prob: float | None) -> dict[str, np.ndarray]:
    ends = quantiles(draws.reshape(len(draws), -1), Interval.of(ci_prob))
    return dict(zip(Interval._fields, ends, strict=True))
