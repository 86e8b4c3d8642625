"""The hierarchical model against plain PyMC, and at large sizes."""

import json
import resource
import sys
import tempfile
from functools import partial

import arviz as az
import numpy as np
import pymc as pm
from scipy import sparse

import pymc_dirmult as pdm
from benchmarks.efficiency import (
    FLOORS,
    METHOD,
    QUIET,
    compare,
    efficiency,
    gradient_row,
    in_new_process,
    median_run,
    plain_sample,
    steps_row,
)
from benchmarks.report import data_file, report, table, timed
from tests.fitting import read_table


def twins():
    return read_table(data_file("."), "twins")[0]


def panel(households):
    """Simulate 20 brands with Zipf shares, a concentration of 3 and about 12 purchases each."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 21)
    theta = rng.dirichlet(3 * shares / shares.sum(), households)
    return rng.multinomial(rng.poisson(12, households), theta)


def wide_table():
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 10_001)
    theta = rng.dirichlet(300 * shares / shares.sum(), 200)
    return sparse.csr_array(rng.multinomial(2000, theta))


def deep_table():
    """Simulate 300 samples of 40 taxa, with about three million reads each."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 41)
    theta = rng.dirichlet(50 * shares / shares.sum(), 300)
    return rng.multinomial(rng.lognormal(15, 0.5, 300).astype(int), theta)


def plain_call(counts, **options):
    with pm.Model() as model:
        pi = pm.Dirichlet("pi", np.ones(counts.shape[1]))
        concentration = pm.LogNormal("concentration", 1, 1)
        pm.DirichletMultinomial("x", counts.sum(axis=1), pi * concentration, observed=counts)
    result = plain_sample(model, **{"chains": 4} | options)
    az.summary(result)
    return result


def our_call(counts):
    result = pdm.sample(pdm.hierarchical(counts), **QUIET)
    pdm.summary(result)
    return result


def at_size(counts):
    our_call(panel(100))
    model, build = timed(pdm.hierarchical, counts)
    result, call = median_run(model, repeats=1 if sparse.issparse(counts) else 3)
    ess, seconds, divergences = efficiency(result, ["pi", "concentration"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    size = {"Build s": build, "`pdm.sample` s": call, "of which NUTS": seconds, "ESS": ess}
    size |= {"Divergences": divergences, "Peak GB": peak}
    dense = counts.toarray() if sparse.issparse(counts) else counts
    return size, gradient_row(model, [dense]) | steps_row(model, result)


JOBS = {
    "twins": lambda: timed(our_call, twins())[1],
    "margarine": lambda: timed(our_call, read_table(data_file("."), "margarine")[0])[1],
    "5,000 x 20": lambda: at_size(panel(5000)),
    "1,000,000 x 20": lambda: at_size(panel(10**6)),
    "sparse 200 x 10,000": lambda: at_size(wide_table()),
    "300 x 40, millions a row": lambda: at_size(deep_table()),
}


def against_plain(name, counts, target, repeats=3):
    """Return the row that compares the two, and the seconds of plain PyMC's whole call."""
    plain_call(counts, draws=5, tune=5)
    plain, whole = timed(plain_call, counts)
    ours, _ = median_run(pdm.hierarchical(counts), repeats)
    return compare(name, ours, plain, ["pi", "concentration"], target), whole


def main():
    run_job = partial(in_new_process, "hierarchical")
    row, whole = against_plain("twins", twins().to_numpy(), 100)
    with tempfile.TemporaryDirectory() as cache:
        cold, new, warm = (run_job(job, cache=cache) for job in ["twins", "margarine", "twins"])
    again = [timed(our_call, twins())[1] for _ in range(2)][-1]
    calls = {
        "plain PyMC, warm cache, repeated in one process": whole,
        "pdm, warm cache, repeated in one process": again,
        "pdm, warm cache, first call of a process": warm,
        "pdm, empty cache": cold,
    }
    sizes = {job: run_job(job) for job in JOBS if " x " in job}
    report(
        "hierarchical",
        "### Sampling efficiency",
        "Plain PyMC is `pm.Dirichlet(1)` times a `LogNormal(1, 1)` concentration into "
        "`pm.DirichletMultinomial`. Twins is 278 gut samples by 130 genera (Holmes et al. 2012). "
        "Each side "
        f"has four chains of 1,000 draws, and is judged on `pi` and `concentration`. {METHOD}",
        table([row]),
        "### From table to summary",
        "Building, sampling and summarising twins, without importing. The target is 20 times plain "
        "PyMC with a warm cache.",
        table([{"Call": k, "Seconds": s, "Speed-up": whole / s} for k, s in calls.items()]),
        "After twins alone has been compiled, a different table (margarine, 516 x 10) takes "
        f"{new:.1f} s in a new process.",
        "### Size",
        "Simulated tables, each in its own process, whose peak memory includes the simulation. The "
        "target for a million households is twice the time of 5,000, in under 2 GB.",
        table([{"Table": job} | size for job, (size, _) in sizes.items()]),
        FLOORS,
        table([{"Table": job} | work for job, (_, work) in sizes.items()]),
    )


if __name__ == "__main__":
    print(json.dumps(JOBS[sys.argv[1]]())) if len(sys.argv) > 1 else main()
