"""Results that a release saved must open, whole, in every later one.

Each JSON file in `saved` has the readings of the release that wrote the netCDF file beside it.
Never rewrite either. A reader may gain rows and columns, but must keep the recorded ones.
"""

import json
from itertools import product

import pandas as pd
import pytest
import xarray as xr

from pymc_dirmult.results.format import FORMAT_ATTRIBUTE, FORMAT_VERSION
from pymc_dirmult.results.storage import data_groups
from tests.saved_results import CASES, SAVED_DIRECTORY, compute_reading


@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob("*.nc")), ids=lambda path: path.stem)
def test_load_saved_result_matches_reference(path, subtests):
    case_name, format_version = path.stem.rsplit("_", 1)
    case = CASES[case_name]
    model = case.build_model()
    readings = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    assert readings
    is_hand_written = case_name in ("collapsed", "hand_written")
    models = [model] if format_version == "1" or is_hand_written else [model, None]
    with xr.open_datatree(path) as result:
        assert result.attrs[FORMAT_ATTRIBUTE] == int(format_version)
        for (reader_name, reading), model in product(readings.items(), models):
            with subtests.test(reader_name, has_model=model is not None):
                expected = pd.DataFrame(**reading)
                output = compute_reading(case, reader_name, result, model)
                actual = output.loc[expected.index, expected.columns]
                pd.testing.assert_frame_equal(
                    actual, expected, check_dtype=False, rtol=1e-6, atol=1e-12
                )


@pytest.mark.parametrize("case_name", CASES)
def test_current_format_has_saved_result(case_name):
    assert (SAVED_DIRECTORY / f"{case_name}_{FORMAT_VERSION}.nc").exists()


@pytest.mark.parametrize("case_name", ["large_sparse", "large_dense"])
def test_large_counts_are_written_in_current_format(case_name):
    groups = data_groups(CASES[case_name].build_model())
    with xr.open_datatree(SAVED_DIRECTORY / f"{case_name}_{FORMAT_VERSION}.nc") as saved:
        for group_name in ["observed_data", "observed_sums"]:
            xr.testing.assert_allclose(groups[group_name], saved[group_name].to_dataset())
