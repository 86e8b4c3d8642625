"""The log-likelihood of each group, for cross-validation."""

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.kernels.over_draws import fill_row_logp
from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.stats.digest import Digest, digests, with_progress


def log_likelihood(
    result: xr.DataTree, *, alpha: str | None = None, observed: str | None = None
) -> xr.DataTree:
    """Add each group's log-likelihood to a result, for `arviz.loo` and `arviz.compare`.

    ``theta`` is integrated out, so cross-validation asks how well a new group is predicted. Rows
    whose counts are certain, because they are empty or only one category can occur, are left out.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file. It is not changed.
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.

    Returns
    -------
    xarray.DataTree
        The result with a ``log_likelihood`` group, on the dimension ``group``. With blocks the
        dimension is ``row``, with one label ``"block: group"`` for each row of each table.

    Raises
    ------
    MemoryError
        Before computing, if the array would pass the size limit.

    See Also
    --------
    loo : The result of `arviz.loo`, sooner and without this array.
    """
    tables, posterior = digests(result, alpha, observed), posterior_of(result)
    rows, n_draws, start = row_labels(tables), tables[0].table.n_draws, 0
    check_size(rows.size, n_draws)
    values = np.empty((rows.size, n_draws))
    for table in with_progress(tables, "Log-likelihood"):
        if size := table.scored_rows.size:
            row_log_likelihood(table, table.scored_rows, out=values[start : start + size])
            start += size
    coords = {rows.name: rows} | {dim: posterior.get_index(dim) for dim in ["chain", "draw"]}
    by_row = xr.DataArray(values.reshape(*map(len, coords.values())), coords, tuple(coords))
    extended = result.copy()
    extended["log_likelihood"] = xr.Dataset(
        {observed or "counts": by_row.transpose(..., rows.name)}
    )
    return extended


def check_size(n_rows: int, n_draws: int) -> None:
    """Refuse a log-likelihood that would pass the size limit."""
    check_memory(
        8.0 * n_draws * n_rows,
        f"The log-likelihood of {n_rows:,} rows at {n_draws:,} draws",
        "Thin the result with result.sel(draw=slice(None, None, 10))",
    )


def row_labels(tables: list[Digest]) -> pd.Index:
    """Label the `Digest.scored_rows` of all tables. The index is named after their dimension."""
    groups = [table.counts.groups[table.scored_rows] for table in tables]
    if tables[0].table.block is None:
        return groups[0].rename("group")
    pairs = zip(tables, groups, strict=True)
    return pd.Index([f"{t.table.block}: {g}" for t, each in pairs for g in each], name="row")


def row_log_likelihood(
    table: Digest, rows: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """Return the log-pmf of some non-empty `rows` at every draw, with shape (rows, draws)."""
    matrix, profile = table.counts.matrix[rows], table.profile[rows]
    # The parameters are alpha, flattened, and then each profile's concentration.
    cells = np.repeat(profile * matrix.shape[1], np.diff(matrix.indptr)) + matrix.indices
    places = np.append(cells, table.n_profiles * matrix.shape[1] + profile)
    codes, counts = pd.factorize(np.append(matrix.data, table.counts.totals[rows]))
    terms, keys = pd.factorize(places * counts.size + codes, sort=True)
    layout = keys // counts.size, counts[keys % counts.size], matrix.indptr.astype(np.int64), terms
    values = np.empty((rows.size, table.table.n_draws)) if out is None else out
    for span, alpha in table.chunks(width=keys.size):
        parameters = np.hstack([alpha.reshape(len(alpha), -1), np.einsum("dpk->dp", alpha)])
        fill_row_logp(parameters, *layout, span.start, values)
    return values
