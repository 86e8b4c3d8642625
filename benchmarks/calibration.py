"""Long simulation-based calibrations, and the coverage of intervals for the ICC."""

import numpy as np
from scipy import stats

import pymc_dirmult as pdm
from benchmarks.report import all_cores, report, table
from tests.calibration import is_calibrated, rank_quantiles, uniformity
from tests.fitting import fit
from tests.simulations import SIMULATIONS, draw_table

SHARES = np.array([0.4, 0.25, 0.2, 0.1, 0.05])


def calibration_row(name, replications):
    quantiles = rank_quantiles(SIMULATIONS[name], replications, seed=1)
    p_values = ", ".join(f"`{key}` {uniformity(each):.2g}" for key, each in quantiles.items())
    passed = "yes" if is_calibrated(quantiles) else "NO"
    return {"Model": name, "Data sets": replications, "p-values": p_values, "Passes": passed}


def coverage_row(icc, replications=300):
    rng, covered = np.random.default_rng(2), 0
    for _ in range(replications):
        counts = draw_table(rng, (1 / icc - 1) * SHARES, 50, mean_total=100)
        draws = fit(pdm.hierarchical(counts), chains=1, random_seed=rng).posterior["icc"]
        lower, upper = np.quantile(draws, [0.055, 0.945])
        covered += bool(lower < icc < upper)
    low, high = stats.binomtest(covered, replications).proportion_ci()
    share = f"{covered / replications:.1%}"
    return {"True ICC": icc, "Covered": share, "95% interval": f"{low:.1%} to {high:.1%}"}


def main():
    sizes = [1000 if name == "one table" else 200 for name in SIMULATIONS]
    with all_cores() as pool:
        rows = pool.map(calibration_row, SIMULATIONS, sizes)
        coverage = pool.map(coverage_row, [0.003, 0.05, 0.5])
    report(
        "calibration",
        "### Simulation-based calibration",
        "Parameters and data are drawn from each model's prior in NumPy (`tests/simulations.py`), "
        "and each true value is ranked among 100 thinned posterior draws. The p-values test the "
        "ranks for a shift and for the wrong spread; a model passes if none is below 0.001 divided "
        "by their number. Where the default prior for `pi` is used, tables with an empty column "
        "are redrawn.",
        table(list(rows)),
        "### Coverage",
        "How often the 89% equal-tailed interval holds the true ICC, with default priors, in 300 "
        "simulated tables of 50 groups, five categories and about 100 observations a group.",
        table(list(coverage)),
    )


if __name__ == "__main__":
    main()
