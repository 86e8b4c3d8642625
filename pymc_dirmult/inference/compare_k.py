"""Choose the number of components by held-out score."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.util import get_random_generator

from pymc_dirmult.data.counts import Counts, trusted_counts
from pymc_dirmult.data.documents import as_documents
from pymc_dirmult.inference.cluster import ON_A_WORKER, check_client, run_jobs
from pymc_dirmult.inference.sample import sample
from pymc_dirmult.stats.components import read_components
from pymc_dirmult.stats.heldout import as_perplexity

_log = logging.getLogger(__name__)

_SAMPLING = {"chains": 2, "draws": 200, "tune": 300, "compute_convergence_checks": False}


def compare_k(
    builder: Callable[..., pm.Model],
    counts: Any,
    k: Iterable[int],
    *,
    held_out: float = 0.2,
    random_seed: Any = None,
    client: Any = None,
    **kwargs: Any,
) -> pd.DataFrame:
    """Fit several numbers of topics or clusters, and score each on the same held-out rows.

    Interrupting returns the values of `k` that are done.

    Parameters
    ----------
    builder : callable
        `lda` or `mixture`. To set its options, use `functools.partial`.
    counts : table or sequence of sequences of str
    k : iterable of int
    held_out : float, default 0.2
        The share of the rows to hold out, at random.
    random_seed : int or numpy.random.Generator, optional
    client : distributed.Client, optional
        Fit each `k` as a task on a Dask cluster. The table is the same.
    **kwargs
        Passed to `sample`. By default two chains of 200 draws follow 300 of warm-up.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``k``. ``perplexity`` is as `perplexity` gives it, and ``elpd`` is the log
        probability behind it. ``elpd_diff`` is the shortfall from the highest, and ``dse`` its
        standard error over rows. ``chosen`` marks the smallest `k` within two of those errors.

    Examples
    --------
    >>> table = pdm.compare_k(pdm.lda, counts, k=[2, 5, 10, 20])
    >>> pdm.plot_compare_k(table)
    """
    values = sorted(set(k)) if isinstance(k, Iterable) else []
    if not callable(builder) or not values:
        raise TypeError("Give a builder and some values of k: compare_k(pdm.lda, counts, [2, 5]).")
    check_client(client, kwargs)
    rng = get_random_generator(random_seed)
    fitted, held = _split(as_documents(counts), held_out, rng)
    models = {each: builder(fitted, each) for each in values}
    options = _SAMPLING | kwargs | {"random_seed": rng}
    if client is None:
        done = _in_turn(partial(_score, held, options), models)
    else:
        job = partial(_score, held, options | ON_A_WORKER)
        # The slowest fits go first, so that none is left running alone at the end.
        inputs = dict(reversed(models.items()))
        done = run_jobs(client, job, inputs, "Values of k", options.get("progressbar", True))
    scores = pd.DataFrame({each: done[each][0] for each in sorted(done)})
    return _ranked(scores, done[min(done)][1])


def _score(held: Counts, options: dict[str, Any], model: pm.Model) -> tuple[np.ndarray, np.ndarray]:
    """Sample, and return the log probability and the number of tokens of each held-out row."""
    # Scoring aligns the components if it needs to, so only the checks need that done here.
    result = sample(model, **{"align": options["compute_convergence_checks"]} | options)
    sizes = result["posterior"].sizes
    drawn = sizes["draw"] * result["posterior"].attrs.get("thinning", 1)
    if drawn * sizes["chain"] < options["draws"] * options["chains"]:
        raise KeyboardInterrupt
    return read_components(result, model, one_mode=False).scores(held.matrix, 0)


def _in_turn(score: Callable, models: dict[int, pm.Model]) -> dict[int, Any]:
    done = {}
    try:
        for each, model in models.items():
            _log.info("Fitting k = %d, of %s", each, list(models))
            done[each] = score(model)
    except KeyboardInterrupt:
        if not done:
            raise
        _log.warning("Interrupted after k = %s.", list(done))
    return done


def _split(counts: Counts, share: float, rng: np.random.Generator) -> tuple[Counts, Counts]:
    usable = np.flatnonzero(counts.totals)
    n_held = round(share * usable.size)
    if not 2 <= n_held <= usable.size - 2:
        raise ValueError(
            f"held_out={share} leaves {n_held} of {usable.size} non-empty rows to score, but "
            "scoring and fitting each need two or more. Give a share between 0 and 1 that does."
        )
    held = np.isin(np.arange(counts.shape[0]), rng.choice(usable, n_held, replace=False))
    categories = counts.categories if counts.labelled else None
    return (
        trusted_counts(counts.matrix[~held], counts.groups[~held], categories),
        trusted_counts(counts.matrix[held], counts.groups[held], categories),
    )


def _ranked(scores: pd.DataFrame, tokens: np.ndarray) -> pd.DataFrame:
    """Summarise the log probabilities of rows, which have a column for each k."""
    shortfalls = scores.sub(scores[scores.sum().idxmax()], axis=0)
    table = pd.DataFrame(
        {
            "perplexity": scores.apply(as_perplexity, args=(tokens,), raw=True),
            "elpd": scores.sum(),
            "elpd_diff": shortfalls.sum(),
            "dse": shortfalls.std() * np.sqrt(len(scores)),
        }
    )
    table["chosen"] = table.index == (table["elpd_diff"] >= -2 * table["dse"]).idxmax()
    return table.rename_axis("k")
