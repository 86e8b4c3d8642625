"""Results of format 1 get a specification from their names. `test_formats` checks their numbers."""

import pandas as pd
import pytest
import xarray as xr

import pymc_dirmult as pdm
from tests.results import DATA, TABLE, reopened
from tests.saved_results import CASES, SAVED_DIRECTORY

REVERSED = TABLE.iloc[::-1].set_axis(TABLE.index)


def open_format_1(case_name):
    return xr.load_datatree(SAVED_DIRECTORY / f"{case_name}_1.nc")


@pytest.mark.parametrize(
    ("case_name", "build_model", "message"),
    [
        ("topics", lambda: pdm.lda(REVERSED, 2), "data of 'w'"),
        ("topics", lambda: pdm.lda(TABLE, 3), "shape of 'alpha'"),
        ("clusters", lambda: pdm.mixture(REVERSED, 2), "data of 'counts'"),
        ("brands", lambda: pdm.hierarchical(TABLE), "builder"),
        ("non_buyers", lambda: pdm.nbd_dirichlet(TABLE, non_buyers=6), "data of 'non_buyers'"),
        ("covariates", lambda: pdm.hierarchical(TABLE), "formula for 'effect'"),
        ("covariates", lambda: pdm.hierarchical(TABLE, data=DATA, mean="~ age"), "'term' labels"),
        (
            "covariates",
            lambda: pdm.hierarchical(TABLE, data=DATA.assign(arm=list("aabbabb")), mean="~ arm"),
            "data of 'effect_design'",
        ),
    ],
)
def test_format_1_rejects_a_different_model(case_name, build_model, message):
    with pytest.raises(ValueError, match=message):
        pdm.posterior_mean(open_format_1(case_name), build_model())


@pytest.mark.parametrize("case_name", ["blocks", "random_intercepts", "non_buyers", "topics"])
def test_format_1_without_its_version_reads_the_same(case_name):
    """`pm.sample` recorded no version."""
    result, model = open_format_1(case_name), CASES[case_name].build_model()
    expected = pdm.summary(result)
    assert not expected.index.str.contains(r"_raw|_seen|site_effect|^z\[").any()
    result.attrs = {}
    pd.testing.assert_frame_equal(pdm.summary(pdm.recover(result, model)), expected)
    pd.testing.assert_frame_equal(pdm.summary(result), expected)


def test_migrated_result_can_be_saved_again(tmp_path):
    result, model = open_format_1("random_intercepts"), CASES["random_intercepts"].build_model()
    with reopened(pdm.recover(result), tmp_path) as saved:
        assert saved.attrs["pymc_dirmult_format"] == 2
        pd.testing.assert_frame_equal(pdm.summary(saved), pdm.summary(result))
        expected = pdm.contrast(result, model, "arm")
        pd.testing.assert_frame_equal(pdm.contrast(saved, model, "arm"), expected)


def test_format_1_says_when_it_needs_the_model():
    with pytest.raises(ValueError, match="format 1, which does not record formulas"):
        pdm.contrast(open_format_1("covariates"), "arm")
    with pytest.raises(ValueError, match="format 1"):
        pdm.top_words(open_format_1("topics"))
