import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_dirmult.data.counts import Counts

pytestmark = pytest.mark.filterwarnings("error")

LONG = """\
home,brand,units
2,b,3
1,b,1250
1,a,14
2,b,2
3,c,0
"""
EXPECTED = pd.DataFrame([[14, 1250, 0], [0, 5, 0], [0, 0, 0]], [1, 2, 3], [*"abc"])
NAMES = {"group": "home", "category": "brand", "count": "units"}


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize(
    "frame",
    [
        read(LONG),
        read(LONG, index_col=["home", "brand"]),
        read(LONG, index_col=["home", "brand"])["units"],
        read(LONG, dtype={"home": "Int64", "brand": "category", "units": "str"}),
        read(LONG.replace("1,a", ",,\n1,a")),
        pl.read_csv(io.StringIO(LONG)),
        pl.read_csv(io.StringIO(LONG + ",,\n")).cast({"brand": pl.Categorical}).lazy(),
        pl.read_csv(io.StringIO(LONG)).cast({"brand": pl.Enum([*"cxba"])}),
    ],
)
def test_rows_are_added_up_and_zero_rows_keep_their_labels(frame):
    counts = Counts.from_long(frame, **NAMES)
    assert counts.to_frame().equals(EXPECTED)
    assert counts.groups.dtype == np.int64
    assert counts.matrix.nnz == 3


def test_the_frame_is_left_as_it_was():
    frame = read(LONG + ",,\n")
    Counts.from_long(frame, **NAMES)
    assert frame.equals(read(LONG + ",,\n"))


def test_small_integers_do_not_overflow():
    frame = pd.DataFrame({"home": 1, "brand": "a", "units": np.array([255, 255], np.uint8)})
    assert Counts.from_long(frame, **NAMES).totals == [510]


def test_a_categorical_gives_the_order():
    frame = read(LONG).astype({"brand": pd.CategoricalDtype([*"cxba"])})
    assert Counts.from_long(frame, **NAMES).to_frame().equals(EXPECTED[[*"cba"]])


def test_labels_stay_as_given():
    brands = ["15.2", "15.20", "<12", "A", "NA", "a"]
    counts = Counts.from_long(pd.DataFrame({"home": 1, "brand": brands, "units": 2}), **NAMES)
    assert list(counts.categories) == brands


RECORD = st.tuples(st.sampled_from("xyz"), st.integers(0, 3), st.sampled_from("abcd"))


@settings(max_examples=30)
@given(st.lists(RECORD, min_size=1, max_size=30))
def test_each_block_equals_its_crosstab(records):
    frame = pd.DataFrame(records, columns=["locus", "population", "allele"])
    blocks = Counts.from_long(frame, group="population", category="allele", block="locus")
    assert list(blocks) == sorted(set(frame["locus"]))
    for name, rows in frame.groupby("locus"):
        assert blocks[name].to_frame().equals(pd.crosstab(rows["population"], rows["allele"]))
        assert blocks[name].matrix.has_canonical_format


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG.replace(",14", ",-14"), r"row 2 \(1, 'a'\), column 'units' is -14"),
        (LONG.replace(",14", ","), r"row 2 \(1, 'a'\), column 'units' is empty"),
        (LONG.replace("1250", '"1,250"'), "thousands=','"),
        (LONG.replace(",a,", ",NA,"), "Row 2 has no category.*keep_default_na=False"),
        (LONG.replace("1,b", "1,b "), r"'b '.*str\.strip"),
        (LONG.replace("1,b", "1,e\u0301").replace("2,b", "2,é"), "Unicode form"),
        (LONG.replace(",", ";"), "sep=';'"),
        (LONG.replace("brand", "Brand"), "category='brand' is not a column.*'Brand'"),
        ("Purchases,,\n" + LONG, "skiprows"),
        (LONG + LONG, "header is repeated"),
        (LONG + "Total,Total,1269", "'Total' looks like a total"),
        (LONG + "Total,,1269", "Row 5 has no category.*totals"),
        (LONG + "1,Total,1264\n2,Total,5", "column 'Total' looks like a total"),
        (LONG.splitlines()[0], "no rows"),
    ],
)
def test_a_bad_long_table_is_explained(text, message):
    with pytest.raises(ValueError, match=message):
        Counts.from_long(read(text), **NAMES)


def test_a_polars_frame_is_checked_like_any_other():
    with pytest.raises(ValueError, match="no rows"):
        Counts.from_long(pl.read_csv(io.StringIO(LONG)).clear(), **NAMES)
    for text, message in [(",,14", "Row 2 has no category"), (",b ,14", "'b '"), (",a,-1", "-1")]:
        with pytest.raises(ValueError, match=message):
            Counts.from_long(pl.read_csv(io.StringIO(LONG.replace(",a,14", text))), **NAMES)


def test_a_total_within_a_block_is_refused_unless_it_is_kept():
    frame = pd.concat(
        [read(LONG).assign(year=1), read(LONG + "1,All,1264\n2,All,5").assign(year=2)]
    )
    with pytest.raises(ValueError, match="In block 2: The column 'All'"):
        Counts.from_long(frame, **NAMES, block="year")
    assert Counts.from_long(frame, **NAMES, block="year", keep="All")[2].shape == (3, 4)


def test_slips_that_would_count_as_observations_are_refused():
    counted = read(LONG).groupby(["home", "brand"])["units"].sum().reset_index(name="count")
    with pytest.raises(ValueError, match="count='count'"):
        Counts.from_long(counted, group="home", category="brand")
    with pytest.raises(ValueError, match="Row 5 repeats the header"):
        Counts.from_long(read(LONG + LONG), group="home", category="brand")
    with pytest.raises(ValueError, match="one column twice"):
        Counts.from_long(counted, group="home", category="home")


CELLS = pd.DataFrame(
    np.random.default_rng(0).choice(3, (60, 3)), columns=["replicate", "region", "type"]
).replace({"replicate": {1: 10}, "region": dict(enumerate(["cortex", "pons", "striatum"]))})


@pytest.mark.parametrize(
    "frame",
    [
        CELLS,
        CELLS.set_index(["replicate", "region"]),
        CELLS.reindex(range(61)),
        pl.from_pandas(CELLS).lazy(),
        pa.table(CELLS),
        dd.from_pandas(CELLS, npartitions=3),
    ],
)
def test_group_accepts_several_columns(frame):
    expected = pd.crosstab([CELLS["replicate"], CELLS["region"]], CELLS["type"])
    expected.index = [f"{replicate}/{region}" for replicate, region in expected.index]
    counts = Counts.from_long(frame, group=["replicate", "region"], category="type")
    expected = expected if counts.lazy is None else expected.sort_index()
    assert counts.compute().to_frame().equals(expected)


@pytest.mark.parametrize(
    ("frame", "group", "message"),
    [
        (CELLS, ["replicate", "area"], "group='area' is not a column"),
        (CELLS, [], "group must name at least one column"),
        (CELLS, ["replicate", "type"], "one column twice"),
        (CELLS.replace("pons", None), ["replicate", "region"], "no group in column 'region'"),
        (pd.DataFrame({"a": ["x/y", "x"], "b": ["z", "y/z"], "type": 1}), [*"ab"], "repeated"),
    ],
)
def test_invalid_group_columns_are_refused(frame, group, message):
    with pytest.raises(ValueError, match=message):
        Counts.from_long(frame, group=group, category="type")
