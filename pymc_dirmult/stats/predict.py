"""Predictions for the fitted groups, for new groups, and for new rows of counts."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.util import get_random_generator
from scipy.sparse import csr_array

from pymc_dirmult.data.counts import Counts, as_blocks, trusted_counts
from pymc_dirmult.data.covariates import as_frame, match_rows
from pymc_dirmult.data.labels import as_labels, naming_block, show_some
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.data.wide import is_mapping
from pymc_dirmult.distributions.conjugate import Conjugate
from pymc_dirmult.kernels.draws import multinomial
from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.results.pairing import check_model_type, check_pair
from pymc_dirmult.results.roles import read_spec
from pymc_dirmult.rewrite.network import children_of, is_label
from pymc_dirmult.stats.digest import (
    Digest,
    all_groups,
    digests,
    kept_draws,
    select_groups,
    union,
    with_progress,
)
from pymc_dirmult.stats.implied import as_totals, category_labels
from pymc_dirmult.stats.regression import Covariates
from pymc_dirmult.stats.tables import tables_at
from pymc_dirmult.stats.topics import predict_components


def predict(
    result: xr.DataTree,
    model: pm.Model | None = None,
    *,
    n: Any = None,
    groups: Any = None,
    new_groups: Any = None,
    counts: Any = None,
    data: Any = None,
    draws: int | None = None,
    random_seed: Any = None,
    alpha: str | None = None,
    observed: str | None = None,
) -> xr.DataTree:
    """Draw the proportions ``theta`` of some groups, and `n` further observations from each.

    By default the groups are the fitted ones, whose counts inform their ``theta``. Otherwise they
    are `new_groups` of which nothing is known, or the rows of new `counts`. New counts inform their
    own ``theta``, and leave the posterior of alpha as it is. Under a topic model or a mixture, new
    `counts` get draws of their topic proportions ``theta`` or of their assignment ``z``.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    model : pymc.Model, optional
        The model that was sampled. Needed only for a hand-written topic model or mixture, and with
        `data` for a result of format 1.
    n : int, list of int or pandas.Series, optional
        The number of observations to draw for each group, in each block. A Series is matched by
        label. The fitted groups have their own totals by default, and others get ``theta`` alone.
    groups : label or list of labels, optional
        Some of the fitted groups.
    new_groups : int or list of labels, optional
        The number of new groups, or their labels.
    counts : table or mapping of tables, optional
        New rows of counts, whose categories and blocks are matched by label.
    data : DataFrame, optional
        The covariates of the new groups, matched by label. Alone, it makes a group of each row.
    draws : int, optional
        The number of draws to keep from each chain, evenly spaced. By default all, unless the
        output would be large; never fewer than 100 in total.
    random_seed : int or numpy.random.Generator, optional
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.

    Returns
    -------
    xarray.DataTree
        Its ``predictions`` group has ``theta`` and ``counts``, on (chain, draw, group, category).
        In a block that lacks a fitted group, that group's theta is NaN and its counts are zero.

    Raises
    ------
    MemoryError
        Before drawing, if the draws would pass the size limit.

    Examples
    --------
    >>> pdm.predict(result, n=10)  # each household's next ten purchases
    >>> pdm.predict(result, new_groups=1, n=10)  # those of a household not yet seen
    >>> pdm.predict(result, counts=[[3, 0, 1]])  # theta of one that bought these
    """
    check_model_type(model)
    if alpha is None and _has_components(result, model):
        if counts is None or any(each is not None for each in (n, groups, new_groups, data)):
            raise ValueError(
                "For a topic model or a mixture, predict takes new rows as counts= alone. For the "
                "fitted rows, use membership or recover."
            )
        return predict_components(result, model, counts, draws, random_seed)
    result = check_pair(result, model)
    rng, tables = get_random_generator(random_seed), digests(result, alpha, observed)
    are_new = new_groups is not None or counts is not None or data is not None
    if (groups is not None and are_new) or (new_groups is not None and counts is not None):
        raise ValueError(
            "Choose one of groups= (fitted groups), new_groups= (groups with no counts) and "
            "counts= (new rows). data= goes with the last two."
        )
    if are_new:
        tables = _new_tables(result, model, tables, new_groups, counts, data, rng)
    labels = all_groups(select_groups(tables, groups))
    totals = _totals(n, labels)
    width = sum(table.counts.shape[1] for table in tables)
    kept, coords = kept_draws(posterior_of(result), draws, len(labels) * width)
    names = ["theta"] if are_new and n is None else ["theta", "counts"]
    check_memory(
        8.0 * len(names) * kept.size * len(labels) * width,
        f"{kept.size:,} draws for {len(labels):,} groups and {width:,} categories",
        "Predict for fewer groups at a time, or keep fewer draws with draws=",
    )
    values = _draw(tables, labels, totals, kept, len(names) > 1, rng)
    coords |= {"group": labels, "category": category_labels(tables)}
    shape = [*map(len, coords.values())]
    variables = {k: (tuple(coords), v.reshape(shape)) for k, v in zip(names, values, strict=True)}
    return xr.DataTree.from_dict({"predictions": xr.Dataset(variables, coords)})


def _has_components(result: xr.DataTree, model: pm.Model | None) -> bool:
    posterior_of(result)
    spec = read_spec(result)
    if spec.builder or model is None:
        return spec.family is None and bool(spec.builder or spec.assignments)
    return any(is_label(rv) and children_of(model, [rv]) for rv in model.basic_RVs)


def _totals(n: Any, labels: pd.Index) -> np.ndarray | None:
    if n is None:
        return None
    if isinstance(n, pd.Series | Mapping):
        n = pd.Series(n)
        position = as_labels(n.index, "entry of n").get_indexer(labels)
        if (position < 0).any():
            raise ValueError(
                f"n has no entry for {show_some(labels[position < 0])}. Label it by group, or "
                "give a list to match by position."
            )
        n = n.to_numpy()[position]
    totals = as_totals(n)
    if totals.shape not in {(), labels.shape}:
        raise ValueError(f"n has {totals.size} entries for {len(labels)} groups. Give one, or all.")
    return np.broadcast_to(totals, labels.shape)


def _draw(
    tables: list[Digest],
    labels: pd.Index,
    totals: np.ndarray | None,
    kept: np.ndarray,
    with_counts: bool,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Draw theta and maybe counts, each with shape (draws, groups, all tables' categories)."""

    def of_table(table: Digest) -> tuple[np.ndarray, list[np.ndarray]]:
        rows = table.counts.groups.get_indexer(labels)
        listed = rows >= 0
        rows = rows[listed]
        whole = np.array_equal(rows, np.arange(table.counts.shape[0]))
        counts = table.counts if whole and table.counts.lazy is None else table.counts.take(rows)
        conjugate = Conjugate(counts.matrix, table.profile[rows])
        theta = np.empty((kept.size, rows.size, table.counts.shape[1]))
        for span, alpha in table.chunks(draws=kept):
            conjugate.draw(alpha, rng, out=theta[span])
        n = table.counts.totals[rows] if totals is None else totals[listed]
        return listed, [theta, multinomial(n, theta, rng)] if with_counts else [theta]

    if len(tables) == 1:
        return of_table(tables[0])[1]
    ends = np.cumsum([table.counts.shape[1] for table in tables])
    shape = (kept.size, len(labels), ends[-1])
    joined = [np.full(shape, np.nan), *([np.zeros(shape, np.int64)] if with_counts else [])]
    for table, end in zip(with_progress(tables, "Predicting"), ends, strict=True):
        listed, parts = of_table(table)
        for whole, part in zip(joined, parts, strict=True):
            whole[:, listed, end - table.counts.shape[1] : end] = part
    return joined


def _new_tables(
    result: xr.DataTree,
    model: pm.Model | None,
    tables: list[Digest],
    new_groups: Any,
    counts: Any,
    data: Any,
    rng: np.random.Generator,
) -> list[Digest]:
    """Put new groups, with any counts and covariates that they have, in place of the fitted."""
    given = {} if counts is None else _matched_counts(counts, tables)
    if given:
        labels = union([each.groups for each in given.values()])
    else:
        labels = _new_labels(as_frame(data).index if new_groups is None else new_groups)
    if data is not None:
        rows = match_rows(data, labels) if given or new_groups is not None else data
        sources = tables_at(result, Covariates.from_result(result, model), rows, rng)
    elif any(table.n_profiles > 1 for table in tables):
        raise ValueError(
            "Alpha differs between the fitted groups, so a new group needs covariates. For a model "
            "from hierarchical, give them with data=."
        )
    else:
        sources = [replace(t.table, profile=np.zeros(len(labels), np.int64)) for t in tables]
    new = []
    for source in sources:
        matrix = csr_array((len(labels), source.counts.shape[1]), dtype=np.int64)
        if (part := given.get(source.block)) is not None:
            cells = part.matrix.tocoo()
            place = labels.get_indexer(part.groups)[cells.row], cells.col
            matrix = csr_array((cells.data, place), matrix.shape)
        table = trusted_counts(matrix, labels, source.counts.categories)
        new.append(Digest(replace(source, counts=table)))
    return new


def _new_labels(new_groups: Any) -> pd.Index:
    if isinstance(new_groups, Integral) and not isinstance(new_groups, bool):
        labels = pd.RangeIndex(max(0, int(new_groups)))
    else:
        labels = as_labels(new_groups if np.ndim(new_groups) else [new_groups], "new group")
    if labels.empty:
        raise ValueError("There are no new groups. Give a positive number of them, or labels.")
    return labels


def _matched_counts(counts: Any, tables: list[Digest]) -> dict[Any, Counts]:
    """Return the new counts of each block that has any, in the fitted order of categories."""
    fitted = {table.table.block: table.counts.categories for table in tables}
    if None in fitted:
        return {None: Counts(counts).with_categories(fitted[None])}
    if not is_mapping(counts) or not counts or not set(counts) <= set(fitted):
        raise ValueError(
            "The result has blocks, so counts must map some of their names to tables. The blocks "
            f"are {show_some(list(fitted))}."
        )
    matched = {}
    for name, table in as_blocks(counts).items():
        with naming_block(name):
            matched[name] = table.with_categories(fitted[name])
    return matched
