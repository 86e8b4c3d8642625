"""A fitted topic model or mixture, read the same way whatever produced it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import sparse
from scipy.special import logsumexp, softmax

from pymc_dirmult.data.cells import from_cells
from pymc_dirmult.data.counts import Counts, trusted_counts
from pymc_dirmult.data.documents import as_documents, within_vocabulary
from pymc_dirmult.kernels.draws import dirichlet
from pymc_dirmult.results.align import aligned, best_mode, get_modes, resolve_component_model
from pymc_dirmult.results.format import approximation_of, posterior_of
from pymc_dirmult.rewrite.clusters import ClusterModel, as_cluster_model
from pymc_dirmult.rewrite.collapse import collapse_if_possible
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.labels import coords_of, dims_of
from pymc_dirmult.rewrite.matching import (
    compute_frequencies,
    get_thinning_slice,
    has_label_switching,
    subsample_assignments,
)
from pymc_dirmult.rewrite.network import Network
from pymc_dirmult.rewrite.plan import make_plan, some_point, values_at
from pymc_dirmult.rewrite.table_posterior import TablePosterior, read_tables, with_the_total
from pymc_dirmult.rewrite.topics import as_topic_model
from pymc_dirmult.rewrite.values import at_each_draw
from pymc_dirmult.stats.heldout import (
    completion_scores,
    draw_topic_shares,
    topic_shares,
)
from pymc_dirmult.stats.new_rows import (
    SortedCells,
    log_overdispersed,
    log_sequences,
    pooled,
    pooled_tables,
)

# Summaries that visit the whole vocabulary at each draw use at most this many draws of a chain.
DRAWS_PER_CHAIN = 100


@dataclass(frozen=True)
class Components:
    """What topic models and mixtures have in common.

    Attributes
    ----------
    counts : Counts
        The fitted rows.
    names : pandas.Index
        The labels of the components.
    """

    model: pm.Model
    posterior: xr.Dataset
    counts: Counts
    names: pd.Index

    @property
    def n_draws(self) -> int:
        """The number of draws in all chains."""
        return self.posterior.sizes["chain"] * self.posterior.sizes["draw"]

    def at(self, **indexers: Any) -> Self:
        """Keep some chains or draws, by position."""
        return replace(self, posterior=self.posterior.isel(indexers))

    def thinned(self) -> Self:
        """Keep enough draws for a mean or an interval."""
        return self.at(draw=get_thinning_slice(self.posterior.sizes["draw"], DRAWS_PER_CHAIN))

    def new_rows(self, counts: Any) -> Counts:
        """Match the columns of new rows to the fitted ones."""
        return within_vocabulary(as_documents(counts), self.counts.categories)

    @cached_property
    def shown(self) -> np.ndarray:
        """The positions of the components that are worth reporting."""
        return np.arange(len(self.names))

    def word_tables(self) -> Iterator[np.ndarray]:
        """Yield at each draw a matrix whose rows are in proportion to the mean shares of words."""
        raise NotImplementedError

    def counted(self) -> "Components":
        """Keep the `word_tables` for a second pass, if that spares work and takes little memory."""
        return self

    def word_parameters(self, shown: np.ndarray, words: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the `shown` rows of `word_tables`, each at its row of `words` and then in all."""
        return (with_the_total(table[shown], words) for table in self.word_tables())

    def draw_words(self, weights: np.ndarray, totals: np.ndarray, rng: Any) -> np.ndarray:
        """Draw some words' shares, given their `word_parameters` and the sums of their rows."""
        return dirichlet(np.stack([weights, np.maximum(totals - weights, 0)], -1), rng)[..., 0]

    def mean_words(self) -> np.ndarray:
        """Return the posterior mean of each component's shares of the words."""
        total = reduce(np.add, (a / a.sum(axis=1, keepdims=True) for a in self.word_tables()))
        return total / self.n_draws

    def membership(self, rows: sparse.csr_array | None) -> np.ndarray:
        """Return how much each fitted or new row belongs to each component."""
        raise NotImplementedError

    def draw_new(self, rows: sparse.csr_array, rng: Any) -> tuple[str, np.ndarray]:
        """Return the name of what is latent in new rows, and a draw of it for each draw."""
        raise NotImplementedError

    def scores(self, rows: sparse.csr_array, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the log probability of each new row's scored tokens, and their number."""
        raise NotImplementedError

    def can_score_unaligned(self) -> bool:
        """Tell whether `scores` is right under the names that the components now have."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Counted(Components):
    """The words of some components, from tables that were kept."""

    tables: list[np.ndarray]

    def word_tables(self) -> Iterator[np.ndarray]:
        return iter(self.tables)


@dataclass(frozen=True)
class Topics(Components):
    """A fitted topic model, with the posteriors of its two Dirichlets."""

    theta: TablePosterior
    phi: TablePosterior

    @property
    def _phi(self) -> TablePosterior:
        return replace(self.phi, posterior=self.posterior)

    def counted(self) -> Components:
        """Count every draw once, if its table takes no more bytes than there are labels."""
        if (
            self.phi.expected is not None
            or 8 * math.prod(self.phi.shape) > self.counts.totals.sum()
        ):
            return self
        tables = list(self._phi.parameters())
        return _Counted(self.model, self.posterior, self.counts, self.names, tables)

    def word_parameters(self, shown: np.ndarray, words: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the parameters of phi's Dirichlet, without its tables. Every topic is shown."""
        return self._phi.chosen(words)

    def mean_words(self) -> np.ndarray:
        """Return the posterior mean of phi."""
        return self._phi.mean()

    def _alphas(self) -> Iterator[np.ndarray]:
        for (alpha,) in at_each_draw(self.theta.graph.written[:1], self.model, self.posterior):
            if alpha.ndim > 1 and (alpha != alpha[0]).any():
                raise ValueError("Each fitted document has its own alpha, so a new one has none.")
            yield np.atleast_2d(alpha)[0]

    def _means(self) -> tuple[np.ndarray, np.ndarray]:
        some = self.thinned()
        return some.mean_words(), np.mean(list(some._alphas()), axis=0)

    def membership(self, rows: sparse.csr_array | None) -> np.ndarray:
        """Return the posterior mean of theta."""
        if rows is None:
            return replace(self.theta, posterior=self.thinned().posterior).mean()
        return topic_shares(*self._means(), rows)

    def draw_new(self, rows: sparse.csr_array, rng: Any) -> tuple[str, np.ndarray]:
        """Draw phi, and then each row's theta given it."""
        used, draws = np.flatnonzero(np.bincount(rows.indices)), []
        rows = rows[:, used]
        for a, alpha in zip(self._phi.parameters(used), self._alphas(), strict=True):
            phi = dirichlet(np.maximum(a, 1e-300), rng)
            draws.append(draw_topic_shares(phi[:, :-1], alpha, rows, rng))
        return "theta", np.array(draws)

    def scores(self, rows: sparse.csr_array, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Complete each document under each chain's mean topics, so that modes may differ."""
        chains = (self.at(chain=slice(i, i + 1)) for i in range(self.posterior.sizes["chain"]))
        return completion_scores((chain._means() for chain in chains), rows, seed)

    def can_score_unaligned(self) -> bool:
        """Tell whether each chain keeps its own names, which costs less than to align them."""
        name = self.theta.graph.name
        if self.phi.expected is not None or name not in self.posterior:
            return False
        labels = self.thinned().posterior[name].transpose("chain", "draw", ...).to_numpy()
        return not has_label_switching(subsample_assignments(labels), len(self.names))


@dataclass(frozen=True)
class Clusters(Components):
    """A fitted mixture."""

    mixture: ClusterModel

    def _each(self, *graphs: Any) -> Iterator[list[np.ndarray]]:
        return at_each_draw(graphs, self.model, self.posterior)

    @cached_property
    def _frequencies(self) -> np.ndarray:
        labels = np.array([z for (z,) in self._each(self.mixture.labels)])
        return compute_frequencies(labels, len(self.names))

    @cached_property
    def shown(self) -> np.ndarray:
        """Of a restaurant's clusters, those that some row is in more often than not."""
        if not self.mixture.restaurant:
            return np.arange(len(self.names))
        likeliest = self._frequencies.max(axis=0)
        return np.flatnonzero(likeliest >= min(0.5, likeliest.max()))

    def word_tables(self) -> Iterator[np.ndarray]:
        """Yield the alpha under which a new row of each component is Dirichlet-multinomial."""
        mixture, cells = self.mixture, SortedCells.of(self.counts.matrix)
        if mixture.alpha is not None:
            yield from (alpha for (alpha,) in self._each(mixture.alpha))
            return
        for z, beta in self._each(mixture.labels, mixture.beta.graph):
            yield beta + pooled(cells, z, (len(self.names), self.counts.shape[1]))

    def draw_words(self, weights: np.ndarray, totals: np.ndarray, rng: Any) -> np.ndarray:
        """Draw the shares, unless alpha already holds them."""
        if self.mixture.alpha is None:
            return super().draw_words(weights, totals, rng)
        return weights / totals

    def _log_likelihoods(self, rows: sparse.csr_array) -> Iterator[list[np.ndarray]]:
        """Yield at each draw the log probability of the new rows under each component."""
        mixture, new = self.mixture, SortedCells.of(rows)
        if mixture.alpha is None:
            for parameters in self.word_tables():
                yield [log_sequences(each, new) for each in parameters]
            return
        stream, old = np.zeros(1, np.uint64), SortedCells.of(self.counts.matrix)
        for z, alpha, beta in self._each(mixture.labels, mixture.alpha, mixture.beta.graph):
            weights = beta + pooled_tables(old, z, alpha, stream)
            pairs = zip(weights, alpha.sum(axis=1), strict=True)
            yield [log_overdispersed(*pair, new, stream) for pair in pairs]

    def _log_joints(self, rows: sparse.csr_array) -> Iterator[np.ndarray]:
        """Yield at each draw the log probability of each new row together with each label."""
        priors = self._each(self.mixture.labels, self.mixture.gamma.graph)
        for logs, (z, gamma) in zip(self._log_likelihoods(rows), priors, strict=True):
            sizes, gamma = np.bincount(z, minlength=len(self.names)), np.ravel(gamma)
            if self.mixture.restaurant:
                gamma = (sizes == 0) * gamma / max(np.sum(sizes == 0), 1)
            with np.errstate(divide="ignore"):
                logs = np.transpose(logs) + np.log((sizes + gamma) / np.sum(sizes + gamma))
            yield logs

    def _log_predictive(self, rows: sparse.csr_array) -> np.ndarray:
        """Average `_log_joints` as probabilities."""
        some = self.thinned()
        return reduce(np.logaddexp, some._log_joints(rows)) - np.log(some.n_draws)

    def membership(self, rows: sparse.csr_array | None) -> np.ndarray:
        """Return the posterior probability of each label."""
        if rows is None:
            return self._frequencies.astype(float)
        return softmax(self._log_predictive(rows), axis=1)

    def draw_new(self, rows: sparse.csr_array, rng: Any) -> tuple[str, np.ndarray]:
        """Draw each row's label."""
        noisy = (each + rng.gumbel(size=each.shape) for each in self._log_joints(rows))
        return "z", np.array([each.argmax(axis=1) for each in noisy])

    def scores(self, rows: sparse.csr_array, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Score whole rows, as sequences, under the posterior predictive distribution."""
        return logsumexp(self._log_predictive(rows), axis=1), rows.sum(axis=1)

    def can_score_unaligned(self) -> bool:
        """Say yes, for the scores are sums over the components at each draw."""
        return True


def read_components(
    result: xr.DataTree, model: pm.Model | None, *, one_mode: bool = True
) -> Components:
    """Read a result's best mode, aligned; or else all of its chains, for `Components.scores`."""
    fit = _describe(collapse_if_possible(resolve_component_model(result, model)), result)
    if not one_mode and get_modes(result) is None and fit.can_score_unaligned():
        return fit
    result = aligned(result, fit.model)
    return replace(fit, posterior=posterior_of(best_mode(result) if one_mode else result))


def _describe(model: pm.Model, result: xr.DataTree) -> Components:
    """Read a collapsed model by its structure."""
    reasons = []
    for read in (_clusters, _topics):
        try:
            return read(model, result)
        except Refusal as reason:
            reasons.append(reason)
    raise Refusal(
        f"This needs a model shaped like those of pdm.lda or pdm.mixture. It is not a mixture "
        f"({reasons[0]}), nor a topic model ({reasons[1]})."
    )


def _topics(model: pm.Model, result: xr.DataTree) -> Topics:
    posterior, network, point = posterior_of(result), Network(model), some_point(model)
    tokens = as_topic_model(make_plan(model, point, network))
    tables = read_tables(network, values_at(model, point), posterior, 0, approximation_of(result))
    (_, by_doc, theta), (_, by_topic, phi) = tables[:2]
    if len(by_doc) != 2 or len(by_topic) != 2:
        raise Refusal("its documents do not lie along one dimension")
    groups, names = coords_of(model, by_doc).values()
    doc, word = (np.asarray(x, np.int64) for x in (tokens.doc, tokens.word))
    matrix = from_cells(np.ones_like(doc), doc, word, (tokens.n_docs, tokens.n_words))
    counts = trusted_counts(matrix, groups, [*coords_of(model, by_topic).values()][1])
    return Topics(model, posterior, counts, names, theta, phi)


def _clusters(model: pm.Model, result: xr.DataTree) -> Clusters:
    posterior, mixture = posterior_of(result), as_cluster_model(model)
    if mixture.alpha is not None:
        dims = dims_of(model, mixture.alpha.name, 2)
    else:
        dims = mixture.observed.owner.op.dirichlet.dims or ("", "")
    wanted = zip(
        [*dims_of(model, mixture.labels.name, 1), *dims],
        [mixture.counts.shape[0], mixture.n_components, mixture.counts.shape[1]],
        strict=True,
    )
    groups, names, words = (coords_of(model, {dim: size})[dim] for dim, size in wanted)
    return Clusters(model, posterior, trusted_counts(mixture.counts, groups, words), names, mixture)
