"""Integrals of a species-sampling prior, by adaptive trapezoidal quadrature.

Category weights ``g`` are a Poisson process with intensity proportional to
``g ** (weight - 1) * exp(-g)``, whose rate varies between blocks with a gamma distribution. The
probability that ``M`` draws from the normalised weights fall in ``K`` categories is proportional to
the integral over ``x = log(t)`` of::

    exp(M * x - (K * weight + M) * log(1 + t)) * (1 + rate * psi) ** -(shape + K)

where ``psi = (1 - (1 + t) ** -weight) / weight`` is the Laplace exponent of the process.
"""

import math

import numpy as np

from pymc_dirmult.kernels.special import exact

# The increments of (K, M) at which each integral is evaluated. They give two moments of the
# proportion of all unobserved categories.
_OFFSETS = ((0, 0), (1, 1), (1, 2), (2, 2))

_MAX_LOG_DROP = 14.0
_MAX_NODE_COUNT = 200
_MAX_NEWTON_STEPS = 60
# A larger variance belongs to a proportion that is too small to matter.
_MAX_LOG_VARIANCE = 1.25
# `psi` is 0 / 0 at a weight of zero.
_MIN_WEIGHT = 1e-9
# The relative step of central differences, and the output column and sign of each evaluation.
_STEP = 1e-4
_STENCIL = ((0, 0), (1, 1), (1, -1), (2, 1), (2, -1), (3, 1), (3, -1))

type Triple = tuple[float, float, float]


@exact
def _compute_terms(x: float, weight: float, rate: float) -> tuple[float, float, float, float]:
    """Return ``log(1 + t)``, ``t / (1 + t)``, ``psi`` and the hazard.

    The hazard is the derivative of ``log(1 + rate * psi)`` in ``log(1 + t)``.
    """
    t = math.exp(x)
    depth = math.log1p(t)
    decrement = math.expm1(-weight * depth)
    psi = -decrement / weight
    return depth, t / (1 + t), psi, rate * (1 + decrement) / (1 + rate * psi)


@exact
def _find_mode(
    weight: float, rate: float, shape: float, category_count: float, draw_count: float
) -> tuple[float, float]:
    """Return the mode of the integrand in ``x`` and its curvature, by bracketed Newton steps."""
    lower, upper = -60.0, 60.0
    x, curvature = math.log(draw_count / category_count), 1.0
    for _ in range(_MAX_NEWTON_STEPS):
        _, fraction, _, hazard = _compute_terms(x, weight, rate)
        unobserved_weight = (shape + category_count) * hazard
        total_weight = draw_count + category_count * weight + unobserved_weight
        slope = draw_count - fraction * total_weight
        curvature = fraction * (1 - fraction) * total_weight
        curvature -= fraction**2 * unobserved_weight * (weight + hazard)
        if slope**2 < 0.01 * curvature:
            break
        if slope > 0:
            lower = x
        else:
            upper = x
        x += slope / max(curvature, abs(slope) / 2)
        if not lower < x < upper:
            x = (lower + upper) / 2
    return x, curvature


@exact
def _integrate(
    parameters: Triple, category_count: float, draw_count: float, out: np.ndarray
) -> None:
    """Fill the zeros of `out`, shape (offsets, 4), with log integrals and their derivatives.

    Each integral is multiplied by ``rate`` for each category that its offset adds.
    """
    weight, rate, shape = parameters[0], math.exp(parameters[1]), parameters[2]
    mode, curvature = _find_mode(weight, rate, shape, category_count, draw_count)
    spacing = 1 / math.sqrt(max(curvature, 1.0))
    peak = 0.0
    for direction in (1, -1):
        for node in range(direction < 0, _MAX_NODE_COUNT):
            x = mode + direction * node * spacing
            depth, fraction, psi, hazard = _compute_terms(x, weight, rate)
            log_base = math.log1p(rate * psi)
            log_value = draw_count * (x - depth) - category_count * weight * depth
            log_value -= (shape + category_count) * log_base
            peak = log_value if node == 0 else peak
            if not log_value > peak - _MAX_LOG_DROP:
                break
            value = math.exp(log_value - peak)
            rate_slope = rate * psi / (1 + rate * psi)
            weight_slope = (depth * hazard - rate_slope) / weight
            for index, (new_categories, new_draws) in enumerate(_OFFSETS):
                term = value * hazard**new_categories * fraction**new_draws
                categories = category_count + new_categories
                out[index, 0] += term
                out[index, 1] -= term * (categories * depth + (shape + categories) * weight_slope)
                out[index, 2] += term * (new_categories - (shape + categories) * rate_slope)
                out[index, 3] -= term * log_base
    for index in range(len(_OFFSETS)):
        total = max(out[index, 0], 1e-300)
        out[index, 0] = math.log(total * spacing) + peak
        for column in range(1, 4):
            out[index, column] /= total


@exact
def _convert_hyperparameters(hyperparameters: Triple, means: tuple[float, float]) -> Triple:
    """Return the weight, the log rate and the shape.

    The log richness is relative to the one that yields the mean number of categories from the mean
    number of draws, which are `means`. It is then nearly independent of the weight.
    """
    weight, log_richness, dispersion = hyperparameters
    category_count, draw_count = means
    weight = _MIN_WEIGHT if abs(weight) < _MIN_WEIGHT else weight
    log_ratio = math.log((draw_count + 1) / category_count)
    depth = 2 * log_ratio
    # Secant steps towards expm1(depth) / psi = draws / categories.
    for _ in range(3):
        depth *= log_ratio / math.log(weight * math.expm1(depth) / -math.expm1(-weight * depth))
    psi = -math.expm1(-weight * depth) / weight
    return weight, log_richness + math.log(dispersion / psi), category_count / dispersion


@exact
def _match_moments(mean: float, variance: float) -> Triple:
    """Return (a, b, c) such that ``exp(a + b * z - c * z**2)`` of a standard normal has `mean`.

    It also has about that variance, and a gamma's skewness. Unlike a gamma it is bounded, which
    keeps the expansion integrable however far the number of draws is from ``M``.
    """
    log_variance = math.log1p(variance / mean**2)
    log_variance /= (1 + (log_variance / _MAX_LOG_VARIANCE) ** 4) ** 0.25
    log_sd = math.sqrt(log_variance)
    peak = 3 / log_sd
    precision = log_sd / (math.sqrt(peak**2 + 0.5) - 1.45 * log_sd)
    slope = precision * peak
    intercept = math.log(mean) + (math.log1p(precision) - slope**2 / (1 + precision)) / 2
    return intercept, slope, precision / 2


@exact
def _compute_expansion(
    parameters: Triple, category_count: float, draw_count: float, log_integrals: np.ndarray
) -> tuple[float, float, float, float]:
    """Return the four quantities of `expand_species_prior`, from the integrals at `_OFFSETS`."""
    weight, log_rate, shape = parameters
    total_shape = shape + category_count
    log_factor = log_integrals[0] + category_count * (log_rate - math.lgamma(1 + weight))
    log_factor += math.lgamma(total_shape) - math.lgamma(shape)
    log_factor += math.lgamma(category_count * weight + draw_count) - math.lgamma(draw_count)
    # The probabilities that the next draw, and the next two, are of unobserved categories.
    mean = total_shape * math.exp(log_integrals[1] - log_integrals[0]) / draw_count
    same_category = (1 + weight) * math.exp(log_integrals[2] - log_integrals[0])
    two_categories = (total_shape + 1) * math.exp(log_integrals[3] - log_integrals[0])
    square = total_shape * (same_category + two_categories) / (draw_count * (draw_count + 1))
    variance = math.log1p(max(square - mean**2, 1e-30) / (1 - mean) ** 2)
    intercept, slope, curvature = _match_moments(variance / 2 - math.log1p(-mean), variance)
    return log_factor, intercept, slope, curvature


@exact
def expand_species_prior(
    hyperparameters: np.ndarray,
    category_counts: np.ndarray,
    draw_counts: np.ndarray,
    frequencies: np.ndarray,
) -> np.ndarray:
    """Expand the prior to second order in the number of draws, for each pair of ``K`` and ``M``.

    Parameters
    ----------
    hyperparameters : ndarray, shape (3,)
        The weight, the log richness, and the dispersion: the mean ``K`` over the gamma's shape.
    category_counts, draw_counts, frequencies : ndarray, shape (pairs,)
        ``K``, ``M``, and the number of blocks that have them.

    Returns
    -------
    ndarray, shape (pairs, 4, 4)
        Four quantities, each followed by its derivatives in `hyperparameters`: the log factor of
        the observed proportions' density, and the coefficients of `_match_moments` for
        ``-log(1 - unobserved proportion)``. The closed-form steps are differentiated by central
        differences.
    """
    block_count, category_total, draw_total = 0.0, 0.0, 0.0
    for pair, frequency in enumerate(frequencies):
        block_count += frequency
        category_total += frequency * category_counts[pair]
        draw_total += frequency * draw_counts[pair]
    means = category_total / block_count, draw_total / block_count
    weight, log_richness, dispersion = hyperparameters[0], hyperparameters[1], hyperparameters[2]
    center = _convert_hyperparameters((weight, log_richness, dispersion), means)
    steps = _STEP * (1 + weight), _STEP, _STEP * dispersion
    integrals = np.zeros((frequencies.size, len(_OFFSETS), 4))
    for pair in range(frequencies.size):
        _integrate(center, category_counts[pair], draw_counts[pair], integrals[pair])

    expansions, log_integrals = np.zeros((frequencies.size, 4, 4)), np.empty(len(_OFFSETS))
    for column, sign in _STENCIL:
        step = sign * steps[column - 1]
        shifted = (
            weight + step * (column == 1),
            log_richness + step * (column == 2),
            dispersion + step * (column == 3),
        )
        parameters = _convert_hyperparameters(shifted, means)
        for pair in range(frequencies.size):
            for index in range(len(_OFFSETS)):
                log_integrals[index] = integrals[pair, index, 0]
                for axis in range(3):
                    change = parameters[axis] - center[axis]
                    log_integrals[index] += integrals[pair, index, 1 + axis] * change
            counts = category_counts[pair], draw_counts[pair]
            for row, value in enumerate(_compute_expansion(parameters, *counts, log_integrals)):
                expansions[pair, row, column] += value / (2 * step) if column else value
    return expansions
