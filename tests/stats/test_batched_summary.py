"""Summaries that are long enough to be batched equal ArviZ's."""

import arviz as az
import numpy as np
import pandas as pd
import pytest

import pymc_dirmult as pdm

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def make_result(chain_count, draw_count):
    """Return 106 elements: autocorrelated, tied, constant, binary and non-finite ones."""
    rng = np.random.default_rng(0)
    noise = rng.gamma(2, size=(chain_count, draw_count, 3, 32))
    nonfinite = noise[:, :, 0, :3].copy()
    nonfinite[0, 0, :2] = [np.nan, np.inf]
    posterior = {
        "vector": noise[:, :, :, 0].cumsum(axis=1),
        "matrix": noise,
        "tied": noise[:, :, 0, 0].round(),
        "constant": np.full((chain_count, draw_count, 2), [0.0, 0.5]),
        "indicator": 1.0 * (noise[:, :, 0, 0] > 2),
        "nonfinite": nonfinite,
    }
    dims = {"vector": ["term"], "matrix": ["term", "category"]}
    return az.from_dict({"posterior": posterior}, coords={"term": list("cab")}, dims=dims)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4, 100), {}),
        ((1, 40), {}),
        ((3, 41), {}),
        ((2, 4), {}),
        ((2, 3), {}),
        ((2, 40), {"kind": "stats", "skipna": True}),
        ((2, 40), {"kind": "diagnostics", "ci_prob": 0.57}),
        ((2, 40), {"ci_prob": 0.57}),
        ((2, 40), {"ci_kind": "hdi"}),
        ((2, 40), {"round_to": 2}),
        ((2, 40), {"round_to": "2g"}),
        ((2, 40), {"kind": "stats_median"}),
        ((2, 40), {"circ_var_names": "tied"}),
    ],
    ids=str,
)
def test_summary_equals_arviz_summary(shape, options):
    result = make_result(*shape)
    expected = az.summary(result, **{"round_to": "none"} | options)
    actual = pdm.summary(result, list(result.posterior), **options)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-8)


def test_default_options_do_not_call_arviz_summary(monkeypatch):
    monkeypatch.delattr("arviz_stats.summary")
    assert len(pdm.summary(make_result(2, 40), ["vector", "matrix", "constant"])) == 101


def test_short_summary_prints_like_arviz_summary():
    result = make_result(2, 40)
    assert repr(pdm.summary(result, "vector")) == repr(az.summary(result, "vector"))
