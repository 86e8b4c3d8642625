"""Cross-validation of a fit against the plain multinomial."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.util import get_random_generator
from rich.progress import track
from scipy.special import gammaln, logsumexp

from pymc_dirmult.inference.refits import Refits, bridge
from pymc_dirmult.models.sampled_model import find_sampled_model
from pymc_dirmult.results.pairing import ModelRequiredError, check_pair
from pymc_dirmult.results.roles import read_parameters, read_spec
from pymc_dirmult.rewrite.evaluate import flat_draws
from pymc_dirmult.stats.chains import in_batches
from pymc_dirmult.stats.digest import Digest, block_of_columns, digests
from pymc_dirmult.stats.loo import Scores, compute_relative_ess
from pymc_dirmult.stats.pointwise import row_log_likelihood
from pymc_dirmult.stats.smoothing import loo_scores

_FIT, _MULTINOMIAL = "dirichlet_multinomial", "multinomial"
_FEW_ROWS = 100

type _Fit = tuple[xr.DataTree, list[Digest]]
# By table and row, the columns across all blocks that have counts in no other row.
type _ExclusiveColumns = dict[tuple[int, int], np.ndarray]


def compare_multinomial(
    result: xr.DataTree,
    model: pm.Model | None = None,
    *,
    refit: bool | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    alpha: str | None = None,
    observed: str | None = None,
    **kwargs: Any,
) -> pd.DataFrame:
    """Compare a fit with the plain multinomial, by how well each predicts a group left out.

    The fit is scored by Pareto-smoothed importance sampling, and sampled again without each group
    whose Pareto k is bad. The multinomial has the prior ``Dirichlet(1/K)`` and is scored in closed
    form. With covariates it is the fitted model at an ICC of zero, and is sampled.

    The default prior for ``pi`` is improper without the only group that has some category. Both
    models therefore score such a group given that its categories exist: their priors are multiplied
    by ``pi`` of those categories.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    model : pymc.Model, optional
        The model that was sampled, for refits and for covariates. It can be left out for a result
        of `sample` on a builder's model, unless that was extended or has an unusual prior.
    refit : bool, optional
        Whether to refit where Pareto k is bad. By default, only if there are at most 100 rows.
        Each refit takes about as long as the fit did.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool, default True
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.
    **kwargs
        Passed to `arviz.compare`, such as ``round_to="none"``.

    Returns
    -------
    pandas.DataFrame
        The table of `arviz.compare`, with the rows ``dirichlet_multinomial`` and ``multinomial``
        and a column for the number of ``refits``.
    """
    result = check_pair(result, model)
    rng, tables = get_random_generator(random_seed), digests(result, alpha, observed)
    is_conditional = read_spec(result).has_unobserved_categories
    exclusive = _find_exclusive_columns(tables) if is_conditional else {}
    fits = {_FIT: (result, tables)}
    scores = {_FIT: _smooth_scores(result, tables, exclusive)}
    refit = scores[_FIT].k.size <= _FEW_ROWS if refit is None else refit
    has_covariates = any(table.n_profiles > 1 for table in tables)
    n_refits, refits, remedy = {}, None, "to refit them, pass refit=True"
    try:
        if has_covariates or (refit and scores[_FIT].bad.size):
            refits = _prepare_refits(result, model, tables, alpha, observed)
    except ModelRequiredError as error:
        if has_covariates:
            message = f"Alpha differs between groups, so the multinomial is sampled too. {error}"
            raise ModelRequiredError(message) from None
        remedy = f"they cannot be refitted. {error}".removesuffix(".")
    if refits is not None and has_covariates:
        fits[_MULTINOMIAL] = refits.sample(None, True, rng)
        scores[_MULTINOMIAL] = _smooth_scores(*fits[_MULTINOMIAL], exclusive)
    else:
        scores[_MULTINOMIAL] = _exact_multinomial(tables, is_conditional)
    for name, each in scores.items():
        if each.bad.size and refit and refits is not None:
            sample = partial(refits.sample, multinomial=name != _FIT, rng=rng)
            n_refits[name] = _refit(each, fits[name], exclusive, sample, progressbar)
        elif each.bad.size:
            each.warn(name.replace("_", "-"), remedy)
    comparison = _compare(scores, **kwargs)
    comparison["refits"] = [n_refits.get(name, 0) for name in comparison.index]
    return comparison


def _find_exclusive_columns(tables: list[Digest]) -> _ExclusiveColumns:
    """Find the scored rows that are the only ones with counts in some category."""
    exclusive, column_offset = {}, 0
    for table_index, table in enumerate(tables):
        if table.scored_rows.size:
            is_exclusive = _flag_exclusive_cells(table)
            columns = pd.Series(table.counts.matrix.indices[is_exclusive] + column_offset)
            for row, row_columns in columns.groupby(table.cell_rows[is_exclusive]):
                exclusive[table_index, row] = row_columns.to_numpy()
        column_offset += table.counts.shape[1]
    return exclusive


def _flag_exclusive_cells(table: Digest) -> np.ndarray:
    """Return whether each non-zero count is the only one in its column."""
    matrix = table.counts.matrix
    return matrix.data == table.category_totals[matrix.indices]


def _smooth_scores(
    result: xr.DataTree, tables: list[Digest], exclusive: _ExclusiveColumns
) -> Scores:
    """Return the Pareto-smoothed scores, conditional on the `exclusive` columns of each row."""
    scores = Scores.smoothed(tables, result)
    if not exclusive:
        return scores
    smooth = partial(loo_scores, efficiency=compute_relative_ess(result))
    log_pi = _compute_log_pi(result, tables)
    offsets = np.cumsum([0, *(table.scored_rows.size for table in tables)])
    for (table_index, row), columns in exclusive.items():
        table, log_weight = tables[table_index], log_pi[:, columns].sum(axis=1)
        index = offsets[table_index] + table.scored_rows.searchsorted(row)
        log_ratio = row_log_likelihood(table, np.array([row])) - log_weight
        ((score, _, scores.k[index]),) = in_batches(smooth, log_ratio)
        scores.left_out[index] = score + _compute_log_mean(log_weight)
    return scores


def _compute_log_pi(result: xr.DataTree, tables: list[Digest]) -> np.ndarray:
    """Return draws of shape (draws, all categories), from alpha since ``pi`` may not be stored."""
    alpha, block = flat_draws(read_parameters(result)["alpha"]), block_of_columns(tables)
    totals = np.add.reduceat(alpha, block.searchsorted(np.arange(len(tables))), axis=1)
    with np.errstate(divide="ignore"):
        return np.log(alpha / totals[:, block])


def _compute_log_mean(log_values: np.ndarray) -> float:
    return logsumexp(log_values) - np.log(log_values.size)


def _refit(
    scores: Scores,
    fit: _Fit,
    exclusive: _ExclusiveColumns,
    sample: Callable[..., _Fit],
    progressbar: bool,
) -> int:
    """Make each bad score exact, and return how many were. Interrupting keeps those so far."""
    rows = [(i, row) for i, table in enumerate(fit[1]) for row in table.scored_rows]
    bad = scores.bad
    with contextlib.suppress(KeyboardInterrupt):
        for i in track(bad, "Refitting", disable=not progressbar):
            (table_index, row), columns = rows[i], exclusive.get(rows[i])
            log_ratios, log_weights = [], []
            for result, tables in (fit, sample(rows[i], required_columns=columns)):
                log_weight = np.zeros(1)
                if columns is not None:
                    log_weight = _compute_log_pi(result, tables)[:, columns].sum(axis=1)
                (log_likelihood,) = row_log_likelihood(tables[table_index], np.array([row]))
                log_ratios.append(log_likelihood - log_weight)
                log_weights.append(log_weight)
            scores.left_out[i] = bridge(*log_ratios) + _compute_log_mean(log_weights[0])
            scores.k[i] = 0.0
    return bad.size - scores.bad.size


def _exact_multinomial(tables: list[Digest], is_conditional: bool) -> Scores:
    """Score the multinomial: given other rows, a row is Dirichlet-multinomial.

    If `is_conditional`, each category that only the scored row has gets one more unit of weight.
    """
    left_out, left_in = [], 0.0
    for table in tables:
        if (rows := table.scored_rows).size:
            matrix, n = table.counts.matrix, table.counts.totals[rows]
            x, starts, total = matrix.data, matrix.indptr[rows], n.sum() + 1.0
            weights = np.bincount(matrix.indices, x)[matrix.indices] + 1 / table.seen.sum()
            extra_weights = _flag_exclusive_cells(table) * float(is_conditional)
            cells = np.add.reduceat(_log_term(weights - x + extra_weights, x), starts)
            other_totals = total - n + np.add.reduceat(extra_weights, starts)
            left_out.append(cells - _log_term(other_totals, n))
            left_in += _log_term(weights, x).sum() - _log_term(total, n).sum()
    elpd = np.concatenate(left_out)
    return Scores(elpd, np.zeros(elpd.size), left_in, tables[0].table.n_draws)


def _log_term(a: Any, x: np.ndarray) -> np.ndarray:
    return gammaln(a + x) - gammaln(a) - gammaln(x + 1)


def _compare(scores: dict[str, Scores], **options: Any) -> pd.DataFrame:
    # Stacking exponentiates the pointwise scores, of which only the differences matter.
    best = np.maximum(*(each.left_out for each in scores.values()))
    rows = pd.RangeIndex(best.size, name="row")
    return arviz_stats.compare({k: v.for_arviz(rows, best) for k, v in scores.items()}, **options)


def _prepare_refits(
    result: xr.DataTree,
    model: pm.Model | None,
    tables: list[Digest],
    alpha: str | None,
    observed: str | None,
) -> Refits:
    refits = Refits(find_sampled_model(result, model), tables, alpha, observed)
    if not refits.matches(result):
        error_type = ModelRequiredError if model is None else ValueError
        raise error_type(
            "The model does not give the result's alpha and likelihood. Pass the model that "
            "was sampled, whose counts must be a Dirichlet-multinomial."
        )
    return refits
