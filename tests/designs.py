"""Crossed simulation designs for ICC interval coverage, independent of the package's priors."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

import pymc_dirmult as pdm
from tests.fitting import fit

PROPORTION_WEIGHT_SAMPLERS = {
    "even": lambda rng, category_count: rng.dirichlet(np.full(category_count, 5.0)),
    "log-normal": lambda rng, category_count: rng.lognormal(0.0, 2.0, category_count),
    "sparse": lambda rng, category_count: rng.dirichlet(np.full(category_count, 0.2)),
}


@dataclass(frozen=True)
class Design:
    """Dimensions and true parameters; `proportions` is a key of `PROPORTION_WEIGHT_SAMPLERS`."""

    group_count: int
    block_count: int
    category_count: int
    proportions: str
    icc: float

    @property
    def row_total(self):
        return 200 if self.category_count > 12 else 50


ALL_DESIGNS = tuple(
    Design(*levels)
    for levels in product(
        (2, 3, 6, 50), (1, 30, 300), (4, 12, 130), PROPORTION_WEIGHT_SAMPLERS, (0.01, 0.05, 0.3)
    )
)


def simulate_rows(weights, icc, row_totals, rng):
    """Draw a Dirichlet-multinomial row for each row total, with mean proportional to `weights`."""
    alpha = weights / weights.sum() * (1 - icc) / icc
    theta = rng.dirichlet(alpha, len(row_totals))
    return rng.multinomial(row_totals, theta)


def simulate_block(design, rng):
    """Draw a block's mean proportions and its counts, of shape (group_count, category_count)."""
    weights = PROPORTION_WEIGHT_SAMPLERS[design.proportions](rng, design.category_count)
    return simulate_rows(weights, design.icc, np.full(design.group_count, design.row_total), rng)


def simulate_counts(design, rng):
    """Return an array for one block, else a dict of arrays. Columns may be all zero."""
    if design.block_count == 1:
        return simulate_block(design, rng)
    return {f"block{index}": simulate_block(design, rng) for index in range(design.block_count)}


def compute_icc_quantiles(counts, rng, **options):
    """Return the posterior's 89% interval for the common or typical ICC, around its median."""
    model = pdm.hierarchical(counts, **options)
    name = "typical_icc" if "typical_icc" in model.named_vars else "icc"
    result = fit(model, chains=1, tune=150, draws=200, var_names=[name], random_seed=rng)
    return np.quantile(result.posterior[name], [0.055, 0.5, 0.945])


def read_breed_pair(directory, breeds):
    """Return the allele counts of two cattle breeds at each locus."""
    genotypes = pd.read_csv(directory / "microbov_genotypes.csv", dtype=str)
    genotypes = genotypes[genotypes["population"].isin(breeds)].drop(columns=["country", "species"])
    calls = genotypes.melt(["individual", "population"], var_name="locus").dropna()
    alleles = calls.assign(allele=calls["value"].str.split("/")).explode("allele")
    return pdm.Counts.from_long(alleles, group="population", category="allele", block="locus")
