"""Fst across loci, on SIMULATED allele counts in which one locus is under selection."""

import numpy as np
import pandas as pd

import pymc_dirmult as pdm

rng = np.random.default_rng(1)
populations = [f"population {letter}" for letter in "ABCDEFGHIJ"]
true_fst = {f"locus {number}": 0.02 for number in range(1, 20)} | {"locus 20": 0.25}

loci = {}
for locus, fst in true_fst.items():
    ancestral = rng.dirichlet(np.full(rng.integers(4, 12), 2.0))
    frequencies = rng.dirichlet((1 / fst - 1) * ancestral, len(populations))
    alleles = 100 + 4 * np.arange(len(ancestral))
    loci[locus] = pd.DataFrame(rng.multinomial(120, frequencies), populations, alleles)

result = pdm.sample(pdm.hierarchical(loci), random_seed=1)
print("Simulated data: Fst is 0.02 at nineteen loci and 0.25 at locus 20.")
print(pdm.summary(result, var_names=["typical_icc", "block_sd", "icc"], kind="stats"))
print(pdm.diagnose(result))

fit = pdm.fit_mle(loci)
print(f"Test of one common Fst: p = {fit.common_icc_test.pvalue:.2g}")
print(fit.blocks.nlargest(3, "statistic"))
