"""Find columns that include the counts of other columns, as a phylum includes its genera."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data.spelling import MAX_LABEL_COUNT
from pymc_dirmult.data.suspects import is_significant_sum

_LINEAGE_SEPARATORS = "|;>"
# These also occur in unrelated labels, such as the cell types TA and TA.Early.
_AMBIGUOUS_SEPARATORS = "/\\.,:_-"
_RANKS = "rdkpcofgst"
_RANK_PREFIX = re.compile(rf"([{_RANKS}])(?:__|:)(?!.*[\W_][{_RANKS}](?:__|:))")
_INDENTATION = re.compile(r"(?:  |\t)*")
_ROUNDING_TOLERANCE = 0.01
_MIN_BOUNDING_FRACTION = 0.9


class _Hierarchy(NamedTuple):
    """Sets of parent columns, each with the columns that its labels place directly below it."""

    parents: list[list[int]]
    children: list[list[int]]
    is_lineage: bool


def find_nested_ranks(matrix: sparse.sparray, labels: pd.Index) -> list[int]:
    """Return the columns that are parents by their labels, if their counts include the children's.

    A parent may exceed the sum of its children by an unclassified remainder. A table in which
    parents hold only that remainder is valid, and its parents are not upper bounds.
    """
    if labels.dtype.kind != "O":
        return []
    for hierarchy in _generate_hierarchies(labels.tolist()):
        if hierarchy.parents and (columns := _find_bounding_parents(matrix, hierarchy)):
            return columns
    return []


def _generate_hierarchies(labels: list[str]) -> Iterator[_Hierarchy]:
    all_text = "\n".join(["", *labels])
    for separator in _LINEAGE_SEPARATORS + _AMBIGUOUS_SEPARATORS:
        if separator in all_text:
            yield _group_by_lineage(labels, separator)
    if "__" in all_text or ":" in all_text:
        matches = map(_RANK_PREFIX.match, labels)
        yield _group_by_depth([_RANKS.index(match[1]) if match else -1 for match in matches])
    if "\n  " in all_text or "\n\t" in all_text:
        yield _group_by_depth(
            [len(label) - len(_INDENTATION.sub("", label, 1)) for label in labels]
        )


def _group_by_lineage(labels: list[str], separator: str) -> _Hierarchy:
    """Assign each label to the longest other label that is its prefix up to a `separator`."""
    lineages = [label.rstrip(f"{separator} ") for label in labels]
    index_of = {lineage: index for index, lineage in enumerate(lineages)}
    children: dict[int, list[int]] = {}
    for index, prefix in enumerate(lineages):
        while prefix := prefix.rpartition(separator)[0].rstrip():
            if prefix in index_of:
                children.setdefault(index_of[prefix], []).append(index)
                break
    parents = [[parent] for parent in children]
    has_rank_prefixes = all("__" in labels[parent] for parent in children)
    is_lineage = separator in _LINEAGE_SEPARATORS or has_rank_prefixes
    has_branches = len(children) > 1 and any(len(indices) > 1 for indices in children.values())
    if not (is_lineage or has_branches):
        return _Hierarchy([], [], is_lineage)
    return _Hierarchy(parents, list(children.values()), is_lineage)


def _group_by_depth(depths: list[int]) -> _Hierarchy:
    """Make all labels of one depth the parents of all labels of the next. Depth -1 is ignored."""
    levels = [
        np.flatnonzero(np.equal(depths, depth)).tolist() for depth in sorted({*depths} - {-1})
    ]
    return _Hierarchy(levels[:-1], levels[1:], is_lineage=False)


def _find_bounding_parents(matrix: sparse.sparray, hierarchy: _Hierarchy) -> list[int]:
    parent_counts = _sum_column_sets(matrix, hierarchy.parents)
    child_counts = _sum_column_sets(matrix, hierarchy.children)
    has_children = child_counts.sum(axis=0) > 0
    excess = (1 - _ROUNDING_TOLERANCE) * child_counts - parent_counts
    is_bound = has_children & ((excess > 0).sum(axis=0) == 0)
    if child_counts.nnz < 3 or is_bound.sum() < _MIN_BOUNDING_FRACTION * has_children.sum():
        return []
    # A common category also bounds a rare one, so a loose bound is evidence only in lineages.
    is_tight = 2 * child_counts.sum() >= parent_counts.sum(axis=0)[is_bound].sum()
    if not (is_tight or (hierarchy.is_lineage and is_bound.sum() > 1)):
        return []
    return sorted(
        column for index in np.flatnonzero(is_bound) for column in hierarchy.parents[index]
    )


def _sum_column_sets(matrix: sparse.sparray, column_sets: list[list[int]]) -> sparse.sparray:
    offsets = np.cumsum([0, *map(len, column_sets)])
    columns = np.concatenate(column_sets)
    shape = matrix.shape[1], len(column_sets)
    return matrix @ sparse.csc_array((np.ones(columns.size), columns, offsets), shape)


def find_exact_subtotals(matrix: sparse.csr_array, totals: np.ndarray) -> list[int]:
    """Return the columns that equal a sum of other columns in every row, whatever their labels."""
    if min(matrix.shape) < 3 or matrix.shape[1] > MAX_LABEL_COUNT:
        return []
    # Equal sums have equal hashes, since the hash is linear modulo 2**64.
    row_weights = np.random.default_rng(0).integers(2**62, size=matrix.shape[0])
    hashes = row_weights @ matrix
    subtotals: list[int] = []
    for column, summands in _generate_sums(totals, hashes):
        if column not in subtotals and np.count_nonzero(totals[summands]) > 1:
            lines = sparse.csr_array(matrix[:, [column, *summands]].T)
            if is_significant_sum(lines, 0, comparison_count=totals.size**2):
                subtotals.append(column)
    return subtotals


def _generate_sums(totals: np.ndarray, hashes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the columns whose hash is that of some consecutive columns, with those columns."""
    cumulative_totals = np.append(0, totals.cumsum())
    cumulative_hashes = np.append(0, hashes.cumsum())
    starts = np.flatnonzero(totals)
    columns = starts[:, None]
    stops = cumulative_totals[:-1].searchsorted(cumulative_totals[starts] + totals[columns])
    is_sum = cumulative_hashes[stops] - cumulative_hashes[starts] == hashes[columns]
    for column_index, start_index in np.argwhere(is_sum & (stops > starts + 1)):
        summands = np.arange(starts[start_index], stops[column_index, start_index])
        yield int(starts[column_index]), summands
    # In any order of the columns, the root of a tree is 1 / depth of each row's total.
    root = int(totals.argmax())
    depth = totals.sum() // max(1, totals[root])
    if depth > 1 and np.array_equal(depth * hashes[[root]], cumulative_hashes[-1:]):
        yield root, np.delete(np.arange(totals.size), root)
