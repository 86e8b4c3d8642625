"""Measure the speed and the coverage of `fit_mle`. Needs Rscript with dirmult installed."""

import subprocess
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.report import all_cores, data_file, report, table, timed
from pymc_dirmult.data.counts import Counts
from pymc_dirmult.inference.mle import fit_mle
from tests.designs import ALL_DESIGNS, simulate_counts, simulate_rows

TRUE_ICC = 0.05
# Designs outside `ALL_DESIGNS`: samplers of one block's unnormalised proportions and row totals.
OTHER_DESIGNS = {
    "12 equal, totals 10": lambda rng: (np.ones(12), [10, 10]),
    "130 equal, totals 200": lambda rng: (np.ones(130), [200, 200]),
    "12 LogNormal(0, 1), totals 2,000": lambda rng: (rng.lognormal(0, 1, 12), [2000, 2000]),
    "12 LogNormal(0, 2), 2 to 6 totals of 5 to 500": lambda rng: (
        rng.lognormal(0, 2, 12),
        np.geomspace(5, 500, 20).astype(int)[rng.integers(20, size=rng.integers(2, 7))],
    ),
    "2 Dirichlet(0.2), totals 50": lambda rng: (rng.dirichlet([0.2, 0.2]), [50, 50]),
    "2 Dirichlet(0.2), 20 totals of 50": lambda rng: (rng.dirichlet([0.2, 0.2]), [50] * 20),
}
DIRMULT = """
library(dirmult)
counts <- as.matrix(read.csv(commandArgs(TRUE)[1], row.names = 1)[, -1])
seconds <- system.time(fit <- dirmult(counts, trace = FALSE))[["elapsed"]]
cat(seconds, sprintf("%.12g", fit$theta))
"""


def compare_with_dirmult():
    path = data_file("twins.csv")
    twins = pd.read_csv(path, index_col=0).drop(columns="phenotype")
    fit, first_seconds = timed(fit_mle, twins)
    median_seconds = np.median([timed(fit_mle, twins)[1] for _ in range(21)])
    output = subprocess.check_output(["Rscript", "-e", DIRMULT, path], text=True)
    dirmult_seconds, icc = map(float, output.split())
    return [
        {"Call": "R `dirmult`, defaults", "Seconds": dirmult_seconds, "ICC": f"{icc:.8f}"},
        {
            "Call": "`fit_mle`, median of 21",
            "Seconds": median_seconds,
            "ICC": f"{fit.icc:.8f}",
            "Times faster": dirmult_seconds / median_seconds,
            "Target": "100",
        },
        {
            "Call": "`fit_mle`, first call, which loads the compiled kernels",
            "Seconds": first_seconds,
        },
        {"Call": "`fit.interval()`", "Seconds": timed(fit.interval)[1]},
    ]


def simulate_loci(locus_count, population_count, rng):
    frames = []
    for locus in range(locus_count):
        pi = rng.dirichlet(np.ones(rng.integers(2, 21)))
        counts = rng.multinomial(100, rng.dirichlet(pi * (1 / TRUE_ICC - 1), population_count))
        population, allele = np.indices(counts.shape).reshape(2, -1)
        frames.append([np.full(counts.size, locus), population, allele, counts.ravel()])
    return pd.DataFrame(np.hstack(frames).T, columns=["locus", "population", "allele", "count"])


def time_many_loci(locus_count, population_count):
    frame = simulate_loci(locus_count, population_count, np.random.default_rng(0))
    blocks, read_seconds = timed(
        Counts.from_long, frame, group="population", category="allele", count="count", block="locus"
    )
    fit, fit_seconds = timed(fit_mle, blocks)
    return {
        "Loci": f"{locus_count:,}",
        "Populations": population_count,
        "`from_long` seconds": read_seconds,
        "`fit_mle` seconds": fit_seconds,
        "ICC": fit.icc,
        "Standard error": fit.icc_se,
        "ICC with `adjust=False`": fit_mle(blocks, adjust=False).icc,
        "Moment estimate": fit.moment_icc,
        "p of one ICC": fit.common_icc_test.pvalue,
        "Uncorrected p": fit.common_icc_test.uncorrected_pvalue,
    }


def replicate_fits(simulate, icc, replicate_count, seed):
    """Return the mean of each outcome over the simulated data sets that can inform the ICC."""
    rng = np.random.default_rng(seed)
    outcomes = []
    while len(outcomes) < replicate_count:
        counts = simulate(rng)
        if isinstance(counts, np.ndarray) and np.count_nonzero(counts.sum(axis=0)) < 2:
            continue
        fit = fit_mle(counts)
        lower, upper = fit.interval(0.89)
        common_pvalue = fit.common_icc_test.pvalue if fit.common_icc_test else np.nan
        outcomes.append(
            {
                "coverage": lower <= icc <= upper,
                "relative_icc": fit.icc / icc,
                "rejects_zero": fit.overdispersion_test.pvalue < 0.05,
                "rejects_common": common_pvalue < 0.05,
            }
        )
    return pd.DataFrame(outcomes).mean().to_dict()


def replicate_design(design_index):
    design = ALL_DESIGNS[design_index]
    replicate_count = 100 if design.block_count == 1 else 40
    simulate = partial(simulate_counts, design)
    return vars(design) | replicate_fits(simulate, design.icc, replicate_count, design_index)


def select_design_indices():
    """Select every design with 1 or 30 blocks, and a Latin-square third of those with 300."""
    # The last three factors have three levels each, so they are the index's digits in base 3.
    return [
        index
        for index, design in enumerate(ALL_DESIGNS)
        if design.block_count < 300 or (index + index // 3 + index // 9 + index // 81) % 3 == 0
    ]


def summarise_coverage(results):
    frame = pd.DataFrame(results)
    return [
        {
            "Blocks": block_count,
            "Groups": group_count,
            "Designs": len(designs),
            "Coverage": designs["coverage"].mean(),
            "Lowest coverage": designs["coverage"].min(),
            "Mean `icc` / true ICC": designs["relative_icc"].mean(),
            "Rejects one ICC": designs["rejects_common"].mean() if block_count > 1 else "",
        }
        for (block_count, group_count), designs in frame.groupby(["block_count", "group_count"])
    ]


def replicate_other_design(name):
    def simulate_blocks(icc, rng):
        parameters = [OTHER_DESIGNS[name](rng) for _ in range(100)]
        tables = [simulate_rows(weights, icc, totals, rng) for weights, totals in parameters]
        return dict(enumerate(tables))

    null, overdispersed = (
        replicate_fits(partial(simulate_blocks, icc), icc, 300, seed=0) for icc in (1e-12, TRUE_ICC)
    )
    return {
        "Proportions and row totals": name,
        "Coverage": overdispersed["coverage"],
        "Mean `icc` / true ICC": overdispersed["relative_icc"],
        "Rejects one ICC": overdispersed["rejects_common"],
        "Rejects a true ICC of 0": null["rejects_zero"],
    }


def time_panel_input():
    array = np.random.default_rng(0).poisson(0.6, (1_000_000, 20))
    households = pd.Index([f"h{number}" for number in range(len(array))])
    frame = pd.DataFrame(array, households).add_prefix("brand ")
    input_formats = {
        "int64 array": array,
        "data frame with text labels": frame,
        "the same as float64": frame.astype(float),
        "CSR matrix": Counts(array).matrix,
    }
    return [
        {"Table": name, "Seconds": min(timed(Counts, form)[1] for _ in range(3)), "Target": "< 1"}
        for name, form in input_formats.items()
    ]


if __name__ == "__main__":
    with all_cores() as executor:
        design_results = list(executor.map(replicate_design, select_design_indices()))
        other_results = list(executor.map(replicate_other_design, OTHER_DESIGNS))
    report(
        "mle",
        "### Twins",
        "278 samples of 130 genera. Our time runs from the data frame to the result, with "
        "validation, standard errors and the test. R's covers the fit alone.",
        table(compare_with_dirmult()),
        "### Many loci",
        f"Simulated loci of 2 to 20 alleles, with 100 copies from each population and a common "
        f"ICC of {TRUE_ICC}.",
        table(
            [time_many_loci(*size) for size in [(100, 10), (1000, 10), (10_000, 10), (1000, 100)]]
        ),
        "### Coverage of fit_mle",
        "Coverage of 89% intervals, and the rejection rate of `common_icc_test` at 5%. The designs "
        "of `tests/designs.py` cross 4, 12 and 130 categories; even, log-normal and sparse "
        "proportions; and ICCs of 0.01, 0.05 and 0.3. Each has 100 replicates for one table and 40 "
        "for blocks. For one table, `icc` is the unadjusted maximum.",
        table(summarise_coverage(design_results)),
        f"Other designs, with 300 replicates of 100 blocks at an ICC of {TRUE_ICC}, or of 0 in the "
        "last column. Blocks have two groups unless stated.",
        table(other_results),
        "### Reading a table",
        "`Counts` on a simulated panel of a million households and 20 brands; the best of three.",
        table(time_panel_input()),
    )
