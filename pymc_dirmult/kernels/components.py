"""Exact updates of Dirichlet weights and of concentrations, given the labels."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from pymc_dirmult.kernels.special import rising_in_lockstep
from pymc_dirmult.kernels.stream import exponential, inner, kernel, uniform

_MOST_STEPS = 32
_LEAST = np.finfo(float).tiny


class UrnDensity(NamedTuple):
    """The conditional density of a Dirichlet weight or a concentration, x.

    It is ``x ** (shape - 1) * exp(-rate * x) * (1 + x) ** -tail``, times the rising factorial of
    ``scales[i] * x`` at ``counts[i]``, to the power ``powers[i]``, for each ``i``.
    """

    shape: float
    rate: float
    tail: float
    scales: np.ndarray
    counts: np.ndarray
    powers: np.ndarray


@njit(error_model="numpy", fastmath={"reassoc"}, _nrt=False, no_cpython_wrapper=True)
def _log_factors(density: UrnDensity, x: float) -> float:
    """Add up the logs of the rising factorials, in any order, so that the loop is vectorised."""
    total = 0.0
    for i in range(density.counts.size):
        a = density.scales[i] * x
        term = rising_in_lockstep(a, density.counts[i])[0]
        total += density.powers[i] * term if a > _LEAST else math.nan
    return total


@inner
def _log_density(density: UrnDensity, log_x: float) -> float:
    """Return the log density of ``log(x)``, but for a constant; or NaN if a weight underflows."""
    x = math.exp(log_x)
    logp = density.shape * log_x - density.rate * x - density.tail * math.log1p(x)
    return logp + _log_factors(density, x)


@kernel
def slice_sample(density: UrnDensity, log_x: float, stream: np.ndarray) -> float:
    """Move ``log(x)`` by slice sampling, stepping out and then shrinking (Neal 2003)."""
    level = _log_density(density, log_x) - exponential(stream)
    if not math.isfinite(level):
        return log_x
    left, steps = log_x - uniform(stream), int(_MOST_STEPS * uniform(stream))
    right = left + 1.0
    for _ in range(steps):
        if not _log_density(density, left) > level:
            break
        left -= 1.0
    for _ in range(_MOST_STEPS - 1 - steps):
        if not _log_density(density, right) > level:
            break
        right += 1.0
    while True:
        trial = left + (right - left) * uniform(stream)
        if _log_density(density, trial) >= level:
            return trial
        left, right = (trial, right) if trial < log_x else (left, trial)


@kernel
def slice_each(
    logs: np.ndarray,
    shapes: np.ndarray,
    rates: np.ndarray,
    starts: np.ndarray,
    scales: np.ndarray,
    counts: np.ndarray,
    powers: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Move the logs of independent weights. The factors of weight ``k`` begin at ``starts[k]``."""
    for k in range(logs.size):
        own = slice(starts[k], starts[k + 1])
        density = UrnDensity(shapes[k], rates[k], 0.0, scales[own], counts[own], powers[own])
        logs[k] = slice_sample(density, logs[k], stream)


@inner
def prior_concentration(stream: np.ndarray) -> float:
    """Draw the concentration that goes with ``rho ~ Uniform(0, 1)``."""
    return max((1.0 - uniform(stream)) ** -2.0 - 1.0, 1e-16)


@kernel
def update_concentrations(
    concentrations: np.ndarray,
    labels: np.ndarray,
    lengths: np.ndarray,
    tables: np.ndarray,
    room: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Move each component's concentration, given its rows' lengths and its number of tables.

    `room` has shape (3, rows).
    """
    for k in range(concentrations.size):
        n = 0
        for row in range(labels.size if tables[k] else 0):
            if labels[row] == k:
                room[0, n], room[1, n], room[2, n] = 1.0, lengths[row], -1.0
                n += 1
        if not n:
            concentrations[k] = prior_concentration(stream)
            continue
        density = UrnDensity(1.0 + tables[k], 0.0, 1.5, room[0][:n], room[1][:n], room[2][:n])
        concentrations[k] = math.exp(slice_sample(density, math.log(concentrations[k]), stream))


@njit(cache=True, error_model="numpy")
def sample_crp_assignments(
    gamma: np.ndarray, uniforms: np.ndarray, keys: np.ndarray, previous: np.ndarray
) -> np.ndarray:
    """Continue a Chinese restaurant process, given that it has at most ``keys.size`` clusters.

    Returns one assignment for each of `uniforms`, to follow the `previous` assignments. New
    clusters take the unused indices in the order of their `keys`.
    """
    start, max_count, weight = previous.size, keys.size, gamma[0]
    end = start + uniforms.size
    assignments = np.concatenate((previous, np.empty(uniforms.size)))
    is_used = np.zeros(max_count, np.bool_)
    for assignment in previous:
        if not 0 <= assignment < max_count:
            raise IndexError("Assignments must lie between 0 and `max_k` - 1.")
        is_used[int(assignment)] = True
    order = np.argsort(keys)
    indices = np.concatenate((order[is_used[order]], order[~is_used[order]]))
    # log_valid[i, c]: the log probability that assignments i, i + 1, ... stay within the limit,
    # given c clusters before them.
    log_valid = np.zeros((end + 1, max_count + 2))
    log_valid[:, max_count + 1] = -np.inf
    for i in range(end - 1, max(start - 1, 0), -1):
        log_new, log_existing = math.log(weight / (weight + i)), math.log(i / (weight + i))
        for count in range(1, max_count + 1):
            log_valid[i, count] = np.logaddexp(
                log_new + log_valid[i + 1, count + 1], log_existing + log_valid[i + 1, count]
            )
    count = int(is_used.sum())
    for i in range(start, end):
        log_ratio = log_valid[i + 1, count] - log_valid[i, count]
        existing_probability = i / (weight + i) * math.exp(log_ratio) if i else 0.0
        uniform = uniforms[i - start]
        if uniform < existing_probability or count == max_count:
            assignments[i] = assignments[min(int(uniform / existing_probability * i), i - 1)]
        else:
            assignments[i] = indices[count]
            count += 1
    return assignments[start:]
