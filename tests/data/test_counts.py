import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from scipy import sparse

from pymc_dirmult.data.counts import Counts

pytestmark = pytest.mark.filterwarnings("error")

TABLE = np.array([[255, 0, 255, 0], [0, 0, 0, 0], [3, 7, 1, 0]])
FRAME = pd.DataFrame(TABLE, index=["h1", "h2", "h3"], columns=["b", "a", "c", "d"])
ARRAY = xr.DataArray(FRAME, dims=["group", "category"])

UNLABELLED = {
    "list": TABLE.tolist(),
    "fortran": np.asfortranarray(TABLE),
    "masked": np.ma.masked_array(TABLE),
    "frame": pd.DataFrame(TABLE),
    "xarray": xr.DataArray(TABLE),
    "csr_matrix": sparse.csr_matrix(TABLE),
    "csc_float32": sparse.csc_array(TABLE, dtype=np.float32),
    "csr_uint8": sparse.csr_array(TABLE, dtype=np.uint8),
    "dok": sparse.dok_array(TABLE),
    "shares_times_totals": TABLE / 49 * 49,
} | {dtype: TABLE.astype(dtype) for dtype in ["uint8", "uint64", "f2", "f4", "f8", ">i4", "O", "U"]}

LABELLED = {
    "xarray": ARRAY,
    "xarray_flipped": ARRAY.T,
    "mixed": FRAME.astype({"a": "uint8", "b": "Float64", "c": "category"}),
    "sparse": FRAME.astype(pd.SparseDtype(int, 0)),
    "from_spmatrix": pd.DataFrame.sparse.from_spmatrix(
        sparse.csr_array(TABLE, dtype=float), *FRAME.axes
    ),
    "rows": [row for _, row in FRAME.iterrows()],
} | {dtype: FRAME.astype(dtype) for dtype in ["uint8", "float32", "Int64", "str", "object"]}


def assert_holds(counts, table):
    matrix = counts.matrix
    assert type(matrix) is sparse.csr_array
    assert matrix.dtype == counts.totals.dtype == np.int64
    assert matrix.has_canonical_format
    assert matrix.data.all()
    assert_array_equal(matrix.toarray(), table)
    assert_array_equal(counts.totals, np.sum(table, axis=1))


@pytest.mark.parametrize("name", UNLABELLED)
def test_every_unlabelled_form_gives_the_same_counts(name):
    counts = Counts(UNLABELLED[name])
    assert_holds(counts, TABLE)
    assert (counts.labelled, list(counts.categories)) == (False, [0, 1, 2, 3])
    assert not Counts(counts.to_frame()).labelled


@pytest.mark.parametrize("name", LABELLED)
def test_every_labelled_form_gives_the_same_counts(name):
    counts = Counts(LABELLED[name])
    assert_holds(counts, TABLE)
    assert counts.labelled
    assert counts.to_frame().equals(FRAME)


def test_a_column_can_name_the_rows():
    frame = pl.DataFrame(FRAME.reset_index(names="home").to_dict("list"))
    for table in (frame, frame.lazy(), FRAME.reset_index(names="home")):
        assert Counts(table, groups="home").to_frame().equals(FRAME)


def test_some_groups_can_be_taken():
    for rows in ([0, -1], slice(0, 3, 2), np.array([True, False, True])):
        assert Counts(FRAME).take(rows).to_frame().equals(FRAME.iloc[rows])
    assert not Counts(TABLE).take([0]).labelled


def test_one_dimension_is_one_group():
    for row in ([3, 5, 2], sparse.coo_array([3, 5, 2]), pl.Series([3, 5, 2])):
        assert_holds(Counts(row), [[3, 5, 2]])
    assert list(Counts(FRAME.iloc[2]).categories) == list(Counts(ARRAY[2]).categories) == [*"bacd"]


def test_pandas_tabulations_are_tables():
    purchases = pd.DataFrame({"home": [*"xxy"], "brand": [0, 1, 1]})
    for table in (purchases.value_counts(), pd.crosstab(purchases["home"], purchases["brand"])):
        assert_holds(Counts(table), [[1, 1], [0, 1]])
        assert Counts(table).labelled
    assert_holds(Counts(pd.get_dummies(purchases["brand"])), [[1, 0], [0, 1], [0, 1]])


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 9)))
def test_any_small_table_is_accepted_dense_or_sparse(table):
    assert_holds(Counts(table), table)
    assert_holds(Counts(sparse.coo_array(table)), table)


def test_messy_sparse_input_is_tidied_in_a_copy():
    data, indices = np.array([200, 0, 200, 5], np.uint8), np.array([2, 1, 2, 0])
    table = sparse.csr_array((data, indices, [0, 4]), shape=(1, 3))
    assert_holds(Counts(table), [[5, 0, 400]])
    assert (table.data.tolist(), table.indices.tolist()) == ([200, 0, 200, 5], [2, 1, 2, 0])


def test_later_changes_to_the_input_do_not_reach_the_counts():
    dense, compressed, labels = TABLE.copy(), sparse.csr_array(TABLE), np.array([7, 8, 10])
    made = [Counts(table, groups=labels) for table in (dense, compressed)]
    dense[:], compressed.data[:], compressed.indices[:], labels[:] = 1, 1, 0, 0
    for counts in made:
        assert_holds(counts, TABLE)
        assert list(counts.groups) == [7, 8, 10]


def test_a_huge_sparse_table_stays_sparse():
    counts = Counts(sparse.eye_array(300_000))
    assert counts.matrix.nnz == 300_000
    with pytest.raises(MemoryError, match=r"Counts\.matrix"):
        counts.to_frame()


def test_counts_are_reused_and_can_be_relabelled():
    counts = Counts(TABLE)
    relabelled = Counts(counts, categories=[*"wxyz"])
    assert Counts(counts).matrix is relabelled.matrix is counts.matrix
    assert (relabelled.labelled, counts.labelled) == (True, False)
    assert pickle.loads(pickle.dumps(relabelled)).to_frame().equals(relabelled.to_frame())


def test_the_repr_gives_sizes_and_labels():
    assert repr(Counts(FRAME)).splitlines() == [
        "<Counts: 3 groups x 4 categories, 521 in all, 0 to 510 a group>",
        "  groups: 'h1', 'h2', 'h3'",
        "  categories: 'b', 'a', 'c', 'd'",
    ]


def test_columns_are_matched_by_label():
    matched = Counts(FRAME).with_categories([*"abecd"])
    assert_holds(matched, FRAME.reindex(columns=[*"abecd"], fill_value=0))
    assert list(matched.groups) == list(FRAME.index)
    with pytest.raises(ValueError, match="unknown categories: 'c', 'd'"):
        Counts(FRAME).with_categories([*"ab"])


def test_unlabelled_columns_are_matched_by_position():
    assert Counts(TABLE, groups=FRAME.index).with_categories([*"bacd"]).to_frame().equals(FRAME)
    with pytest.raises(ValueError, match="4 columns and no labels"):
        Counts(TABLE).with_categories([*"ab"])


DAYS = pd.date_range("2020-01-01", periods=3)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (pd.Index(["<12", "15.2", "15.20"], name="allele"), None),
        (pd.Index(["NA", "$5 pack", "Café "], dtype="string"), None),
        (pd.Index([3, 1, 2], dtype="Int64"), None),
        (pd.Index([3, 1, 2], dtype=object), None),
        (pd.Index([9.3, 10, 15.2]), None),
        (pd.CategoricalIndex(["low", "high", "mid"]), None),
        (pd.CategoricalIndex([5, 1, 2]), None),
        (DAYS, None),
        (DAYS - DAYS[0], None),
        (pd.Index([1, "two", 3.5]), ["1", "two", "3.5"]),
        (pd.MultiIndex.from_arrays([[*"aab"], [1, 2, 1]]), ["a/1", "a/2", "b/1"]),
        (DAYS.to_period("D"), ["2020-01-01", "2020-01-02", "2020-01-03"]),
        (DAYS.tz_localize(datetime.UTC), [f"2020-01-0{d} 00:00:00+00:00" for d in "123"]),
        (pd.Index(DAYS.date), ["2020-01-01", "2020-01-02", "2020-01-03"]),
        (pd.interval_range(0, 3), ["(0, 1]", "(1, 2]", "(2, 3]"]),
    ],
)
def test_labels_survive_netcdf(labels, expected, tmp_path):
    counts = Counts(pd.DataFrame(np.eye(3), labels, labels))
    coords = {"group": counts.groups, "category": counts.categories}
    xr.Dataset({"x": (list(coords), np.eye(3))}, coords).to_netcdf(tmp_path / "saved.nc")
    saved = xr.load_dataset(tmp_path / "saved.nc")
    assert list(counts.groups) == list(saved.indexes["group"]) == (expected or list(labels))
    assert_holds(counts.with_categories(saved.indexes["category"][::-1]), np.eye(3)[::-1])


def with_cell(value, dtype=float):
    frame = FRAME.astype(dtype)
    frame.loc["h3", "a"] = value
    return frame


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([0.3, 0.6, 0.1], "row 0, column 0 is 0.3.*proportions"),
        (sparse.csr_array([[0, 1.0], [0.5, 0.5]]), "row 1, column 0 is 0.5.*proportions"),
        (with_cell(2.5), "row 'h3', column 'a' is 2.5.*raw counts"),
        (with_cell(1e-20), "row 'h3', column 'a' is 1e-20"),
        (with_cell(-9, int), "row 'h3', column 'a' is -9.*negative"),
        (with_cell(np.nan), r"row 'h3', column 'a' is empty.*fillna\(0\)"),
        (with_cell(pd.NA, "Int64"), "row 'h3', column 'a' is empty"),
        (with_cell(None, object), "row 'h3', column 'a' is empty"),
        (with_cell(np.inf), "row 'h3', column 'a' is inf"),
        (with_cell(2**64 - 1, "uint64"), "row 'h3', column 'a'.*largest count"),
        (with_cell("n.d.", object), r"row 'h3', column 'a' is 'n\.d\.'.*Correct"),
        (with_cell("1.000", str), "separates thousands"),
        (FRAME.assign(region="north"), "row 'h1', column 'region' is 'north'.*groups='region'"),
        (FRAME.assign(day=DAYS), "column 'day' is Timestamp"),
        (pl.DataFrame({"a": [1, None], "b": [2, 3]}), "row 1, column 'a' is empty"),
        (np.ma.masked_equal(TABLE, 7), "row 2, column 1 is empty"),
        (sparse.coo_array(([5, -2], ([0, 0], [1, 1]))), "row 0, column 1 is -2"),
        (np.full((1, 2000), 2**53), "add up to more"),
        (TABLE * 1j, "not a count"),
        ([[1, 2], [3]], "Row 1 has 1 cells"),
        (np.ones((2, 2, 2)), "two dimensions"),
        (5, "two dimensions"),
        ([], "no counts"),
        (FRAME.iloc[:0], "0 rows"),
        (pd.concat([FRAME, FRAME]), "group label 'h1' is repeated, at positions 0, 3"),
        (FRAME.set_axis([1, "1", 2, 3], axis=1), "category label '1' is repeated"),
        (FRAME.set_axis(["a", None, "c", "d"], axis=1), "position 1 has no label"),
    ],
)
def test_a_bad_table_is_explained(table, message):
    with pytest.raises(ValueError, match=message):
        Counts(table)


def test_bad_arguments_are_explained():
    with pytest.raises(ValueError, match="2 category labels for 4 columns"):
        Counts(TABLE, categories=["a", "b"])
    with pytest.raises(ValueError, match="groups='home' is not a column"):
        Counts(FRAME, groups="home")
    with pytest.raises(TypeError, match="read_csv"):
        Counts("purchases.csv")


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_compressed_cells_may_be_repeated_and_out_of_order(layout):
    table = layout(([1, 2, 3, 4], [1, 0, 1, 0], [0, 3, 4]), shape=(2, 2))
    matrix = Counts(table).matrix
    assert (matrix.data.tolist(), matrix.indices.tolist()) == ([2, 4, 4], [0, 1, 0])
    assert table.data.tolist() == [1, 2, 3, 4]
