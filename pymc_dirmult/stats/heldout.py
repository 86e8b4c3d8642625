"""New documents under given topics, on plain arrays, so that any library's fit can be scored."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from pymc_dirmult.kernels.draws import dirichlet
from pymc_dirmult.kernels.fold_in import fold_in, random_half

BURN_IN, SWEEPS = 20, 100


def topic_shares(
    phi: np.ndarray, alpha: np.ndarray | float, counts: sparse.csr_array, seed: int = 0
) -> np.ndarray:
    """Return the posterior mean of theta for each row, with `phi`, (topics, words), held fixed."""
    shares = _parameters(phi, alpha, counts, SWEEPS, seed)
    return shares / shares.sum(axis=1, keepdims=True)


def draw_topic_shares(
    phi: np.ndarray, alpha: np.ndarray, counts: sparse.csr_array, rng: np.random.Generator
) -> np.ndarray:
    """Draw theta for each row, with `phi` held fixed."""
    return dirichlet(_parameters(phi, alpha, counts, 0, int(rng.integers(2**62))), rng)


def _parameters(
    phi: np.ndarray, alpha: np.ndarray | float, counts: sparse.csr_array, sweeps: int, seed: int
) -> np.ndarray:
    if phi.shape[1] != counts.shape[1]:
        raise ValueError(f"The topics have {phi.shape[1]} words, and the counts {counts.shape[1]}.")
    alpha = np.array(np.broadcast_to(alpha, len(phi)), np.float64)
    return alpha + fold_in(*csr_fields(counts), phi.T, alpha, BURN_IN, sweeps, seed)


def completion_scores(
    fits: Iterable[tuple[np.ndarray, np.ndarray | float]], counts: sparse.csr_array, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Score half of each document's tokens, with its topic shares inferred from the other half.

    `fits` holds pairs of phi and alpha, over which each token's probability is averaged. The
    results are the log probability of each document's scored tokens, and their number.
    """
    whole = sparse.csr_array(counts, dtype=np.int64, copy=True)
    whole.sum_duplicates()
    whole.eliminate_zeros()
    shown = whole.copy()
    shown.data = random_half(*csr_fields(whole), seed)
    hidden = (whole - shown).tocoo()
    probabilities = []
    for phi, alpha in fits:
        theta = topic_shares(phi, alpha, shown, seed)
        terms = (theta[hidden.row, k] * phi[k, hidden.col] for k in range(len(phi)))
        probabilities.append(sum(terms))
    with np.errstate(divide="ignore"):
        logs = hidden.data * np.log(np.mean(probabilities, axis=0))
    return np.bincount(hidden.row, logs, whole.shape[0]), hidden.sum(axis=1)


def as_perplexity(log_probabilities: np.ndarray, tokens: np.ndarray) -> float:
    """Return the inverse of the geometric mean probability of a token."""
    if not tokens.any():
        raise ValueError("The held-out rows have no counts to score. Pass rows that are not empty.")
    return float(np.exp(-log_probabilities.sum() / tokens.sum()))


def completion_perplexity(
    phi: np.ndarray, alpha: np.ndarray | float, counts: sparse.csr_array, seed: int = 0
) -> float:
    """Return the perplexity of held-out documents by document completion (Wallach et al. 2009).

    Parameters
    ----------
    phi : ndarray, shape (topics, words)
        Each row sums to one.
    alpha : float or ndarray, shape (topics,)
        The prior of a document's topic shares.
    counts : sparse matrix, shape (documents, words)
    seed : int
        Together with a document's words, it decides how the document is halved.
    """
    return as_perplexity(*completion_scores([(phi, alpha)], counts, seed))


def csr_fields(counts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ``indptr``, ``indices`` and ``data`` in the one type that kernels are compiled for."""
    indptr, indices, data = counts.indptr, counts.indices, counts.data
    return indptr.astype(np.int64), indices.astype(np.int64), data.astype(np.int64)
