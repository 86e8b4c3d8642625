"""Calibration of the NBD-Dirichlet, and coverage of its tables, on simulated panels."""

from benchmarks.report import all_cores, report, table
from tests.calibration import is_calibrated, rank_quantiles, uniformity
from tests.panels import FORMS, coverage, from_the_prior

RANKED, COVERED = 120, 50


def calibration_row(form):
    quantiles = rank_quantiles(from_the_prior(form), RANKED, seed=1)
    pvalues = {f"p, {name}": float(uniformity(values)) for name, values in quantiles.items()}
    return {"non-buyers": form, **pvalues, "passes": "yes" if is_calibrated(quantiles) else "no"}


def coverage_row(form):
    covered = coverage(form, COVERED, seed=1)
    by_kind = covered.mean().groupby(level=0, sort=False).mean()
    by_panel = covered.mean(axis=1)
    return {"non-buyers": form, **by_kind, "all": by_panel.mean(), "its s.e.": by_panel.sem()}


def main():
    with all_cores() as pool:
        ranks, covered = pool.map(calibration_row, FORMS), pool.map(coverage_row, FORMS)
    report(
        "brands",
        "### Simulation-based calibration",
        f"For each way of giving the non-buyers, {RANKED} panels of 60 households and 3 brands are "
        "simulated from the default priors and fitted. Each p-value tests that the true value's "
        "rank in its posterior is uniform. A row passes if all four exceed 0.001 / 4.",
        table(list(ranks)),
        "### Coverage of the tables",
        f"The share of true table entries inside their 90% intervals, over {COVERED} simulated "
        "panels of 600 households and 4 brands with M = 3, K = 0.8 and S = 2, for the period of "
        "the data and for one four times as long. The target is 0.9.",
        table(list(covered)),
    )


if __name__ == "__main__":
    main()
