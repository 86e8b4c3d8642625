"""`diagnose`, and the checks that `sample` runs."""

import logging
from collections.abc import Callable, Iterable, Iterator

import pymc as pm
import xarray as xr

from pymc_dirmult.results.pairing import check_pair
from pymc_dirmult.results.storage import table_dims
from pymc_dirmult.stats.convergence import check_approximation, check_mixing, check_transitions
from pymc_dirmult.stats.digest import digests_if_any, evident_tables
from pymc_dirmult.stats.dispersion import check_blocks, check_dispersion
from pymc_dirmult.stats.findings import Diagnosis, Finding, Fit
from pymc_dirmult.stats.misfit import check_categories, check_groups
from pymc_dirmult.stats.modes import check_labels
from pymc_dirmult.stats.purchases import check_purchases
from pymc_dirmult.stats.sensitivity import check_prior

_log = logging.getLogger(__name__)

type Check = Callable[[Fit], Iterable[Finding]]


def check_has_table(fit: Fit) -> Iterator[Finding]:
    """Say when a table of counts goes unchecked, lest silence pass for a clean bill."""
    has_components = fit.spec.assignments or (fit.spec.builder and fit.spec.family is None)
    if fit.tables or has_components or "observed_data" not in fit.result:
        return
    observed = fit.result["observed_data"].to_dataset().values()
    if any(each.dtype.kind in "iu" and len(table_dims(each)) == 2 for each in observed):
        yield Finding(
            "skipped",
            "note",
            "Only convergence was checked, since the counts' alpha is not evident in the result.",
            "Name it with alpha=. With var_names, store alpha, icc and any effects.",
        )


# A check yields nothing for a result that it does not apply to. The quick ones follow every run.
QUICK_CHECKS: list[Check] = [check_transitions, check_labels, check_mixing, check_dispersion]
OTHER_CHECKS: list[Check] = [
    check_approximation,
    check_has_table,
    check_categories,
    check_groups,
    check_blocks,
    check_prior,
    check_purchases,
]

_LEVELS = ["warning", "misfit", "note"]


def diagnose(
    result: xr.DataTree,
    model: pm.Model | None = None,
    *,
    alpha: str | None = None,
    observed: str | None = None,
) -> Diagnosis:
    """Say whether a fit can be believed, in plain sentences, each with a remedy.

    It checks convergence; whether the data show overdispersion, underdispersion or neither;
    whether the prior decides the ICC; and whether any category, group or block is at odds with the
    model. It draws no random numbers.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    model : pymc.Model, optional
        Needed only to check prior sensitivity in a result of `pymc.sample`, where it can also
        stand in for `alpha`. It must be the model that was sampled.
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.

    Returns
    -------
    Diagnosis
        A tuple of `Finding`, which is empty if all is well. Print it, or call ``to_frame()``.

    Examples
    --------
    >>> findings = pdm.diagnose(result)
    >>> [each.labels for each in findings if each.check == "outlying_groups"]
    """
    if not isinstance(model, pm.Model | None):
        raise TypeError(
            f"model must be a PyMC model, not {type(model).__name__}. To name the Dirichlet's "
            "parameter, use alpha=."
        )
    result = check_pair(result, model)
    fit = Fit(result, digests_if_any(result, alpha, observed), model)
    findings = [finding for check in [*QUICK_CHECKS, *OTHER_CHECKS] for finding in check(fit)]
    return Diagnosis(sorted(findings, key=lambda finding: _LEVELS.index(finding.level)))


def log_warnings(result: xr.DataTree, model: pm.Model) -> None:
    """Log the findings that mean that a new result should not be trusted."""
    fit = Fit(result, evident_tables(result), model)
    for check in QUICK_CHECKS:
        for finding in check(fit):
            if finding.level == "warning":
                _log.warning("%s", finding)
