"""Coverage of posterior intervals for the ICC, on data that do not come from the default prior."""

from itertools import combinations

import numpy as np
import pandas as pd

import pymc_dirmult as pdm
from benchmarks.report import all_cores, data_file, report, table
from tests.designs import ALL_DESIGNS, compute_icc_quantiles, read_breed_pair, simulate_counts

PAIR_COUNT = 20


def select_designs():
    """Select a balanced third of the designs with one block, and a ninth of those with more."""
    designs = []
    for index, design in enumerate(ALL_DESIGNS):
        # The last three factors have three levels each, so they are the index's digits in base 3.
        icc, proportions, categories = index % 3, index // 3 % 3, index // 9 % 3
        group_level, block_level = index // 81, index // 27 % 3
        is_in_third = (icc + proportions + categories + group_level) % 3 == 0
        is_in_ninth = (
            is_in_third and (categories - proportions + group_level + block_level) % 3 == 0
        )
        if is_in_ninth or (is_in_third and design.block_count == 1):
            designs.append(design)
    return designs


def measure_coverage(design, pooling):
    is_large = design.block_count * design.category_count > 10_000
    replicate_count = 40 if design.block_count == 1 else 10 if is_large else 20
    rng = np.random.default_rng(ALL_DESIGNS.index(design))
    quantiles = [
        compute_icc_quantiles(simulate_counts(design, rng), rng, pooling=pooling)
        for _ in range(replicate_count)
    ]
    lower, median, upper = np.transpose(quantiles)
    row = {"Blocks": design.block_count, "Pooling": pooling, "Design": design}
    row["Coverage"] = np.mean((lower < design.icc) & (design.icc < upper))
    row["Ratio"] = np.median(median) / design.icc
    print(row, flush=True)
    return row


def summarise_coverage(rows):
    statistics = {
        "Designs": ("Coverage", "size"),
        "Coverage": ("Coverage", "mean"),
        "Lowest coverage": ("Coverage", "min"),
        "Estimate / true ICC": ("Ratio", "mean"),
    }
    frame = pd.DataFrame(rows).groupby(["Blocks", "Pooling"]).agg(**statistics)
    return frame.reset_index().to_dict("records")


def compare_with_moments(breeds):
    loci = read_breed_pair(data_file("."), breeds)
    _, median, _ = compute_icc_quantiles(loci, np.random.default_rng(0))
    return median / pdm.fit_mle(loci).moment_icc


def main():
    jobs = [
        (design, pooling)
        for design in select_designs()
        for pooling in (["complete"] if design.block_count == 1 else ["complete", "partial"])
    ]
    breeds = pd.read_csv(data_file("microbov_genotypes.csv"))["population"].unique()
    pairs = np.random.default_rng(0).choice(list(combinations(breeds, 2)), PAIR_COUNT, False)
    with all_cores() as executor:
        ratios = np.array(list(executor.map(compare_with_moments, pairs)))
        print(ratios.round(2), flush=True)
        rows = list(executor.map(measure_coverage, *zip(*jobs, strict=True)))
    report(
        "coverage",
        "How often the posterior's 89% interval holds the true ICC, under the default prior, in a "
        "balanced sample of the designs of `tests/designs.py`: 2, 3, 6 and 50 groups; 4, 12 and "
        "130 categories; even, log-normal and sparse proportions; and ICCs of 0.01, 0.05 and 0.3. "
        "A design has 40 replicates with one block and 20 with more, or 10 with 300 blocks of 130 "
        "categories. Each is one chain of 200 draws. Partial pooling is judged on `typical_icc`.",
        table(summarise_coverage(rows)),
        f"On {PAIR_COUNT} random pairs of cattle breeds at 30 microsatellites (Laloë et al. 2007), "
        f"the posterior median of `typical_icc` is on average {ratios.mean():.2f} times the "
        f"Weir-Cockerham estimate, and differs from it by {abs(ratios - 1).mean():.0%}.",
    )


if __name__ == "__main__":
    main()
