"""Rows and columns of valid numbers that are not data: totals and identifiers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_dirmult.data.counts import Counts

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("label", ["Total", "All", "Grand Total", "TOTAL:", "row_sum", "Gesamt"])
def test_a_total_is_refused_unless_it_is_kept(label):
    tiny = pd.DataFrame([[1, 2], [0, 1]], ["x", "y"], ["a", "b"])
    column = tiny.assign(**{label: tiny.sum(axis=1)})
    for table, what in ((column, "column"), (column.iloc[:, ::-1], "column"), (column.T, "row")):
        with pytest.raises(ValueError, match=rf"{what} '{label}'.*keep=\['{label}'\]"):
            Counts(table)
        assert Counts(table, keep=label).shape == table.shape


def test_a_total_is_found_among_many_labels():
    table = pd.DataFrame(np.ones((2000, 2)), [f"h{i}" for i in range(2000)])
    table.loc["Total"] = 2001
    with pytest.raises(ValueError, match="row 'Total'"):
        Counts(table)


def test_both_margins_of_a_crosstab_are_found():
    table = pd.crosstab(pd.Series([*"xxyyz"]), pd.Series([*"ababa"]), margins=True)
    with pytest.raises(ValueError, match="column 'All'"):
        Counts(table)
    with pytest.raises(ValueError, match="row 'All'"):
        Counts(table.drop(columns="All"))


@pytest.mark.parametrize("label", ["total", "totalReads", "n"])
def test_a_total_is_found_after_columns_were_dropped(label):
    with pytest.raises(ValueError, match=f"column '{label}'.*subtract"):
        Counts(pd.DataFrame({"dead": [1, 4, 9], label: [10, 11, 12]}))


def test_subtotals_are_found():
    rows = [[1, 2], [3, 4], [4, 6], [5, 0], [1, 1], [6, 1]]
    with pytest.raises(ValueError, match="row 'North total'"):
        Counts(pd.DataFrame(rows, ["a", "b", "North total", "c", "d", "South total"]))


@given(st.integers(0, 20), st.integers(0, 8))
def test_a_total_without_a_telling_label_is_found_wherever_it_stands(row, column):
    table = np.random.default_rng(0).poisson(3, (20, 8))
    table[[0, 11]] = 0
    with pytest.raises(ValueError, match=f"column {column} "):
        Counts(np.insert(table, column, table.sum(axis=1), axis=1))
    with pytest.raises(ValueError, match=rf"row {row} .*keep=\[{row}\]"):
        Counts(np.insert(table, row, table.sum(axis=0), axis=0))


@pytest.mark.parametrize(
    ("label", "ids"),
    [
        ("hh_id", [7, 7, 9]),
        ("SampleID", [31, 5, 12]),
        ("household", [2100016, 2100495, 2100024]),
        ("X", [1, 2, 3, 4, 5]),
        ("code", [3, 4, 8, 9, 15, 16, 17, 20, 24, 31]),
    ],
)
def test_an_id_column_is_refused_unless_it_is_kept(label, ids):
    counts = np.random.default_rng(0).poisson(3, (2, len(ids)))
    table = pd.DataFrame({label: ids, "a": counts[0], "b": counts[1]})
    with pytest.raises(ValueError, match=f"'{label}' looks like row labels"):
        Counts(table)
    assert Counts(table, keep=[label]).shape == table.shape


@pytest.mark.parametrize(
    "table",
    [
        [[3, 5, 2]] * 20,
        np.outer(np.arange(1, 30), [30, 50, 20]),
        [[10, 20, 30], [20, 40, 60], [30, 60, 90]],
        np.column_stack([np.arange(50)] * 2),
        pd.DataFrame({"All": [30, 41, 52], "Tide": [3, 8, 1], "Wisk": [2, 0, 4]}),
        pd.DataFrame({"Colgate Total": [30, 41], "Crest": [3, 8], "Aim": [2, 0]}),
        pd.DataFrame({"Total": [3, 0, 5], "Wheaties": [1, 8, 1]}),
        pd.DataFrame({"yes": range(11), "no": range(10, -1, -1), "unsure": 0}),
        pd.DataFrame(
            [[0, 1, 0, 1], [2, 0, 0, 0], [0, 1, 3, 1]], None, ["id", "all", "year", "sum"]
        ),
        pd.DataFrame([[8, 12, 11], [9, 10, 13]], columns=["9", "10", "11"]),
        pd.DataFrame([[8, 12, 11], [9, 10, 13]], columns=["4479946", "189", "30021"]),
    ],
)
def test_honest_tables_raise_no_alarm(table):
    assert np.array_equal(Counts(table).matrix.toarray(), table)


def test_simulated_tables_raise_no_alarm():
    rng = np.random.default_rng(0)
    for _ in range(500):
        n_groups, width = rng.integers(1, 7), rng.integers(2, 5)
        table = rng.multinomial(rng.integers(0, 12, n_groups), rng.dirichlet(np.ones(width)))
        frame = pd.DataFrame(table, columns=[*"abcd"][:width])
        assert np.array_equal(Counts(frame).totals, table.sum(axis=1))
