"""Apply the checks for values that are not counts to a table, however it was read."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data.alleles import ALLELE_COLUMN, find_allele_suspects
from pymc_dirmult.data.labels import show, show_some
from pymc_dirmult.data.spelling import MAX_LABEL_COUNT, find_misspellings
from pymc_dirmult.data.subtotals import find_exact_subtotals, find_nested_ranks
from pymc_dirmult.data.suspects import CHANCE, Suspect, check_totals, refuse

# Labels are parsed one at a time, which bounds the number that can be checked quickly.
_MAX_PARSED_LABEL_COUNT = 20_000
_MAX_SAMPLED_ROW_COUNT = 200
_BOOKKEEPING_LABEL = re.compile(r"num[\W_A-Z].*")


def check_table(
    matrix: sparse.csr_array,
    groups: pd.Index,
    categories: pd.Index,
    kept: set,
    category_column: str = "",
) -> None:
    """Raise if a row or column of `matrix` is not data, unless its label is in `kept`.

    `category_column` is the name of the long table's column that held the categories.
    """
    suspects = [
        *find_category_suspects(matrix, categories, category_column),
        *find_constant_columns(matrix, categories),
        *_find_group_suspects(matrix, groups),
    ]
    check_totals(matrix, groups, categories, resolve_suspects(suspects, kept))


def resolve_suspects(suspects: Iterable[Suspect], kept: set) -> set:
    """Raise unless `kept` has a label of each suspect, and return it with all of their labels."""
    suspects = list(suspects)
    if unresolved := [suspect for suspect in suspects if kept.isdisjoint(suspect.labels)]:
        labels = dict.fromkeys(suspect.labels[0] for suspect in unresolved)
        refuse(unresolved[0].description, unresolved[0].remedy, *labels)
    return kept.union(*(suspect.labels for suspect in suspects))


def find_category_suspects(
    matrix: sparse.csr_array, categories: pd.Index, category_column: str = "", block_count: int = 1
) -> Iterator[Suspect]:
    """Yield the categories that are not data. Rows of `matrix` may be sums of groups."""
    totals = matrix.sum(axis=0)
    is_parsed = categories.dtype.kind in "iufO" and not isinstance(categories, pd.RangeIndex)
    if is_parsed and len(categories) <= _MAX_PARSED_LABEL_COUNT:
        yield from find_allele_suspects(matrix, categories, totals, category_column, block_count)
        frequencies = np.stack([totals, np.bincount(matrix.indices, minlength=totals.size)])
        ignore_case = not ALLELE_COLUMN.search(category_column)
        yield from find_spelling_suspects(categories, frequencies, "category", ignore_case)
    subtotals = [*find_nested_ranks(matrix, categories), *find_exact_subtotals(matrix, totals)]
    if subtotals:
        yield _describe_subtotals(categories[subtotals].unique().tolist(), "column")


def _find_group_suspects(matrix: sparse.csr_array, groups: pd.Index) -> Iterator[Suspect]:
    if groups.dtype.kind != "O" or len(groups) > _MAX_PARSED_LABEL_COUNT:
        return
    yield from find_spelling_suspects(groups, matrix.sum(axis=1)[None], "group")
    if subtotals := find_nested_ranks(matrix.T, groups):
        yield _describe_subtotals(groups[subtotals].tolist(), "row")


def _describe_subtotals(labels: list, axis_name: str) -> Suspect:
    others = f", as do {show_some(labels[1:], 3)}" if len(labels) > 1 else ""
    return Suspect(
        f"The {axis_name} {show(labels[0])} looks like a total of other {axis_name}s{others}.",
        f"Drop such {axis_name}s, or subtract from each the {axis_name}s that it includes. Of a "
        "taxonomy, select one rank.",
        labels,
    )


def find_spelling_suspects(
    labels: pd.Index, frequencies: np.ndarray, role: str, ignore_case: bool = True
) -> Iterator[Suspect]:
    """Yield the misspellings among the `labels` of a `role` such as ``"group"``."""
    for rare, common in find_misspellings(labels, frequencies, ignore_case=ignore_case):
        yield Suspect(
            f"The rare {role} {show(rare)} differs from {show(common)} only in case or "
            "punctuation.",
            "Correct its spelling in a long table, or add up the two in a wide one.",
            [rare],
        )


def find_constant_columns(
    matrix: sparse.csr_array, categories: pd.Index, table_count: int = 1
) -> Iterator[Suspect]:
    """Yield the columns with one positive value, if chance is excluded in `table_count` tables."""
    row_count, column_count = matrix.shape
    first_row = np.zeros(column_count, np.int64)
    first_row[matrix.indices[: matrix.indptr[1]]] = matrix.data[: matrix.indptr[1]]
    equal_cells = matrix.indices[matrix.data == first_row[matrix.indices]]
    columns = np.flatnonzero(np.bincount(equal_cells) == row_count)
    if row_count < 2 or not columns.size:
        return
    sample = matrix[:: max(1, row_count // _MAX_SAMPLED_ROW_COUNT)]
    # Identical rows, as in a constructed table, count once.
    distinct_count = len({(row.indices.tobytes(), row.data.tobytes()) for row in sample})
    mean_total = sample.sum() / sample.shape[0]
    # Presence tables and corpora can have a word exactly once in each document.
    min_value = 2 if column_count > MAX_LABEL_COUNT or matrix.data.max() == 1 else 1
    max_log_chance = np.log(CHANCE / (table_count * column_count))
    for label, value in zip(categories[columns], first_row[columns], strict=True):
        # No value of a binomial count has a probability much above 1 / sqrt(2 pi variance).
        variance = value * (1 - value / mean_total)
        log_chance = -0.5 * (distinct_count - 1) * np.log(max(1, 2 * np.pi * variance))
        is_named = distinct_count > 1 and _BOOKKEEPING_LABEL.fullmatch(str(label))
        if is_named or (value >= min_value and log_chance < max_log_chance):
            yield Suspect(
                f"The column {show(label)} is {value} in every row, so it looks like metadata, "
                "not counts.",
                "Drop it.",
                [label],
            )
