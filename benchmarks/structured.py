"""Blocks and covariates against plain PyMC, and at many loci.

Arguments, as in ``python -m benchmarks.structured 100 1000``, are how many loci to fit.
"""

import sys

import numpy as np
import pandas as pd
import pymc as pm

import pymc_dirmult as pdm
from benchmarks.efficiency import (
    FLOORS,
    METHOD,
    QUIET,
    compare,
    efficiency,
    gradient_row,
    median_run,
    plain_sample,
    steps_row,
)
from benchmarks.report import data_file, report, table, timed
from tests.fitting import read_loci, read_table
from tests.simulations import draw_table


def plain_loci(loci):
    with pm.Model() as model:
        typical, spread = pm.Uniform("typical_rho"), pm.HalfNormal("block_sd")
        offset = pm.Normal("offset", shape=len(loci))
        concentration = (1 / typical**2 - 1) * pm.math.exp(-spread * offset)
        pm.Deterministic("concentration", concentration)
        shares = []
        for b, (name, locus) in enumerate(loci.items()):
            counts, width = locus.to_frame().to_numpy(), locus.shape[1]
            shares.append(pm.Dirichlet(f"pi_{name}", np.full(width, 1 / width)))
            pm.DirichletMultinomial(
                name, locus.totals, concentration[b] * shares[-1], observed=counts
            )
        pm.Deterministic("pi", pm.math.concatenate(shares))
    return model


def plain_regression(counts, terms=None):
    """Write the default model, for any terms that are already centred and scaled."""
    width = counts.shape[1]
    with pm.Model() as model:
        pi, rho = pm.Dirichlet("pi", np.full(width, 1 / width)), pm.Uniform("rho")
        concentration = pm.Deterministic("concentration", 1 / rho**2 - 1)
        if terms is not None:
            effect = pm.ZeroSumNormal("effect", 2.0, shape=(terms.shape[1], width))
            pi = pm.math.softmax(pm.math.log(pi) + terms @ effect, axis=-1)
        pm.DirichletMultinomial("x", counts.sum(axis=1), concentration * pi, observed=counts)
    return model


def loci_row():
    loci = read_loci(data_file("."))
    ours, _ = median_run(pdm.hierarchical(loci))
    plain = plain_sample(plain_loci(loci), chains=4)
    return compare("nine loci", ours, plain, ["pi", "concentration", "block_sd"], 20)


def twins_row(covariate, target):
    counts, data = read_table(data_file("."), "twins")
    data["depth"] = np.log(counts.sum(axis=1))
    terms = pd.get_dummies(data[[covariate]], drop_first=True).to_numpy(float)
    terms = (terms - terms.mean(axis=0)) / (2 * terms.std() if covariate == "depth" else 1)
    size = {"chains": 2, "draws": 400}
    ours = pdm.sample(pdm.hierarchical(counts, data=data, mean=covariate), **QUIET | size)
    plain = plain_sample(plain_regression(counts.to_numpy(), terms), **size)
    return compare(f"twins, {covariate}", ours, plain, ["pi", "concentration", "effect"], target)


def simulated_loci(n_loci):
    rng = np.random.default_rng(0)
    shares = [rng.dirichlet(np.ones(width)) for width in rng.integers(2, 21, n_loci)]
    return {locus: draw_table(rng, 19 * pi, 10, mean_total=60) for locus, pi in enumerate(shares)}


def scaling_row(n_loci):
    loci = simulated_loci(n_loci)
    model, build = timed(pdm.hierarchical, loci)
    row = {"Loci": f"{n_loci:,}", "Build s": build} | gradient_row(model, loci.values())
    return row | {"µs per locus": 1e3 * row["Gradient ms"] / n_loci}


def continuous_row(n_groups):
    """Time a regression, in which no two counts share an alpha."""
    rng = np.random.default_rng(0)
    counts = draw_table(rng, np.full(12, 1.5), n_groups, mean_total=200)
    data = pd.DataFrame(rng.normal(size=(n_groups, 3)), columns=["age", "dose", "weight"])
    model, build = timed(pdm.hierarchical, counts, data=data, mean="age + dose + weight")
    return {"Groups": f"{n_groups:,}", "Build s": build} | gradient_row(model, counts[:, None])


def fit_row(n_loci):
    model = pdm.hierarchical(simulated_loci(n_loci))
    names = ["typical_icc", "block_sd", "icc"]
    result, call = timed(pdm.sample, model, chains=2, draws=500, var_names=names, **QUIET)
    row = {"Loci": f"{n_loci:,}", "Seconds": call, "Divergences": efficiency(result, names)[2]}
    row |= {f"ESS of `{name}`": efficiency(result, [name])[0] for name in names}
    row["Typical ICC"] = float(result.posterior["typical_icc"].median())
    return row | steps_row(model, result)


def main(sizes=(1000, 10_000)):
    rows = [loci_row(), twins_row("depth", 5), twins_row("phenotype", 50)]
    scaling_row(5)
    scaling = [scaling_row(size) for size in (10, 100, 1000, 10_000)]
    report(
        "structured",
        "### Sampling efficiency",
        "Plain PyMC is the same model with the same priors, written with `pm.Dirichlet`, "
        "`pm.ZeroSumNormal` and `pm.DirichletMultinomial`. The loci (Budowle et al. 1999) are "
        "partially pooled, with four chains of 1,000 draws. On twins there are two of 400; "
        "`depth`, the log of a sample's reads, is continuous and `phenotype` has three levels. The "
        f"variables are `pi`, `concentration`, and `block_sd` or `effect`. {METHOD}",
        table(rows),
        "### Many loci",
        "Simulated loci of 2 to 20 alleles in 10 populations, partially pooled. All sizes share "
        f"one cached compilation, so compiling is only preparing the data and loading it. {FLOORS}",
        table(scaling),
        "Two chains of 500 draws, where every true ICC is 0.05. The ESS of `icc` is the smallest "
        "of any locus. The true shares are Dirichlet(1), so the default prior "
        "[moves the ICC](blocks.md#many-blocks).",
        table([fit_row(size) for size in sizes]),
        "### Many groups",
        "Simulated tables of 12 categories with three continuous covariates. Every count is "
        "distinct here, since each group has its own alpha.",
        table([continuous_row(size) for size in (30, 300, 3000, 30_000)][1:]),
    )


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:]))) if sys.argv[1:] else main()
