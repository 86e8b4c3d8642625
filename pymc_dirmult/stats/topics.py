"""What a topic model or a mixture found, and how well it predicts."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.util import get_random_generator

from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.stats.chains import sorted_quantiles
from pymc_dirmult.stats.components import Components, read_components
from pymc_dirmult.stats.digest import kept_draws
from pymc_dirmult.stats.heldout import as_perplexity
from pymc_dirmult.stats.intervals import Interval

_INTERVAL_DRAWS = 2000
# The draws of this many words stay in the cache.
_WORDS_AT_ONCE = 16


def top_words(
    result: xr.DataTree, model: pm.Model | None = None, n: int = 10, *, ci_prob: float | None = None
) -> pd.DataFrame:
    """List the likeliest words of each topic, or the likeliest categories of each cluster.

    If chains found different modes, only those of the most probable are used, and the log says so.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample`, `pymc.sample` or `fit_variational`.
    model : pymc.Model, optional
        From `lda` or `mixture`, or written by hand in their shape. By default the one on the
        context stack, or else the builder's model that `result` records.
    n : int, default 10
        The number of words for each component.
    ci_prob : float, optional
        The probability of the equal-tailed interval. By default ArviZ's.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``component`` and ``rank``, with the ``word``, and the ``mean``, ``sd``,
        ``lower`` and ``upper`` of its share. ``table["word"].unstack()`` has a row for each topic.
    """
    interval, whole = Interval.of(ci_prob), read_components(result, model)
    fit, shown = whole.thinned().counted(), whole.shown
    words, means = _likeliest(fit, shown, n)
    sd, lower, upper = _spreads(fit, shown, words, interval)
    columns = {"mean": means.ravel(), "sd": sd, "lower": lower, "upper": upper}
    levels = fit.names[shown], 1 + pd.RangeIndex(words.shape[1])
    index = pd.MultiIndex.from_product(levels, names=["component", "rank"])
    return pd.DataFrame({"word": fit.counts.categories[words.ravel()], **columns}, index)


def _spreads(
    fit: Components, shown: np.ndarray, words: np.ndarray, interval: Interval
) -> np.ndarray:
    """Return the standard deviation and the interval of the share of each of `words`, as rows."""
    parameters = np.stack(list(fit.word_parameters(shown, words)), axis=-1)
    weights, totals = parameters[:, :-1].reshape(words.size, -1), parameters[:, -1]
    rng, repeats, parts = np.random.default_rng(0), -(-_INTERVAL_DRAWS // fit.n_draws), []
    for batch in np.array_split(np.arange(words.size), -(-words.size // _WORDS_AT_ONCE)):
        own, total = weights[batch], totals[batch // words.shape[1]]
        draws = fit.draw_words(np.tile(own, repeats), np.tile(total, repeats), rng)
        parts.append(np.column_stack([draws.std(axis=1), sorted_quantiles(draws, interval)]))
    return np.concatenate(parts).T


def _likeliest(fit: Components, shown: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of some components' top words, and their mean shares."""
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"`n` must be a whole number of at least 1, not {n!r}.")
    means = fit.mean_words()[shown]
    words = np.argsort(-means, axis=1, kind="stable")[:, :n]
    return words, np.take_along_axis(means, words, axis=1)


def membership(
    result: xr.DataTree, model: pm.Model | None = None, counts: Any = None
) -> pd.DataFrame:
    """Give each row's topic shares, or the probability that it is in each cluster.

    Parameters
    ----------
    result, model
        As for `top_words`.
    counts : table or sequence of sequences of str, optional
        New rows, whose words are matched by label; unknown words are left out, and the log says so.
        Each row is judged alone, and does not change the components. By default the fitted rows.

    Returns
    -------
    pandas.DataFrame
        A row for each row, which sums to one, and a column for each component. If the number of
        clusters was learned, the column ``"other"`` holds those that come and go.

    See Also
    --------
    predict : Draws for new rows, in place of their means.
    """
    fit = read_components(result, model)
    new = None if counts is None else fit.new_rows(counts)
    shares = fit.membership(None if new is None else new.matrix)
    groups = (fit.counts if new is None else new).groups
    table = pd.DataFrame(shares[:, fit.shown], groups, fit.names[fit.shown])
    if fit.shown.size < len(fit.names):
        rest = np.delete(shares, fit.shown, axis=1).sum(axis=1)
        table.insert(table.shape[1], "others" if "other" in table else "other", rest)
    return table.rename_axis(index="group", columns="component")


def perplexity(
    result: xr.DataTree, model: pm.Model | None = None, counts: Any = None, *, random_seed: int = 0
) -> float:
    """Score held-out rows: the inverse of the geometric mean probability of a token.

    A topic model is scored by document completion: a random half of each document gives its topic
    shares, and the other half is scored. A mixture scores whole rows. Lower is better, and only
    figures for the same rows and the same kind of model compare. All chains take part.

    Parameters
    ----------
    result, model
        As for `top_words`.
    counts : table or sequence of sequences of str
        Rows that the model was not fitted to, as for `membership`.
    random_seed : int, default 0
        With a document's words, it decides how the document is halved.

    Returns
    -------
    float
    """
    fit = read_components(result, model, one_mode=False)
    if counts is None:
        raise TypeError("`counts` is None. Pass the held-out rows: perplexity(result, counts=new).")
    return as_perplexity(*fit.scores(fit.new_rows(counts).matrix, random_seed))


def coherence(
    result: xr.DataTree, model: pm.Model | None = None, counts: Any = None, *, n: int = 10
) -> pd.DataFrame:
    """Measure how often each component's top words occur in the same documents.

    Parameters
    ----------
    result, model
        As for `top_words`.
    counts : table or sequence of sequences of str, optional
        The documents in which to count. By default the fitted ones.
    n : int, default 10
        The number of top words, whose pairs are averaged over.

    Returns
    -------
    pandas.DataFrame
        For each component, ``npmi``, the normalised pointwise mutual information, from -1 (never
        together) through 0 (independent) to 1; and ``umass``, the log of the number of documents
        with both words, plus one, over the number with the likelier word. Higher is better.
    """
    fit = read_components(result, model)
    words, _ = _likeliest(fit.thinned(), fit.shown, n)
    if words.shape[1] == 1:
        raise ValueError(
            "Coherence scores pairs of words, so `n` and the vocabulary size must be at least 2; "
            f"got n={n} and {fit.counts.shape[1]} word(s)."
        )
    matrix = (fit.counts if counts is None else fit.new_rows(counts)).matrix
    distinct, positions = np.unique(words, return_inverse=True)
    present = (matrix[:, distinct] > 0).astype(float).tocsc()
    first, second = np.triu_indices(words.shape[1], 1)
    scores = []
    for own in positions:
        together = (present[:, own].T @ present[:, own]).toarray()
        both, alone, n_docs = together[first, second], together.diagonal(), matrix.shape[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            npmi = np.log(both * n_docs / (alone[first] * alone[second])) / np.log(n_docs / both)
        npmi = np.select([both == 0, both == n_docs], [-1.0, 1.0], npmi)
        scores.append([npmi.mean(), np.log((both + 1) / np.maximum(alone[first], 1)).mean()])
    return pd.DataFrame(scores, fit.names[fit.shown].rename("component"), ["npmi", "umass"])


def predict_components(
    result: xr.DataTree, model: pm.Model | None, counts: Any, draws: int | None, random_seed: Any
) -> xr.DataTree:
    """Draw the topic shares ``theta``, or the label ``z``, of new rows, for `predict`."""
    fit = read_components(result, model)
    new, k = fit.new_rows(counts), len(fit.names)
    work = k * (new.shape[1] + new.totals.sum())
    kept, coords = kept_draws(fit.posterior, draws, work)
    what = f"{kept.size:,} draws for {new.shape[0]:,} rows and {k:,} components"
    check_memory(16.0 * kept.size * new.shape[0] * k, what, "Use membership, or fewer draws")
    fit = fit.at(draw=kept[: len(coords["draw"])])
    name, values = fit.draw_new(new.matrix, get_random_generator(random_seed))
    coords |= {"group": new.groups, "component": fit.names}
    values = values.reshape(len(coords["chain"]), len(coords["draw"]), *values.shape[1:])
    dataset = xr.Dataset({name: (tuple(coords)[: values.ndim], values)}, coords)
    return xr.DataTree.from_dict({"predictions": dataset})
