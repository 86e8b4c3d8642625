"""Results of large tables, which the tests make small by lowering what counts as large."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_dirmult as pdm
from pymc_dirmult.results import storage

RNG = np.random.default_rng(0)
X = RNG.multinomial(RNG.poisson(8, 80), RNG.dirichlet([2, 1, 1, 0.5], 80))


@pytest.fixture(scope="module")
def small():
    model = pdm.hierarchical(X)
    return model, pdm.sample(model, draws=100, random_seed=1, progressbar=False)


def as_large(small, share, monkeypatch):
    model, result = small
    monkeypatch.setattr(storage, "_LARGE_CELLS", 10)
    monkeypatch.setattr(storage, "_DENSE_SHARE", share)
    groups = {name: node.to_dataset() for name, node in result.children.items()}
    return xr.DataTree.from_dict(groups | storage.data_groups(model))


@pytest.mark.parametrize("share", [0.1, 1], ids=["dense", "cells"])
@pytest.mark.parametrize("options", [{}, {"chunks": {}}], ids=["saved", "chunked"])
def test_a_large_result_is_whole_after_saving(small, share, options, monkeypatch, tmp_path):
    as_large(small, share, monkeypatch).to_netcdf(tmp_path / "fit.nc")
    result = xr.open_datatree(tmp_path / "fit.nc", **options)
    np.testing.assert_array_equal(storage.read_counts(result, "counts").compute().to_frame(), X)
    pd.testing.assert_frame_equal(pdm.summary(result), pdm.summary(small[1]))


def test_the_summary_of_a_large_result_reads_no_cell(small, monkeypatch):
    result, expected = as_large(small, 0.1, monkeypatch), pdm.summary(small[1])
    monkeypatch.setattr(storage, "_read_matrix", lambda *_: pytest.fail("The cells were read"))
    pd.testing.assert_frame_equal(pdm.summary(result), expected)


def test_large_dense_table_equals_observed_counts(small, monkeypatch):
    counts = as_large(small, 0.1, monkeypatch)["observed_data"]["counts"]
    xr.testing.assert_equal(counts, small[1]["observed_data"]["counts"])


def test_table_past_memory_limit_is_stored_as_cells(small, monkeypatch):
    monkeypatch.setattr(storage, "memory_limit", lambda: 8 * X.size - 1)
    result = as_large(small, 0.1, monkeypatch)
    assert "counts_row" in result["observed_data"]
    np.testing.assert_array_equal(storage.read_counts(result, "counts").to_frame(), X)


def test_stored_sums_are_not_used_for_a_selection_of_groups(small, monkeypatch):
    result = as_large(small, 0.1, monkeypatch).sel(group=np.arange(80)[::-1])
    np.testing.assert_array_equal(storage.read_counts(result, "counts").totals, X.sum(axis=1)[::-1])
