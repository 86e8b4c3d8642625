"""Checks of a fit with latent labels that do not depend on the components' names."""

from collections.abc import Iterator

import numpy as np

from pymc_dirmult.results.align import compute_aligned_stats
from pymc_dirmult.stats.chains import MIN_DRAWS, rhat_and_ess
from pymc_dirmult.stats.findings import Finding, Fit

_LABEL_FREE = ["collapsed_logp", "label_entropy", "largest_share"]


def check_labels(fit: Fit) -> Iterator[Finding]:
    """Find chains in different modes, and give R-hat and ESS of label-free quantities."""
    if "sample_stats" not in fit.result.children:
        return
    stats = fit.result["sample_stats"].to_dataset()
    if "mode" not in stats and "collapsed_logp" in stats and fit.model:
        stats = compute_aligned_stats(fit.result, fit.model)
    modes = stats["mode"].isel(draw=0) if "mode" in stats else None
    if modes is not None and (found := np.unique(modes)).size > 1:
        chains = [modes["chain"].to_numpy()[modes.to_numpy() == each].tolist() for each in found]
        yield Finding(
            "modes",
            "warning",
            f"The chains found {found.size} different modes: chains {', '.join(map(str, chains))}, "
            "the most probable first. Summaries of components use only the first.",
            "Trust what the modes share, and compare them with result.sel(chain=[...]). Fewer "
            "components or a longer warm-up may bring them together.",
            tuple(map(tuple, chains)),
            found.size,
        )
    if "reached_max_k" in stats and (share := float(stats["reached_max_k"].mean())) > 0.01:
        yield Finding(
            "max_k",
            "warning",
            f"{share:.0%} of the draws have as many clusters as the model has room for.",
            "Raise max_k. If the components are multinomial, rows that vary more than they allow "
            "get clusters of their own: use component='dirichlet-multinomial'.",
            value=share,
        )
    if modes is not None and stats.sizes["draw"] >= MIN_DRAWS:
        names = [name for name in _LABEL_FREE if name in stats and stats[name].ndim == 2]
        traces = np.array([stats[name].transpose("chain", "draw") for name in names], float)
        yield _label_free(names, traces)


def _label_free(names: list[str], traces: np.ndarray) -> Finding:
    varies = np.ptp(traces, axis=(1, 2)) > 0
    with np.errstate(invalid="ignore", divide="ignore"):
        rhat, ess = rhat_and_ess(traces).T
    # Chains that each stand still, in different places, have no variance within them.
    rhat = np.where(varies, np.nan_to_num(rhat, nan=np.inf, posinf=np.inf), 1.0)
    parts = [
        f"{name} has R-hat {r:.3f} and ESS {e:,.0f}" if moves else f"{name} never changes"
        for name, r, e, moves in zip(names, rhat, ess, varies, strict=True)
    ]
    return Finding(
        "label_free",
        "note",
        f"Whatever the components are called: {'; '.join(parts)}.",
        "Run longer chains." if rhat.max() > 1.01 else "On these the chains agree.",
        tuple(names[i] for i in np.argsort(-rhat)),
        rhat.max(),
    )
