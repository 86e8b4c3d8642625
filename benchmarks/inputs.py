"""Importing, every kind of input and every builder, at sizes a factor of ten apart."""

import os
import subprocess
import sys
from typing import NamedTuple

import anndata
import biom
import dask.array
import dask.dataframe
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import xarray as xr
from scipy import sparse

import pymc_dirmult as pdm
from benchmarks.floors import beside_floor
from benchmarks.report import report, table, timed

SIZES = (500, 50_000, 500_000)
ALPHA = 4 * 0.8 ** np.arange(15)
LONG = {"group": "group", "category": "category"}


def simulate(n_groups):
    rng = np.random.default_rng(1)
    totals = rng.negative_binomial(1.5, 0.15, n_groups)
    counts = rng.multinomial(totals, rng.dirichlet(ALPHA, n_groups))
    return pd.DataFrame(counts).rename(index="g{}".format, columns="c{}".format)


def as_long(frame):
    cells = sparse.coo_array(frame.to_numpy())
    columns = [frame.axes[axis][cells.coords[axis].repeat(cells.data)] for axis in (0, 1)]
    return pd.DataFrame(dict(zip(LONG, columns, strict=True))).sample(frac=1, random_state=0)


def as_csr(values):
    return sparse.csr_array(np.asarray(values, np.int64))


def with_labels(matrix, labels):
    return matrix, pd.Index(labels).copy(deep=True).is_unique


def frame_as_csr(frame):
    return with_labels(as_csr(frame), frame.index)


def tabulate(frame):
    codes = tuple(pd.factorize(frame[column], sort=True)[0] for column in LONG)
    return sparse.csr_array((np.ones(len(frame), np.int64), codes))


def from_long(frame):
    return pdm.Counts.from_long(frame, **LONG)


# How to make each kind from a frame, how we read it, and its plainest conversion.
KINDS = {
    "array": (pd.DataFrame.to_numpy, pdm.Counts, as_csr),
    "nested lists": (lambda f: f.to_numpy().tolist(), pdm.Counts, as_csr),
    "pandas": (pd.DataFrame.copy, pdm.Counts, frame_as_csr),
    "pandas, float": (lambda f: f.astype(float), pdm.Counts, frame_as_csr),
    "pandas, nullable": (lambda f: f.astype("Int64"), pdm.Counts, frame_as_csr),
    "polars": (pl.from_pandas, pdm.Counts, as_csr),
    "xarray": (xr.DataArray, pdm.Counts, lambda a: frame_as_csr(a.to_pandas())),
    "sparse, by column": (sparse.csc_array, pdm.Counts, sparse.csr_array),
    "AnnData": (anndata.AnnData, pdm.Counts, lambda a: with_labels(as_csr(a.X), a.obs_names)),
    "BIOM": (
        lambda f: biom.Table(f.to_numpy().T, list(f.columns), list(f.index)),
        pdm.Counts,
        lambda t: with_labels(sparse.csr_array(t.matrix_data.T, dtype=np.int64), t.ids()),
    ),
    "Dask array": (
        lambda f: dask.array.from_array(f.to_numpy(), (100_000, -1)),
        pdm.Counts,
        as_csr,
    ),
    "long, pandas": (as_long, from_long, tabulate),
    "long, polars": (
        lambda f: pl.from_pandas(as_long(f)),
        from_long,
        lambda f: tabulate(f.to_pandas()),
    ),
    "long, Dask": (
        lambda f: dask.dataframe.from_pandas(as_long(f).reset_index(drop=True), npartitions=4),
        from_long,
        lambda f: tabulate(f.compute()),
    ),
}


class Given(NamedTuple):
    """What a builder takes: counts, covariates in another order, classes, and tokens."""

    table: pdm.Counts
    data: pd.DataFrame
    classes: pd.Series
    tokens: list

    @classmethod
    def of(cls, frame):
        age = np.random.default_rng(0).uniform(20, 80, len(frame))
        data = pd.DataFrame({"age": age, "old": age > 60}, frame.index).sample(frac=1)
        words = frame.columns.to_numpy()
        tokens = [words.repeat(row).tolist() for row in frame.to_numpy()]
        return cls(pdm.Counts(frame), data, data["old"].iloc[::2], tokens)

    @property
    def counts(self):
        """A copy, so that no call finds the sums that an earlier one took."""
        return pdm.Counts(self.table)


def distinct_cells(matrix):
    np.unique(matrix.data * matrix.shape[1] + matrix.indices, return_counts=True)
    return matrix.sum(axis=1)


def plain_model(given, matrix=None):
    """Count the distinct cells, and make a labelled PyMC model that holds no observations."""
    totals = distinct_cells(given.table.matrix if matrix is None else matrix)
    with pm.Model(coords={"group": given.table.groups.tolist(), "category": range(ALPHA.size)}):
        alpha = pm.LogNormal("concentration") * pm.Dirichlet("pi", ALPHA, dims="category")
        pm.DirichletMultinomial("counts", totals, alpha, dims=("group", "category"))


def with_formula(formula):
    def floor(given):
        design = formulaic.model_matrix(formula, given.data.reindex(given.table.groups))
        pd.factorize(design.iloc[:, 1])
        plain_model(given)

    return lambda g: pdm.hierarchical(g.counts, data=g.data, mean=formula), floor


def plain_blocks(given):
    given.table.groups.append(given.table.groups).factorize()
    plain_model(given, sparse.hstack([given.table.matrix] * 2, format="csr"))


def plain_tokens(given):
    words = pd.factorize(np.array([word for row in given.tokens for word in row], object))[0]
    rows = np.arange(len(given.tokens)).repeat(list(map(len, given.tokens)))
    plain_lda(given, sparse.csr_array((np.ones_like(words), (rows, words))))


def plain_lda(given, matrix=None):
    cells = (given.table.matrix if matrix is None else matrix).tocoo()
    cells.row.repeat(cells.data), cells.col.repeat(cells.data)
    plain_model(given)


def reordered(given):
    return given.table.with_categories(given.table.categories[::-1])


# Each call, and its floor.
CALLS = {
    "`hierarchical`": (lambda g: pdm.hierarchical(g.counts), plain_model),
    "`hierarchical`, two levels": with_formula("old"),
    "`hierarchical`, continuous": with_formula("age"),
    "`hierarchical`, two blocks": (
        lambda g: pdm.hierarchical({"a": g.counts, "b": g.counts}),
        plain_blocks,
    ),
    "`nbd_dirichlet`": (lambda g: pdm.nbd_dirichlet(g.counts), plain_model),
    "`lda`": (lambda g: pdm.lda(g.counts, 5), plain_lda),
    "`lda`, lists of tokens": (lambda g: pdm.lda(g.tokens, 5), plain_tokens),
    "`mixture`": (lambda g: pdm.mixture(g.counts, 5), plain_model),
    "`mixture`, half labelled": (
        lambda g: pdm.mixture(g.counts, 5, labels=g.classes),
        lambda g: (g.classes.reindex(g.table.groups).factorize(), plain_model(g)),
    ),
    "`fit_mle`": (lambda g: pdm.fit_mle(g.counts), lambda g: distinct_cells(g.table.matrix)),
    "`Counts.to_frame`": (lambda g: g.table.to_frame(), lambda g: g.table.matrix.toarray()),
    "`Counts.take`": (
        lambda g: g.table.take(slice(None, None, 2)),
        lambda g: (g.table.matrix[::2], g.table.groups[::2]),
    ),
    "`Counts.with_categories`": (reordered, lambda g: g.table.matrix[:, ::-1].sort_indices()),
}


def input_row(kind, frames):
    make, read, plain = KINDS[kind]
    inputs = {size: make(frame) for size, frame in frames.items()}
    return {"Input": kind} | beside_floor(read, plain, inputs)


def import_seconds(modules):
    command = [sys.executable, "-c", f"import {modules}"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # As an installed package has it.
    return min(timed(subprocess.check_call, command, env=environment)[1] for _ in range(3))


def main(sizes=SIZES):
    frames = {size: simulate(size) for size in sizes}
    ours, theirs = import_seconds("pymc_dirmult"), import_seconds("pymc, nutpie")
    reading = [input_row(kind, frames) for kind in KINDS]
    given = {size: Given.of(frame) for size, frame in frames.items()}
    building = [{"Call": n} | beside_floor(*pair, given, memory=True) for n, pair in CALLS.items()]
    report(
        "inputs",
        f"A new interpreter imports the package in {ours:.1f} s, and PyMC and nutpie alone in "
        f"{theirs:.1f} s.",
        "### Reading counts",
        "Seconds for `Counts` on simulated tables of 15 categories and about 8 observations a "
        "group, by the number of groups; the better of two. A long table has a row for each "
        "observation. The floor is the plainest conversion of the largest to a sparse matrix, "
        "which checks only that the row labels are unique.",
        table(reading),
        "### Building",
        "Seconds on the same tables as `Counts`, and the peak of `tracemalloc`. A builder's floor "
        "counts the distinct cells of the largest, and makes a labelled PyMC model without "
        "observations. To that it adds, in pandas, SciPy or formulaic, the matching of shuffled "
        "rows, the model matrix, the joining of blocks or the listing of tokens.",
        table(building),
    )


if __name__ == "__main__":
    main()
