"""Leave-one-group-out cross-validation."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import ELPDDataLOO

from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.results.roles import read_spec
from pymc_dirmult.rewrite.evaluate import CHUNK_SIZE
from pymc_dirmult.stats.chains import MIN_DRAWS, ess_mean, in_batches
from pymc_dirmult.stats.digest import Digest, digests, with_progress
from pymc_dirmult.stats.findings import counted
from pymc_dirmult.stats.pointwise import check_size, row_labels, row_log_likelihood
from pymc_dirmult.stats.smoothing import FEWEST_DRAWS, loo_scores
from pymc_dirmult.stats.summary import by_element

_log = logging.getLogger(__name__)


def loo(
    result: xr.DataTree, *, alpha: str | None = None, observed: str | None = None
) -> ELPDDataLOO:
    """Estimate how well a fit predicts a new group, by Pareto-smoothed importance sampling.

    The numbers are those of ``arviz.loo(log_likelihood(result), pointwise=True)``. This smooths
    many groups at once, and does not keep their log-likelihood or their weights.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.

    Returns
    -------
    arviz_stats.ELPDDataLOO
        For `arviz.compare` and `arviz.plot_khat`. Its rows are those of `log_likelihood`.

    Examples
    --------
    >>> az.compare({"plain": pdm.loo(plain), "with covariates": pdm.loo(regression)})
    """
    tables = digests(result, alpha, observed)
    scores = Scores.smoothed(tables, result)
    if scores.bad.size:
        scores.warn("fit", "compare_multinomial can refit them")
    return scores.for_arviz(row_labels(tables))


class Scores(NamedTuple):
    """Each row's score when it is left out, and its Pareto k; the total score with all rows in."""

    left_out: np.ndarray
    k: np.ndarray
    left_in: float
    n_draws: int

    @classmethod
    def smoothed(cls, tables: list[Digest], result: xr.DataTree) -> Self:
        """Score the `Digest.scored_rows` of all tables."""
        n_draws = tables[0].table.n_draws
        if sum(table.scored_rows.size for table in tables) < 2:
            raise ValueError("Cross-validation needs two or more groups with counts in the table.")
        if n_draws < FEWEST_DRAWS:
            raise ValueError(
                f"Pareto smoothing needs {FEWEST_DRAWS} or more draws. Sample for longer."
            )
        smooth = partial(loo_scores, efficiency=compute_relative_ess(result))
        parts = [in_batches(smooth, values) for values in _log_likelihoods(tables)]
        left_out, left_in, k = np.concatenate(parts).T
        return cls(left_out, k, left_in.sum(), n_draws)

    @property
    def good_k(self) -> float:
        """The largest Pareto k at which a score can be trusted."""
        return min(1 - 1 / np.log10(self.n_draws), 0.7)

    @property
    def bad(self) -> np.ndarray:
        """The positions of the scores that cannot be trusted."""
        return np.flatnonzero(self.k > self.good_k)

    def warn(self, name: str, remedy: str) -> None:
        """Log that some scores cannot be trusted."""
        message = "Pareto k is bad for %s of %d, so the score of the %s is too high; %s."
        _log.warning(message, counted(self.bad.size, "row", "rows"), self.k.size, name, remedy)

    def for_arviz(self, rows: pd.Index, baseline: Any = 0.0) -> ELPDDataLOO:
        """Return ArviZ's record, with the pointwise scores measured from a `baseline`."""
        elpd = self.left_out
        return ELPDDataLOO(
            elpd=elpd.sum(),
            se=np.sqrt(elpd.size * elpd.var(ddof=1)),
            p=self.left_in - elpd.sum(),
            n_samples=self.n_draws,
            n_data_points=elpd.size,
            scale="log",
            warning=bool(self.bad.size),
            good_k=self.good_k,
            elpd_i=xr.DataArray(elpd - baseline, {rows.name: rows}),
            pareto_k=xr.DataArray(self.k, {rows.name: rows}),
        )


def compute_relative_ess(result: xr.DataTree) -> float:
    """Return the parameters' mean ESS per draw, which ArviZ uses as ``reff`` for every row."""
    posterior = posterior_of(result)
    chain_count, draw_count = posterior.sizes["chain"], posterior.sizes["draw"]
    if chain_count == 1 or draw_count < MIN_DRAWS:
        return 1.0
    parameters = posterior.drop_vars(read_spec(result).recovered, errors="ignore").compute()
    ess_values = []
    for variable in parameters.values():
        draws = by_element(variable)
        is_finite = np.isfinite(draws).all(axis=(1, 2))
        if is_finite.any():
            ess_values.append(in_batches(ess_mean, draws)[is_finite])
    return np.nanmean(np.concatenate(ess_values)) / (chain_count * draw_count)


def _log_likelihoods(tables: list[Digest]) -> Iterator[np.ndarray]:
    """Yield the log-likelihood of some rows at a time, with shape (rows, draws)."""
    n_draws, batches = tables[0].table.n_draws, []
    for table in tables:
        # Each batch computes the alpha of all profiles, so it has more rows than that.
        rows, step = table.scored_rows, max(CHUNK_SIZE // n_draws, 4 * table.n_profiles)
        check_size(min(step, rows.size), n_draws)
        batches += [(table, rows[start : start + step]) for start in range(0, rows.size, step)]
    for table, rows in with_progress(batches, "Cross-validating"):
        yield row_log_likelihood(table, rows)
