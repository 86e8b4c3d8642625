"""Effective draws per second of our models and of the same ones in plain PyMC."""

import ctypes
import json
import os
import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
from scipy import special

import pymc_dirmult as pdm
from benchmarks.report import timed
from pymc_dirmult.inference.compile import compile_density

QUIET = {"random_seed": 1, "progressbar": False}
METHOD = (
    "Efficiency is the smallest bulk ESS among the named variables, divided by the wall seconds of "
    "sampling, which include tuning and exclude compiling. Both sides use nutpie with its default "
    "tuning, on two cores."
)
FLOORS = (
    "A gradient's floor is SciPy's `gammaln` and `digamma` of each distinct count of each "
    "category, and that of the steps is what NUTS takes on as many independent normals."
)


def plain_sample(model, **options):
    return pm.sample(model=model, nuts_sampler="nutpie", quiet=True, **QUIET | options)


def efficiency(result, names):
    """Return the smallest bulk ESS, the seconds of sampling and the number of divergences."""
    ess = az.ess(result.posterior.to_dataset()[names])
    smallest = float(min(np.nanmin(each) for each in ess.values()))
    seconds = result.posterior.attrs["sampling_time"]
    return smallest, seconds, int(result.sample_stats["diverging"].sum())


def compare(name, ours, plain, names, target):
    """Return a table row for two results."""
    row = {"Data": name}
    for side, result in {"pdm": ours, "PyMC": plain}.items():
        ess, seconds, divergences = efficiency(result, names)
        row |= {f"{side} ESS": ess, f"{side} s": seconds, f"{side} div.": divergences}
    ratio = row["pdm ESS"] / row["pdm s"] / (row["PyMC ESS"] / row["PyMC s"])
    return row | {"ESS/s ratio": ratio, "Target": target}


def median_run(model, repeats=3, **options):
    """Sample several times with one seed, and return the run of median length."""
    runs = [timed(pdm.sample, model, **QUIET | options) for _ in range(repeats)]
    return sorted(runs, key=lambda run: run[1])[repeats // 2]


def in_new_process(benchmark, *arguments, cache=None):
    """Return what a benchmark prints last, as JSON. Its compile caches are in `cache` if given."""
    caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
    command = [sys.executable, "-m", f"benchmarks.{benchmark}", *arguments]
    output = subprocess.check_output(command, env=os.environ | (caches if cache else {}))
    return json.loads(output.splitlines()[-1])


def gradient_row(model, tables):
    """Time a gradient, beside SciPy's lgamma and digamma of each distinct count of a category."""
    point = model.initial_point()
    shapes = [value.shape for value in point.values()]
    density, compiling = timed(compile_density, model.logp(), model, shapes)
    position = np.concatenate([value.ravel() for value in point.values()])
    buffers = [position, np.empty_like(position), np.empty(1)]
    pointers = [each.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for each in buffers]
    layout = density.layout.ctypes.data_as(ctypes.POINTER(ctypes.c_int64))
    distinct = np.concatenate([np.unique(c[c > 0]) for each in tables for c in each.T]) + 0.5

    def best_ms(function, *args):
        return 1e3 * min(timed(function, *args)[1] for _ in range(20))

    return {
        "Compile s": compiling,
        "Gradient ms": best_ms(density.callback.ctypes, position.size, *pointers, layout),
        "Floor ms": best_ms(special.gammaln, distinct) + best_ms(special.digamma, distinct),
    }


def steps_row(model, result):
    """Count the gradients of a draw, beside those for as many independent normals."""
    with pm.Model() as normals:
        pm.Normal("x", shape=sum(value.size for value in model.initial_point().values()))
    easiest = pdm.sample(normals, chains=1, draws=50, compute_convergence_checks=False, **QUIET)
    runs = {"Steps a draw": result, "Floor steps": easiest}
    return {name: float(run.sample_stats["n_steps"].mean()) for name, run in runs.items()}
