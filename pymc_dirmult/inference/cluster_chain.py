"""One chain of a mixture: the order of its updates, and where it starts."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.kernels import clusters, jumps, seating
from pymc_dirmult.kernels.components import UrnDensity, slice_sample, update_concentrations
from pymc_dirmult.kernels.jumps import MERGE_AND_SPLIT, SPLIT_OR_MERGE, SWAP
from pymc_dirmult.rewrite.clusters import UNKNOWN, ClusterModel
from pymc_dirmult.rewrite.weights import Weights
from pymc_dirmult.stats.heldout import csr_fields

_NONE = np.empty(0)
# Jumps are dear and seldom accepted, so only this share of the turns tries them.
_JUMP_RATE, _RESTAURANT_JUMP_RATE = 0.1, 0.3


class ClusterChain:
    """The state of a multinomial mixture, and an exact transition of it.

    Attributes
    ----------
    state : Mixture
        Write to its labels and priors only through the methods that set them.
    """

    def __init__(self, model: ClusterModel) -> None:
        self.model, k = model, model.n_components
        n_columns = model.counts.shape[1]
        remedy = "Use fewer components, or a smaller `max_k`"
        check_memory(32.0 * k * n_columns, f"{k:,} components of {n_columns:,} categories", remedy)
        indptr, columns, counts = csr_fields(model.counts)
        self.state = clusters.Mixture(
            indptr=indptr,
            columns=columns,
            counts=counts,
            lengths=model.counts.sum(axis=1).astype(float),
            free=np.flatnonzero(model.known == UNKNOWN),
            known=np.flatnonzero(model.known != UNKNOWN),
            labels=np.maximum(model.known, 0),
            sizes=np.zeros(k),
            totals=np.zeros(k),
            n_known=np.bincount(model.known[model.known != UNKNOWN], minlength=k).astype(float),
            cells=np.zeros((k, n_columns)),
            gamma=np.ones(k),
            beta=np.ones(n_columns + 1),
            concentrations=_NONE if model.alpha is None else np.ones(k),
            restaurant=model.restaurant,
            stream=np.zeros(1, np.uint64),
        )
        kinds = [SPLIT_OR_MERGE] if model.restaurant else [SPLIT_OR_MERGE, MERGE_AND_SPLIT]
        alike = not self.state.known.size and all(model.gamma.graph.type.broadcastable)
        self.jumps = (kinds if alike else [*kinds, SWAP]) * min(1 + k // 5, 4)
        self.jump_rate = _RESTAURANT_JUMP_RATE if model.restaurant else _JUMP_RATE

    def set_labels(self, free_labels: np.ndarray) -> None:
        """Take the labels that are not known."""
        self.state.labels[self.state.free] = free_labels
        clusters.recount(self.state)

    def set_gamma(self, gamma: np.ndarray | float) -> None:
        """Take the prior of the labels."""
        self.state.gamma[:] = np.ravel(gamma)

    def set_beta(self, beta: np.ndarray | float) -> None:
        """Take the prior of the components' shares."""
        self.state.beta[:-1] = np.ravel(beta)
        self.state.beta[-1] = self.state.beta[:-1].sum()

    def advance(self, rng: np.random.Generator, jump: bool, weights: bool = True) -> int:
        """Move the labels, with or without jumps, and return how many of those were accepted."""
        self._seed(rng)
        clusters.sweep(self.state)
        accepted = self.try_jumps() if jump else 0
        if weights:
            self._update_weights()
        return accepted

    def settle(self, rng: np.random.Generator) -> None:
        """Update everything but the labels."""
        self._seed(rng)
        self._update_weights()

    def _seed(self, rng: np.random.Generator) -> None:
        self.state.stream[0] = rng.integers(2**63)

    def try_jumps(self) -> int:
        """Try each of `jumps`, and return how many were accepted."""
        state, room = self.state, np.empty_like(self.state.free)
        return sum(
            jumps.jump(state, kind, state.labels.copy(), state.concentrations.copy(), room)
            for kind in self.jumps
        )

    def _update_weights(self) -> None:
        """Update gamma and beta, where they are learned."""
        state, gamma, beta = self.state, self.model.gamma, self.model.beta
        if gamma.learned is not None:
            sizes = state.sizes[state.sizes > 0]
            n = sizes.sum(keepdims=True)
            if state.restaurant:
                gamma, sizes = replace(gamma, shape=gamma.shape + sizes.size), _NONE
            width = 1 if state.restaurant else state.sizes.size
            self.set_gamma(self._moved(state.gamma[0], gamma, sizes, n, width))
        if beta.learned is not None:
            used = state.totals > 0
            cells = state.cells[used]
            totals, width = state.totals[used], cells.shape[1]
            self.set_beta(self._moved(state.beta[0], beta, cells[cells > 0], totals, width))

    def _moved(
        self, weight: float, prior: Weights, cells: np.ndarray, totals: np.ndarray, width: int
    ) -> float:
        """Move the one weight of a table `width` wide, given its non-zero cells and row totals."""
        counts, repeats = np.unique(cells, return_counts=True)
        scales = np.repeat([1.0, width], [counts.size, totals.size])
        factors = scales, np.append(counts, totals), np.append(repeats, -np.ones(totals.size))
        density = UrnDensity(float(prior.shape), float(prior.rate), 0.0, *factors)
        return np.exp(slice_sample(density, np.log(weight), self.state.stream))

    def is_full(self) -> bool:
        """Tell whether a restaurant has no empty table, although some rows share one."""
        sizes, free = self.state.sizes, self.state.labels[self.state.free]
        return bool(self.state.restaurant and sizes.all() and (sizes[free] > 1).any())

    def logp(self) -> float:
        """Return the log probability of the labels, and of the rows as sequences."""
        sizes, gamma = self.state.sizes, self.state.gamma
        if self.state.restaurant:
            used, most = sizes[sizes > 0], sizes.size
            logp = gammaln(used).sum() + used.size * np.log(gamma[0])
            logp += gammaln(most - used.size + 1) - gammaln(most + 1)
            logp += gammaln(gamma[0]) - gammaln(gamma[0] + sizes.sum())
        else:
            logp = clusters.dense_logp(sizes[None], np.append(gamma, gamma.sum()))
        return float(logp + self._log_likelihood())

    def evidence(self) -> float:
        """Return `logp` with the shares integrated out, by which to compare starts."""
        return self.logp()

    def _log_likelihood(self) -> float:
        return clusters.dense_logp(self.state.cells, self.state.beta)


class OverdispersedChain(ClusterChain):
    """The state of a mixture with Dirichlet-multinomial components.

    A transition draws the tables. Given those, the shares are integrated out while labels and
    weights move, and a new alpha ends the turn.
    """

    def __init__(self, model: ClusterModel) -> None:
        super().__init__(model)
        state = self.state
        self._counts, self._widths = state.counts.copy(), np.diff(state.indptr)
        self._room = np.empty((2, state.sizes.size * self._widths.max()))
        self.log_alpha = np.zeros(state.cells.shape)
        self._alpha = np.exp(self.log_alpha)
        self._cell_room = np.empty((3, state.counts.size + state.labels.size))

    def set_log_alpha(self, log_alpha: np.ndarray) -> None:
        """Take the log of each component's alpha, which itself may underflow."""
        self.log_alpha, self._alpha = log_alpha, np.exp(log_alpha)
        self.state.concentrations[:] = self._alpha.sum(axis=1)

    def advance(self, rng: np.random.Generator, jump: bool, weights: bool = True) -> int:
        """Move the labels and alpha, with or without jumps, and return how many were accepted."""
        self._rescale(rng)
        self._draw_tables(rng)
        seating.reseat(self.state, self._counts, self._room)
        accepted = 0
        if jump:
            clusters.sweep(self.state)
            accepted = self.try_jumps()
        if weights:
            self._update_weights()
        self._draw_alpha(rng)
        return accepted

    def settle(self, rng: np.random.Generator) -> None:
        """Update everything but the labels."""
        self._draw_tables(rng)
        self._update_weights()
        self._draw_alpha(rng)

    def _at_cells(self) -> np.ndarray:
        """Return the alpha at each cell of the data."""
        starts = (self.state.labels * self._alpha.shape[1]).repeat(self._widths)
        return self._alpha.take(starts + self.state.columns)

    def _log_likelihood(self) -> float:
        terms, norms = self._at_cells(), self.state.concentrations[self.state.labels]
        seating.log_risings(terms, self._counts.astype(float))
        seating.log_risings(norms, self.state.lengths)
        return terms.sum() - norms.sum()

    def evidence(self) -> float:
        """Estimate that, by the prior density of the shares over their density given the tables."""
        state = self.state
        log_shares = self.log_alpha - np.log(state.concentrations)[:, None]
        return self.logp() + super()._log_likelihood() - np.vdot(state.cells, log_shares)

    def _rescale(self, rng: np.random.Generator) -> None:
        """Move each concentration without the tables, which hold it back if it is large."""
        self._seed(rng)
        shifts = np.zeros(len(self._alpha))
        seating.rescale(self.state, self._alpha, self._counts, self._cell_room, shifts)
        self.set_log_alpha(self.log_alpha + shifts[:, None])

    def _draw_tables(self, rng: np.random.Generator) -> None:
        self._seed(rng)
        seating.draw_tables(self._at_cells(), self._counts, self.state.counts, self.state.stream)
        clusters.recount(self.state)

    def _draw_alpha(self, rng: np.random.Generator) -> None:
        state, concentrations = self.state, self.state.concentrations
        rows = state.labels, state.lengths, state.totals, np.empty((3, state.labels.size))
        update_concentrations(concentrations, *rows, state.stream)
        # Gamma(a) is Gamma(a + 1) * exp(-E / a), whose log cannot underflow.
        a = state.cells + state.beta[:-1]
        logs = np.log(rng.standard_gamma(a + 1)) - rng.standard_exponential(a.shape) / a
        logs -= logs.max(axis=1, keepdims=True)
        self.set_log_alpha(logs + np.log(concentrations / np.exp(logs).sum(axis=1))[:, None])
