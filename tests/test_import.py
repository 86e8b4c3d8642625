"""Importing the package changes nothing for a model that does not use it."""

import json
import subprocess
import sys

import pytest

# Prints the same report before and after the import.
SCRIPT = """
import importlib, json, logging, os, warnings
import arviz, matplotlib, numpy as np, nutpie, pandas as pd, pymc as pm, pytensor, xarray as xr
from pymc.sampling.mcmc import assign_step_methods

def sample_models():
    with pm.Model() as continuous:
        pm.Normal("y", pm.Normal("x", pd.Series([1.0, 2.0])).sum(), observed=[0.5])
    with pm.Model() as mixed:
        z = pm.Categorical("z", pm.Dirichlet("p", np.ones(3)), shape=2)
        pm.Normal("y", z + pm.Poisson("n", 1) + pm.Bernoulli("b", 0.5), observed=[1.0, 2.0])
    options = {"draws": 5, "tune": 5, "chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
    options["compute_convergence_checks"] = False
    python = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
    report = []
    for model, backend in [(continuous, {}), (continuous, python), (mixed, python)]:
        result = pm.sample(model=model, **options, **backend)
        predictive = pm.sample_posterior_predictive(
            result, model, random_seed=1, progressbar=False, **python
        )
        groups = [result["posterior"], predictive["posterior_predictive"]]
        report.append([group[name].values.tolist() for group in groups for name in group])
        report.append(str(assign_step_methods(model)))
    return report

def convert_data_arrays():
    report = []
    for shape in [(), (2,), (2, 2)]:
        with pm.Model():
            try:
                report.append(str(pm.Normal("x", xr.DataArray(np.zeros(shape))).type))
            except NotImplementedError as error:
                report.append(str(error))
    return report

def read_settings():
    settings = [pytensor.config.get_config_hash(), np.geterr(), np.get_printoptions()]
    settings += [dict(arviz.rcParams), dict(matplotlib.rcParams.copy().find_all("^(?!backend)"))]
    settings += [dict(xr.get_options()), dict(os.environ), logging.root.handlers]
    return list(map(str, settings))

reports = [{"draws": sample_models(), "conversion": convert_data_arrays()}]
reports[0]["settings"] = read_settings()
importlib.import_module("pymc_dirmult")
reports.append({"settings": read_settings()})
reports[1] |= {"draws": sample_models(), "conversion": convert_data_arrays()}
print(json.dumps(reports))
"""


@pytest.fixture(scope="module")
def reports():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.parametrize("key", ["draws", "conversion", "settings"])
def test_import_leaves_unrelated_models_unchanged(reports, key):
    before, after = reports
    assert after[key] == before[key]
