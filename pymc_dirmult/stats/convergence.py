"""Checks that the draws can stand for the posterior."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_dirmult.results.format import approximation_of, get_group
from pymc_dirmult.stats.chains import MIN_DRAWS, every_draw, in_batches, rhat_and_ess
from pymc_dirmult.stats.findings import Finding, Fit, counted
from pymc_dirmult.stats.summary import by_element, element_names, select_default_names

_ESS_PER_CHAIN = 100
_LONGER = "Run longer chains with draws= and tune=."


def check_transitions(fit: Fit) -> Iterator[Finding]:
    """Find divergences, and trajectories that NUTS cut short."""
    if "sample_stats" not in fit.result:
        return
    stats = every_draw(fit.result, "sample_stats")
    if "diverging" in stats and (count := int(stats["diverging"].sum())):
        yield Finding(
            "divergences",
            "warning",
            f"{counted(count, 'draw', 'draws')} of {stats['diverging'].size:,} diverged, so part "
            "of the posterior may be missing.",
            "Sample again with target_accept=0.95, or use narrower priors.",
            value=count,
        )
    for name in {"maxdepth_reached", "reached_max_treedepth"}.intersection(stats):
        if (share := float(stats[name].mean())) > 0.05:
            yield Finding(
                "tree_depth",
                "note",
                f"{share:.0%} of the draws reached the largest tree depth, which slows mixing.",
                "Use narrower priors, or reparameterise the model.",
                value=share,
            )


def check_approximation(fit: Fit) -> Iterator[Finding]:
    """Say that a variational fit is one, and whether it stopped early."""
    if (approximation := approximation_of(fit.result)) is None:
        return
    method, iterations = approximation.attrs["method"], approximation.attrs["iterations"]
    if not approximation.attrs["converged"]:
        yield Finding(
            "not_converged",
            "warning",
            f"The {method} fit stopped after {counted(iterations, 'iteration', 'iterations')}, "
            "without converging.",
            "Raise max_iter, and see pdm.plot_objective.",
            value=iterations,
        )
    yield Finding(
        "approximate",
        "note",
        f"This is a variational approximation ({method}) around one mode. Its intervals tend to be "
        "too narrow, and any learned alpha or beta is a point estimate.",
        "For the exact posterior, call pdm.sample(model, initvals=result).",
    )


def check_mixing(fit: Fit) -> Iterator[Finding]:
    """Find chains that disagree, or that hold too little information."""
    if "sample_stats" not in fit.result and fit.result["posterior"].sizes["chain"] == 1:
        return  # Independent draws from an approximation.
    draws, thinned = _select_checked_draws(fit)
    if not (draws or thinned):
        return
    n_chains, n_draws = ((draws or thinned).sizes[dim] for dim in ("chain", "draw"))
    if n_draws < MIN_DRAWS:
        message = f"Convergence cannot be judged from {counted(n_draws, 'draw', 'draws')} a chain."
        yield Finding("ess", "warning", message, _LONGER)
        return
    if n_chains == 1:
        message = "There is one chain, so R-hat can compare only its two halves."
        yield Finding("one_chain", "note", message, "Sample four chains.")
    statistics = [in_batches(rhat_and_ess, by_element(each)) for each in draws.values()]
    # The effective sample size of thinned draws would measure only the thinning.
    statistics += [in_batches(rhat_and_ess, by_element(x)) * [1, np.nan] for x in thinned.values()]
    rhat, ess = np.concatenate(statistics).T
    # The largest of thousands of R-hats passes 1.01 by chance.
    limit = 1.01 + 0.01 * max(0.0, np.log10(rhat.size / 100))
    if labels := _worst([draws, thinned], rhat - limit):
        yield Finding(
            "rhat",
            "warning",
            f"The chains disagree: R-hat is {np.nanmax(rhat):.3f} for {labels[0]}, and above "
            f"{limit:.3g} for {len(labels):,} of {counted(rhat.size, 'quantity', 'quantities')}.",
            f"{_LONGER} If that does not help, look for several modes with arviz.plot_trace.",
            labels,
            np.nanmax(rhat),
        )
    if labels := _worst([draws, thinned], _ESS_PER_CHAIN * n_chains - ess):
        yield Finding(
            "ess",
            "warning",
            f"The effective sample size is {np.nanmin(ess):.0f} for {labels[0]}, and below "
            f"{_ESS_PER_CHAIN} a chain for {len(labels):,} of "
            f"{counted(ess.size, 'quantity', 'quantities')}.",
            _LONGER,
            labels,
            np.nanmin(ess),
        )


def _select_checked_draws(fit: Fit) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the variables to check: those with all draws, and those with only thinned draws.

    Collapsed assignments are checked together, by their log probability.
    """
    posterior, roles = every_draw(fit.result, "posterior"), fit.spec.roles
    names = [name for name in select_default_names(posterior, fit.spec) if posterior[name].size]
    if roles.get("pi") in names and roles.get("concentration") in names:
        names = [name for name in names if name != roles.get("alpha")]
    draws = posterior[names]
    if "collapsed_logp" in get_group(fit.result, "sample_stats"):
        draws["collapsed_logp"] = every_draw(fit.result, "sample_stats")["collapsed_logp"]
    thinned = get_group(fit.result, "posterior")
    names = [name for name in select_default_names(thinned, fit.spec) if name not in posterior]
    return draws, thinned[names if thinned.sizes["draw"] >= MIN_DRAWS else []]


def _worst(datasets: list[xr.Dataset], excess: np.ndarray) -> tuple[str, ...]:
    """Name the elements of `datasets` whose `excess` is positive, from the largest down."""
    (bad,) = np.nonzero(excess > 0)
    if not bad.size:
        return ()
    names = [name for draws in datasets for name in element_names(draws)]
    return tuple(names[i] for i in bad[np.argsort(-excess[bad])])
