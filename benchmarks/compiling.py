"""First calls with empty caches, against the same models in plain PyMC."""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import pymc_dirmult as pdm
from benchmarks.efficiency import QUIET, in_new_process, plain_sample
from benchmarks.report import report, table
from benchmarks.structured import plain_loci, plain_regression
from tests.simulations import draw_table

RNG = np.random.default_rng(0)
FEW = {"chains": 1, "tune": 5, "draws": 5, "compute_convergence_checks": False}

SAMPLE = {"pdm": partial(pdm.sample, **FEW | QUIET), "PyMC": partial(plain_sample, **FEW)}
PREDICT = dict.fromkeys(SAMPLE, partial(pm.sample_prior_predictive, 5))
ONE_TABLE = {"pdm": lambda x, _: pdm.hierarchical(x), "PyMC": lambda x, _: plain_regression(x)}
THREE_BLOCKS = {
    "pdm": lambda x, _: pdm.hierarchical(blocks(x)),
    "PyMC": lambda x, _: plain_loci(blocks(x)),
}
COVARIATES = {
    "pdm": lambda x, data: pdm.hierarchical(x, data=data, mean="age + dose"),
    "PyMC": lambda x, data: plain_regression(x, data.to_numpy()),
}
JOBS = {
    "sample, one table": (SAMPLE, ONE_TABLE),
    "sample, three blocks": (SAMPLE, THREE_BLOCKS),
    "sample, two covariates": (SAMPLE, COVARIATES),
    "prior predictive, one table": (PREDICT, ONE_TABLE),
    "prior predictive, three blocks": (PREDICT, THREE_BLOCKS),
}


def blocks(counts):
    return {str(fewer): pdm.Counts(counts[:, fewer:]) for fewer in (3, 2, 0)}


def first_call(job, side, n_groups=40, width=6):
    counts = draw_table(RNG, np.full(width, 3.0), n_groups)
    data = pd.DataFrame(RNG.normal(0, 0.5, (n_groups, 2)), columns=["age", "dose"])
    calls, builders = JOBS[job]
    start = time.process_time()
    calls[side](builders[side](counts, data))
    return time.process_time() - start


def cold(job, side):
    with tempfile.TemporaryDirectory() as cache:
        run = partial(in_new_process, "compiling", job, side, cache=cache)
        return run(), run("55", "9") if side == "pdm" else None


def main():
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {job: [pool.submit(cold, job, side) for side in SAMPLE] for job in JOBS}
    rows = []
    for job, futures in runs.items():
        (ours, again), (plain, _) = (future.result() for future in futures)
        rows.append({"Call": job, "pdm s": ours, "PyMC s": plain, "Ratio": ours / plain})
        rows[-1]["pdm s, next table"] = again
    report(
        "compiling",
        "CPU seconds to build a model of a small simulated table and make five draws, in a new "
        "process whose PyTensor and numba caches are empty, without importing. Plain PyMC is the "
        "same model in its own distributions, sampled by nutpie. The next table has other "
        "numbers of groups and categories, and comes in another process with the same caches.",
        table(rows),
    )


if __name__ == "__main__":
    print(first_call(*sys.argv[1:3], *map(int, sys.argv[3:]))) if sys.argv[1:] else main()
