"""Find rows and columns that hold valid numbers but are not data: totals, ids, a lost header.

Each test needs evidence that an honest table would almost never give, and each can be overruled
by naming the row or column in ``keep``.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data.labels import show

# These bound the other counts even if some of those were dropped, as trials bound successes.
BOUND_LABEL = re.compile(
    r"\W*(?i:(grand|row|col)?[\W_]?total)(s?\W*|[\W_A-Z].*)|n|(?i:trials|size)"
)
TOTAL_LABEL = re.compile(
    r"\W*(all|(row|col)?[\W_]?sums?|overall|margin|gesamt|summe|somme|suma|soma|totaal)\W*"
    r"|.*total.*|n|trials|size",
    re.IGNORECASE,
)
ID_LABEL = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|hhid|index|rownames|level_\d)|.*[a-z]I[Dd]")
GROUP_LABEL = re.compile(
    r"household|hh|customer|panelist|respondent|subject|patient|sample|litter|site|plot|year",
    re.IGNORECASE,
)
NUMBER = re.compile(r"\d{1,15}(\.\d+)?")
LOOKALIKE_REMEDY = "Merge them with str.normalize('NFKC').str.strip()."
OUTER_COLUMNS = 10
CHANCE = 1e-6  # A coincidence less likely than this is taken for a mistake.


class Suspect(NamedTuple):
    """Labels that appear not to be data. Naming any one of them in ``keep`` accepts them all."""

    description: str
    remedy: str
    labels: list


def as_kept(keep: Any) -> set:
    """Return the `keep` argument, one label or several, as a set."""
    return set(keep) if pd.api.types.is_list_like(keep) else {keep}


def refuse(finding: str, remedy: str, *labels: Any) -> NoReturn:
    """Raise the error that all these tests share, with the `labels` that ``keep`` would need."""
    keep = ", ".join(map(show, labels))
    raise ValueError(f"{finding} {remedy} If it is real data, say so with keep=[{keep}].")


def named_like_totals(labels: pd.Index) -> np.ndarray:
    """Return the positions of labels such as Total, Subtotal and All."""
    if labels.dtype.kind != "O":
        return np.empty(0, dtype=np.intp)
    # pandas' vectorised match is the faster on many labels, and much the slower on few.
    if len(labels) > 1000:
        return np.flatnonzero(labels.str.fullmatch(f"(?:{TOTAL_LABEL.pattern})", case=False))
    return np.flatnonzero([bool(TOTAL_LABEL.fullmatch(label)) for label in labels.tolist()])


def lookalikes(labels: pd.Index) -> pd.Index:
    """Return the distinct labels that print like another, and are not in their plainest form."""
    if labels.dtype.kind != "O":
        return labels[:0]
    accented = np.any(labels.str.contains(r"[^ -~]"))
    plain = (labels.str.normalize("NFKC") if accented else labels).str.strip()
    odd = plain != labels
    return labels[odd & plain.duplicated(keep=False)] if odd.any() else labels[:0]


def check_totals(
    matrix: sparse.csr_array, groups: pd.Index, categories: pd.Index, kept: set
) -> None:
    """Raise if a row or a column is the sum of others."""
    if matrix.data.size == 0:
        return
    axes = (0, categories, "column"), (1, groups, "row")
    for (axis, labels, what), possible in zip(axes, _may_hold_totals(matrix), strict=True):
        named = named_like_totals(labels)
        if named.size == 0 and not possible:
            continue
        sums = matrix.sum(axis=axis)
        if named.size == 0 and 2 * int(sums.max()) != sums.sum():
            continue
        lines = matrix if axis else matrix.T.tocsr()
        found = chain(
            _grand_totals(lines, sums, labels, named),
            _subtotals(lines, sums, labels, named),
            _unnamed_totals(lines, sums),
        )
        for position in found:
            if labels[position] not in kept:
                refuse(
                    f"The {what} {show(labels[position])} looks like a total of other {what}s.",
                    "Drop it, as totals are derived from the counts, or subtract the others from "
                    "it if it includes more than they do.",
                    labels[position],
                )


def _may_hold_totals(matrix: sparse.csr_array) -> tuple[bool, bool]:
    """Tell quickly whether a column, and whether a row, could be the sum of all the others.

    It would hold half of all the counts, and half of the line that crosses it at the largest.
    """
    cell = matrix.indptr.dtype.type(matrix.data.argmax())  # Or the search would convert indptr.
    twice, row = 2 * int(matrix.data[cell]), matrix.indptr.searchsorted(cell, "right") - 1
    return (
        twice == matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]].sum(),
        twice * matrix.shape[1] >= matrix.data.sum()
        and twice == matrix.data[matrix.indices == matrix.indices[cell]].sum(),
    )


def _line(lines: sparse.sparray, position: int) -> np.ndarray:
    return lines[[position]].toarray()[0]


def _grand_totals(
    lines: sparse.csr_array, sums: np.ndarray, labels: pd.Index, named: np.ndarray
) -> Iterator[int]:
    """Yield the lines named like totals that sum, or bound, all lines that are not so named."""
    plain = np.ones(len(sums), dtype=np.int64)
    plain[named] = 0
    for position in named[(sums[named] >= plain @ sums) & (plain @ sums > 0)]:
        excess = _line(lines, position) - plain @ lines
        if not excess.any() or (excess.min() >= 0 and BOUND_LABEL.fullmatch(labels[position])):
            yield position


def _subtotals(
    lines: sparse.csr_array, sums: np.ndarray, labels: pd.Index, named: np.ndarray
) -> Iterator[int]:
    """Yield the lines called total that sum their neighbours, up to the next on either side."""
    edges = [
        -1,
        *(position for position in named if "total" in labels[position].lower()),
        len(sums),
    ]
    for before, position, after in zip(edges, edges[1:], edges[2:], strict=False):
        for run in (slice(before + 1, position), slice(position + 1, after)):
            possible = sums[run].sum() == sums[position] and np.count_nonzero(sums[run]) > 1
            if possible and np.array_equal(_line(lines, position), lines[run].sum(axis=0)):
                yield position


def _unnamed_totals(lines: sparse.csr_array, sums: np.ndarray) -> list[int]:
    """Pick the line that equals the sum of all others, unless that may be chance."""
    position = int(np.argmax(sums))
    if 2 * int(sums[position]) != sums.sum() or np.count_nonzero(sums) < 3:
        return []
    line = _line(lines, position)
    if np.any(line != lines.sum(axis=0) - line):
        return []
    return [position] if is_significant_sum(lines, position) else []


def is_significant_sum(lines: sparse.csr_array, index: int, comparison_count: int = 1) -> bool:
    """Return whether row `index` of `lines` sums other rows beyond chance in `comparison_count`."""
    # Crossing lines that are multiples of each other, as in made-up tables, count once.
    crossing = sparse.csr_array(lines.T)
    evidence = {}
    for i in np.flatnonzero(_line(lines, index))[:1000]:
        cells = slice(crossing.indptr[i], crossing.indptr[i + 1])
        shares = crossing.data[cells] // np.gcd.reduce(crossing.data[cells])
        evidence[crossing.indices[cells].tobytes(), shares.tobytes()] = shares.max()
    # Of 2t observations, exactly t fall in one cell with probability under 1 / sqrt(pi t).
    log_chance = -0.5 * np.log(np.pi * np.array(list(evidence.values()))).sum()
    return bool(log_chance < np.log(CHANCE / comparison_count))


def check_identifiers(
    matrix: sparse.csr_array, categories: pd.Index, rows_labelled: bool, kept: set
) -> None:
    """Raise if a column identifies the rows instead of counting."""
    for position, label in enumerate(categories.tolist()):
        # Far inside a wide table, such a name is more likely a word of a vocabulary.
        inside = OUTER_COLUMNS <= position < len(categories) - OUTER_COLUMNS
        if inside or not isinstance(label, str) or label in kept:
            continue
        unlabelled_first = position == 0 and not rows_labelled
        if _is_identifier(matrix, position, label, unlabelled_first):
            refuse(
                f"The column {show(label)} looks like row labels, not counts.",
                f"Use Counts(table, groups={show(label)}), read the file with index_col=, or "
                "drop the column. For one row per observation, use Counts.from_long.",
                label,
            )


def _is_identifier(
    matrix: sparse.csr_array, position: int, label: str, unlabelled_first: bool
) -> bool:
    if label.startswith("Unnamed: 0"):
        return True
    id_name, group_name = ID_LABEL.fullmatch(label), GROUP_LABEL.fullmatch(label)
    if not (id_name or group_name or unlabelled_first):
        return False
    column = matrix @ (np.arange(matrix.shape[1]) == position)
    # In a table of words, "id" and "year" are real categories, with zeros and ties.
    if id_name and np.count_nonzero(column == 0) <= 1:
        return True
    if group_name and len(column) >= (3 if column.all() else 5) and pd.Index(column).is_unique:
        return True
    if not unlabelled_first or matrix.shape[1] < 3 or np.any(np.diff(column) <= 0):
        return False
    if np.ptp(matrix.sum(axis=1)) == 0:  # Outcomes of one n, listed in order.
        return False
    return len(column) >= (5 if np.all(np.diff(column) == 1) else 10)


def check_lost_header(matrix: sparse.csr_array, categories: pd.Index, kept: set) -> None:
    """Raise if the column labels look like one more row of counts.

    Real labels that are numbers, such as alleles and ratings, come in order, or are far from
    the counts below them.
    """
    if categories.dtype.kind != "O" or len(categories) < 3 or categories[0] in kept:
        return
    # pandas tells repeated labels apart by adding .1, .2 and so on.
    if not all(NUMBER.fullmatch(label) for label in categories):
        return
    labels = categories.tolist()
    if any(sorted(labels, key=key) in (labels, labels[::-1]) for key in (str, float)):
        return
    header, totals = np.floor(np.array(labels, dtype=float)), matrix.sum(axis=1)
    low, high = matrix.min(axis=0).toarray() / 2 - 2, 2 * matrix.max(axis=0).toarray() + 2
    typical = np.all((low <= header) & (header <= high))
    if typical and totals.min() / 2 <= header.sum() <= 2 * totals.max():
        refuse(
            f"The header, which starts with {show(categories[0])}, looks like a row of counts.",
            "If the file has no header, read it with header=None.",
            categories[0],
        )
