"""Tables as people save them, read with pandas."""

import io

import numpy as np
import pandas as pd
import pytest

from pymc_dirmult.data.counts import Counts

pytestmark = pytest.mark.filterwarnings("error")

WIDE = """\
home,Alpha,Beta,Gamma
11,3,1250,0
17,0,14,2
13,12,23,5
14,1,0,9
"""


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **{"index_col": 0} | options)


CLEAN = read(WIDE)


def assert_clean(counts):
    assert counts.to_frame().equals(CLEAN)
    assert counts.groups.dtype == np.int64


@pytest.mark.parametrize(
    "text", [WIDE.replace("17,", ",,,\n17,"), WIDE + ",,,\n,,,\n", WIDE.replace("\n", ",,\n")]
)
def test_blank_rows_and_columns_are_dropped(text):
    assert_clean(Counts(read(text)))
    assert_clean(Counts(read(text, index_col=None), groups="home"))


@pytest.mark.parametrize(
    ("text", "remedy", "options"),
    [
        (WIDE.replace(",", ";"), "sep=';'", {"sep": ";"}),
        (WIDE.replace(",", "\t"), r"sep='\\t'", {"sep": "\t"}),
        (WIDE.replace(",", " "), r"sep=r'\\s\+'", {"sep": r"\s+"}),
        ("Purchases,,,\n" + WIDE, "skiprows", {"skiprows": 1}),
        (WIDE.replace("1250", '"1,250"'), "thousands=','", {"thousands": ","}),
        (WIDE.replace("1250", "1 250"), "thousands=' '", {"thousands": " "}),
        (WIDE.replace("1250", "1.250"), "thousands='.'", {"thousands": "."}),
        (WIDE.replace("1250", '"1250,0"'), "decimal=','", {"decimal": ","}),
    ],
)
def test_the_remedy_that_an_error_names_gives_the_clean_table(text, remedy, options):
    with pytest.raises(ValueError, match=remedy):
        Counts(read(text))
    assert_clean(Counts(read(text, **options)))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Purchases\n" + WIDE, {"index_col": None}, "looks like a title"),
        (WIDE.replace(",", ";"), {"index_col": None}, "sep=';'"),
        (WIDE + WIDE.splitlines()[0], {}, "header is repeated"),
        (WIDE + "Source: a survey,,,", {}, "row 'Source: a survey'.*is empty"),
        (WIDE.replace("17,", "NA,"), {}, "position 1 has no label.*keep_default_na=False"),
        ("a,b\n1,2,\n3,4,\n", {"index_col": None}, "index_col=False"),
        ("a,b\n1,2\n,\n3,4\n", {"index_col": None}, r"row 1.*dropna\(how='all'\)"),
        (WIDE.replace("home", ""), {"index_col": None}, "'Unnamed: 0' looks like row labels"),
        ("4,9,0,4\n3,7,1,2\n6,8,0,5\n", {"index_col": None}, "header=None"),
    ],
)
def test_other_slips_are_named(text, options, message):
    with pytest.raises(ValueError, match=message):
        Counts(read(text, **options))
