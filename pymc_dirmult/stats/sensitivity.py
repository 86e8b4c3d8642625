"""The check of how much the ICC owes to its prior."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from scipy import special

from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.rewrite.evaluate import flat_draws
from pymc_dirmult.stats.chains import in_batches, mcse_mean
from pymc_dirmult.stats.digest import evenly_spaced
from pymc_dirmult.stats.findings import Finding, Fit, listing
from pymc_dirmult.stats.implied import average_group
from pymc_dirmult.stats.prior import log_priors

# ArviZ's powers and threshold (Kallioinen et al. 2024).
_POWERS, _SENSITIVE = (0.99, 1.01), 0.05


def check_prior(fit: Fit) -> Iterator[Finding]:
    """Find priors to which the ICC is sensitive, by power scaling."""
    posterior = posterior_of(fit.result)
    if not fit.informative or posterior.sizes["draw"] < 50:
        return
    if "log_prior" in fit.result:
        densities = fit.result["log_prior"].to_dataset()
    elif fit.model is not None:
        densities = log_priors(posterior, fit.model)
    else:
        message = "Prior sensitivity was not checked, since the result does not hold its prior."
        yield Finding("skipped", "note", message, "Pass model=, or sample with pdm.sample.")
        return
    icc = _icc_draws(fit)
    found = {
        name: min(_sensitivity(icc, each) for each in _log_densities(densities[name], posterior))
        for name in densities
        if name in posterior
    }
    if names := sorted((k for k in found if found[k] > _SENSITIVE), key=lambda k: -found[k]):
        value = found[names[0]]
        labels = list(dict.fromkeys(fit.spec.auxiliary.get(str(name), name) for name in names))
        yield Finding(
            "prior_sensitivity",
            "note",
            f"The ICC depends on the prior for {listing(labels)}: its power-scaling sensitivity "
            f"is {value:.2f}, and ArviZ's threshold is {_SENSITIVE}.",
            "Compare prior and posterior with plot_overdispersion. Unless you can defend that "
            "prior, fit again with a wider one, and report both.",
            tuple(labels),
            value,
        )


def _icc_draws(fit: Fit) -> np.ndarray:
    """Return the draws of the ICC, or of up to 50 of them, shaped (ICCs, chains, draws)."""
    posterior, first = posterior_of(fit.result), fit.tables[0]
    if "icc" in fit.parameters:
        icc = flat_draws(fit.parameters["icc"]).reshape(first.table.n_draws, -1).T
        icc = icc[evenly_spaced(len(icc), 50)]
    else:
        icc = average_group(first)[0]
    return icc.reshape(-1, posterior.sizes["chain"], posterior.sizes["draw"])


def _log_densities(density: xr.DataArray, posterior: xr.Dataset) -> list[np.ndarray]:
    """Return a prior's log density in each set of coordinates in which it may count as vague.

    Power scaling depends on coordinates, and a positive number may be vague in itself or in its
    log. Shares are judged in log ratios alone: in themselves, a Dirichlet(1/K) is improper at
    powers just above one, while the informative Dirichlet(1) is flat.
    """
    values = flat_draws(posterior[density.name]).reshape(density.shape[0], density.shape[1], -1)
    stored = density.to_numpy().reshape(*values.shape[:2], -1).sum(axis=-1)
    if values.min() <= 0:
        return [stored]
    in_logs = stored + np.log(values).sum(axis=-1)
    return [in_logs] if np.ptp(values.sum(axis=-1)) < 1e-8 else [stored, in_logs]


def _sensitivity(icc: np.ndarray, log_density: np.ndarray) -> float:
    """Return the largest sensitivity of any ICC that Monte Carlo error does not explain."""
    if not np.isfinite(log_density).all() or np.ptp(log_density) < 1e-9:
        return 0.0
    products = (icc - icc.mean(axis=(1, 2), keepdims=True)) * (log_density - log_density.mean())
    icc = icc[abs(products.mean(axis=(1, 2))) > 4 * in_batches(mcse_mean, products)]
    if not len(icc):
        return 0.0
    draws = icc.reshape(len(icc), -1)
    order, sense = draws.argsort(), np.zeros(len(draws))
    gaps = np.diff(np.take_along_axis(draws, order, axis=1))
    for power in _POWERS:
        # Powers this close to one give weights that need no smoothing.
        weights = special.softmax((power - 1) * log_density.ravel())[order]
        both = _distance(gaps, weights), _distance(gaps[:, ::-1], weights[:, ::-1])
        sense += np.maximum(*both) / abs(np.log2(power)) / 2
    return float(sense.max())


def _distance(gaps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the cumulative Jensen-Shannon distance of each row of draws from itself, weighted.

    The draws are in order, with these `gaps`. ArviZ finds the same for one row at a time.
    """
    plain, weighted = np.arange(1, gaps.shape[1] + 1) / weights.shape[1], weights[:, :-1].cumsum(1)
    middle = (plain + weighted) / 2
    terms = plain * np.log2(plain / middle)
    terms += weighted * np.log2(np.maximum(weighted / middle, 1e-300))
    return np.sqrt(np.maximum(np.vecdot(gaps, terms), 0) / (2 * np.vecdot(gaps, middle)))
