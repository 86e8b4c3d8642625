"""The models behind the files in `saved`, and the readings that are recorded beside each file.

``python -m tests.saved_results`` writes the files that the current format lacks. It never rewrites
one. The counts are synthetic, and use no random generator, so that every release rebuilds them.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import sparse

import pymc_dirmult as pdm
from pymc_dirmult.results.format import FORMAT_VERSION
from tests.fitting import fit
from tests.results import BLOCKS, DATA, TABLE, hand_written

SAVED_DIRECTORY = Path(__file__).parent / "saved"
# The sums of squares and `loo` cover the rows of a large table that these limits drop.
MAX_READ_ROWS = 1000
MAX_RECORDED_ROWS = 40
ZERO_COLUMN_TABLE = TABLE.assign(absent=0, missing=0).iloc[:, [3, 0, 1, 4, 2]]
ZERO_COLUMN_BLOCKS = {"tea": ZERO_COLUMN_TABLE, "jam": BLOCKS["$jam$"].assign(absent=0)}


def make_sparse_counts():
    """Return 1,025,000 cells, of which under a tenth are non-zero."""
    rows = np.arange(25_000).repeat(3)
    phase = np.arange(rows.size) % 150
    return sparse.coo_array((1 + phase % 4, (rows, phase * (phase // 7) % 41))).tocsr()


def make_dense_counts():
    """Return 1,000,800 cells, of which most are non-zero."""
    period = (np.arange(600) ** 2 // 7 % 11).reshape(50, 12)
    return np.tile(period, (1668, 1))


def build_latent_class_model():
    answers = np.array([[0, 0, 1], [2, 2, 2], [0, 1, 0], [2, 1, 2], [0, 0, 0], [1, 2, 2]])
    with pm.Model(coords={"class": ["low", "high"], "option": list("xyz")}) as model:
        weights = pm.Dirichlet("weights", [2.0, 3.0], dims="class")
        strength = pm.Gamma("strength", 4.0, 2.0)
        prior_mean = np.array([[3.0, 1.0, 0.5], [0.5, 1.0, 3.0]])
        response = pm.Dirichlet("response", strength * prior_mean, dims=("class", "option"))
        z = pm.Categorical("z", weights, shape=len(answers))
        pm.Categorical("answer", response[z][:, None, :], observed=answers)
    return model


def build_random_intercept_model():
    data = DATA.assign(site=list("uuvvwww"))
    return pdm.hierarchical(TABLE, data=data, mean="~ arm + (1 | site)", dispersion="~ arm")


def fit_short_chains(model):
    return fit(model, draws=15, chains=2, cores=1)


def compute_sums_of_squares(dataset):
    return pd.Series({name: float((values**2).sum()) for name, values in dataset.items()})


def read_posterior_mean(result, model):
    means = pdm.posterior_mean(result, model)
    elements = {name: values.to_series().iloc[:MAX_READ_ROWS] for name, values in means.items()}
    return pd.concat({name: x.set_axis(x.index.map(format_label)) for name, x in elements.items()})


def read_loo(result, model, **names):
    scores = pdm.loo(result, **names)
    return pd.Series({"elpd": scores.elpd, "se": scores.se, "p": scores.p})


def read_log_likelihood(result, model, **names):
    values = pdm.log_likelihood(result, **names).log_likelihood["counts"]
    return values.mean(["chain", "draw"]).to_series()


def read_covariance(result, model, **options):
    values = pdm.covariance(result, **options)["covariance"]
    return values.mean(["chain", "draw"]).to_series()


def read_group_summary(result, model, **names):
    return pdm.group_summary(result, **names)


def read_checks(result, model, **names):
    return pdm.diagnose(result, **names).to_frame()["level"].groupby("check").first()


def read_summary(result, model, **names):
    # ArviZ 1.4 changed the quantiles that define `ess_tail`.
    return pdm.summary(result, round_to="none", **names).drop(columns="ess_tail", errors="ignore")


READERS = {
    "summary": read_summary,
    "diagnose": read_checks,
    "posterior_mean": read_posterior_mean,
    "posterior_mean_squares": lambda *fit: compute_sums_of_squares(pdm.posterior_mean(*fit)),
    "group_summary": read_group_summary,
    "log_likelihood": read_log_likelihood,
    "loo": read_loo,
    "covariance": read_covariance,
    "block_covariance": partial(read_covariance, block="tea"),
    "effects": lambda result, model: pdm.effects(result),
    "contrast": lambda result, model: pdm.contrast(result, model, "arm"),
    "brand_table": lambda result, model: pdm.brand_table(result),
    "brand_frequency": lambda result, model: pdm.brand_table(result, "frequency"),
    "brand_duplication": lambda result, model: pdm.brand_table(result, "duplication"),
    "membership": pdm.membership,
    "top_words": lambda result, model: pdm.top_words(result, model, n=2),
    "coherence": lambda result, model: pdm.coherence(result, model, n=2),
}
MEANS = ("summary", "diagnose", "posterior_mean", "posterior_mean_squares")
GROUPS = (*MEANS, "group_summary", "log_likelihood")
COMPONENTS = (*MEANS, "membership", "top_words", "coherence")
BRANDS = (*GROUPS, "covariance", "brand_table", "brand_frequency", "brand_duplication")
EFFECTS = (*GROUPS, "effects", "contrast")


@dataclass(frozen=True)
class Case:
    """How one result is fitted and read. `reader_options` go to each of its readers."""

    build_model: Callable
    reader_names: tuple[str, ...]
    fit_model: Callable = fit_short_chains
    reader_options: dict = field(default_factory=dict)


# `loo` needs 25 draws, and the first six results of format 1 have 20 or fewer.
CASES = {
    "blocks": Case(lambda: pdm.hierarchical(BLOCKS), (*GROUPS, "block_covariance")),
    "covariates": Case(lambda: pdm.hierarchical(TABLE, data=DATA, mean="~ arm"), EFFECTS),
    "brands": Case(lambda: pdm.nbd_dirichlet(TABLE), BRANDS),
    "topics": Case(lambda: pdm.lda(TABLE, 2), COMPONENTS),
    "variational": Case(
        lambda: pdm.lda(TABLE, 2), COMPONENTS, partial(pdm.fit_variational, draws=10, random_seed=1)
    ),
    "clusters": Case(lambda: pdm.mixture(TABLE, 2), COMPONENTS),
    "large_sparse": Case(lambda: pdm.hierarchical(make_sparse_counts()), (*GROUPS, "loo")),
    "large_dense": Case(lambda: pdm.hierarchical(make_dense_counts()), (*GROUPS, "loo")),
    "thinned": Case(
        lambda: pdm.lda(TABLE, 2), COMPONENTS, partial(fit, draws=24, chains=2, max_gb=5e-6)
    ),
    "initial_values": Case(
        lambda: pdm.mixture(TABLE, 2, beta=0.5),
        COMPONENTS,
        partial(fit, draws=15, chains=2, cores=1, initvals={"z": np.arange(7, dtype="int8") % 2}),
    ),
    "zero_columns": Case(
        lambda: pdm.hierarchical(ZERO_COLUMN_TABLE), (*GROUPS, "loo", "covariance")
    ),
    "zero_columns_covariates": Case(
        lambda: pdm.hierarchical(ZERO_COLUMN_TABLE, data=DATA, mean="~ arm + age"),
        (*EFFECTS, "loo"),
    ),
    "zero_columns_blocks": Case(
        lambda: pdm.hierarchical(ZERO_COLUMN_BLOCKS, pooling="complete"),
        (*GROUPS, "loo", "block_covariance"),
    ),
    "random_intercepts": Case(build_random_intercept_model, (*EFFECTS, "loo")),
    "non_buyers": Case(lambda: pdm.nbd_dirichlet(TABLE, non_buyers=5), (*BRANDS, "loo")),
    "collapsed": Case(build_latent_class_model, MEANS),
    "hand_written": Case(
        hand_written,
        ("summary", "diagnose", "group_summary", "log_likelihood", "loo", "covariance"),
        reader_options={"alpha": "a"},
    ),
}


def compute_reading(case, reader_name, result, model):
    """Return a reader's output as a frame whose row and column labels are strings."""
    output = READERS[reader_name](result, model, **case.reader_options)
    frame = output.to_frame("value") if isinstance(output, pd.Series) else pd.DataFrame(output)
    frame = frame.iloc[:MAX_READ_ROWS]
    row_labels = [format_label(label) for label in frame.index]
    return frame.set_axis(row_labels).set_axis(map(format_label, frame.columns), axis=1)


def format_label(label):
    return ", ".join(map(format_label, label)) if isinstance(label, tuple) else str(label)


def write_readings(path, case, model):
    """Record evenly spaced rows of each reading of the result at `path`, one row per line."""
    readings = {}
    with xr.open_datatree(path) as result:
        for reader_name in case.reader_names:
            frame = compute_reading(case, reader_name, result, model)
            frame = frame.iloc[:: 1 + len(frame) // (MAX_RECORDED_ROWS + 1)]
            frame = frame.map(lambda x: float(f"{x:.9g}") if isinstance(x, float) else x)
            readings[reader_name] = frame.to_dict("split")
    text = json.dumps(readings).replace("], [", "],\n[").replace('}, "', '},\n"')
    path.with_suffix(".json").write_text(text + "\n", encoding="utf-8")


def write_result(path, result):
    """Save `result`, and compress its large variables."""
    encoding = {
        node.path: {
            name: {"zlib": True, "complevel": 9, "shuffle": True, "chunksizes": variable.shape}
            for name, variable in node.variables.items()
            if variable.size > 1000
        }
        for node in result.subtree
    }
    result.to_netcdf(path, encoding=encoding)


def write_missing_files(format_version):
    for name, case in CASES.items():
        path = SAVED_DIRECTORY / f"{name}_{format_version}.nc"
        model = case.build_model()
        if not path.exists():
            write_result(path, case.fit_model(model))
        if not path.with_suffix(".json").exists():
            write_readings(path, case, model)


if __name__ == "__main__":
    write_missing_files(FORMAT_VERSION)
