"""Find category labels that are not categories: missing-value codes and unsplit genotypes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data.labels import show, show_some
from pymc_dirmult.data.spelling import is_vocabulary
from pymc_dirmult.data.suspects import Suspect

ALLELE_COLUMN = re.compile(r"(?<!par)allel", re.IGNORECASE)
_GENOTYPE_COLUMN = re.compile(r"genotype|^gt$", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[-?._/|\s]*")
_MISSING_WORDS = {"<na>", "missing", "n", "n/a", "na", "nan", "nn", "none"}
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_NUCLEOTIDES = set("ACGT")
_SEPARATOR = re.compile(r"\s*[/|]\s*|\s*[,;:_\\]\s*|(?<=\w)\s*-\s*|\s+")
_ALLELE = re.compile(r"[^\d]{0,4}\d[\d.:*]*|[A-Za-z]|[ACGT]+")
# A code is isolated if its distance to the nearest label exceeds this many typical spacings.
_MIN_CODE_GAP = 5
_MIN_HOMOZYGOSITY = 0.05
_MIN_LOCUS_COUNT = 5


class CategoryLabels(NamedTuple):
    """The categories that have counts.

    Attributes
    ----------
    labels : list
    texts : list of str
        The labels as stripped text.
    totals : ndarray
        The total count of each.
    is_allele_column : bool
        Whether the labels come from a long table's column with a name such as ``allele``.
    has_many_loci : bool
        Whether that column holds the alleles of several blocks.
    """

    labels: list
    texts: list[str]
    totals: np.ndarray
    is_allele_column: bool
    has_many_loci: bool


def find_allele_suspects(
    matrix: sparse.csr_array,
    categories: pd.Index,
    totals: np.ndarray,
    column_name: str,
    block_count: int,
) -> Iterator[Suspect]:
    """Yield missing-value codes and unsplit genotypes among `categories`."""
    labels = categories[totals > 0].tolist()
    texts = [str(label).strip() for label in labels]
    is_allele_column = bool(
        ALLELE_COLUMN.search(column_name) or _GENOTYPE_COLUMN.search(column_name)
    )
    has_many_loci = bool(ALLELE_COLUMN.search(column_name)) and block_count >= _MIN_LOCUS_COUNT
    observed = CategoryLabels(labels, texts, totals[totals > 0], is_allele_column, has_many_loci)
    for index in [*_find_placeholders(observed), *_find_reserved_values(observed)]:
        label = labels[index]
        # The two alleles of an indel are written - and A.
        if texts[index] != "-" or _occurs_with_two_others(matrix, categories.get_loc(label)):
            yield Suspect(
                f"The category {show(label)} looks like a code for a missing value.",
                "Drop its rows of a long table, or its column of a wide one.",
                [label],
            )
    if genotypes := [labels[index] for index in _find_genotypes(observed)]:
        yield Suspect(
            f"The categories {show_some(genotypes, 3)} look like unsplit genotypes, not alleles.",
            "Split each call into one row per allele, as in "
            "frame.assign(allele=frame['call'].str.split('/')).explode('allele').",
            genotypes,
        )


def _occurs_with_two_others(matrix: sparse.csr_array, column: int) -> bool:
    rows = matrix[:, [column]].nonzero()[0]
    return bool(np.diff(matrix.indptr)[rows].max() >= 3)


def _find_placeholders(observed: CategoryLabels) -> list[int]:
    """Return the labels such as ``?`` and ``./.``, unless punctuation is data in this table."""
    texts = observed.texts
    symbols = [index for index, text in enumerate(texts) if not any(map(str.isalnum, text))]
    are_placeholders = all(_PLACEHOLDER.fullmatch(texts[index]) for index in symbols)
    return symbols if are_placeholders and not is_vocabulary(texts) else []


def _find_reserved_values(observed: CategoryLabels) -> Iterator[int]:
    """Yield the labels such as 0, -9, 999 and N that lie outside the other labels' alphabet."""
    texts = observed.texts
    numbers = np.array([float(text) if _NUMBER.fullmatch(text) else np.nan for text in texts])
    is_word = np.array([text.lower() in _MISSING_WORDS for text in texts], bool)
    is_reserved = np.isin(numbers, [0, -1, -9, -99, -999, -9999, 9, 99, 999, 9999])
    if not (is_word | is_reserved).any():
        return
    letters = set("".join(np.array(texts)[np.isnan(numbers) & ~is_word])) - set("/|?.-")
    are_numbers = not letters and not np.isnan(numbers).all()
    are_nucleotides = len(letters) > 1 and letters <= _NUCLEOTIDES
    are_nucleotides &= bool(np.all(np.isnan(numbers) | is_reserved))
    are_alleles = are_nucleotides or (are_numbers and observed.is_allele_column)
    yield from np.flatnonzero(is_word & are_alleles).tolist()
    for index in np.flatnonzero(is_reserved).tolist():
        others = np.unique(numbers[np.isfinite(numbers) & (numbers != numbers[index])])
        is_isolated = _is_isolated(numbers[index], others, len(texts))
        is_allele_code = observed.is_allele_column and _is_allele_code(observed, numbers, index)
        if are_nucleotides or is_isolated or is_allele_code:
            yield index


def _is_isolated(code: float, others: np.ndarray, label_count: int) -> bool:
    """Return whether `code` lies far outside the sorted `others`, which are the numeric labels."""
    if code < -1:
        return not np.any((code < others) & (others < 0))
    if code == 9 or len(others) < max(2, label_count / 2):
        return False
    spacings = np.diff(others)
    min_gap = max(_MIN_CODE_GAP * np.median(spacings), 2 * spacings.max())
    if code > 0:
        return code - others[-1] > max(min_gap, others[-1])
    return others[0] - code > min_gap


def _is_allele_code(observed: CategoryLabels, numbers: np.ndarray, index: int) -> bool:
    """Apply the conventions for alleles, under which a code need not be isolated."""
    code = numbers[index]
    others = set(numbers[np.isfinite(numbers)]) - {code}
    if code < 0:
        return others != {1} and min(others, default=0) >= 0
    if code > 0:
        return bool(others) and max(others) <= 2
    is_zero_padded = observed.texts[index].startswith("00")
    if is_zero_padded or min(others, default=0) > 2:
        return True
    # Where 0 is the reference allele it is common; beside alleles coded 1 and 2 it is rare.
    other_totals = observed.totals[np.isin(numbers, [1, 2])]
    is_rare = others == {1, 2} and 2 * observed.totals[index] < other_totals.min()
    return bool(is_rare and observed.has_many_loci)


def _find_genotypes(observed: CategoryLabels) -> list[int]:
    """Return the labels that are tuples of alleles, if they are distributed as genotypes are."""
    indices = [i for i, text in enumerate(observed.texts) if not _PLACEHOLDER.fullmatch(text)]
    calls = _split_calls({index: observed.texts[index] for index in indices}, observed)
    if not calls:
        return []
    has_separator = _SEPARATOR.search(observed.texts[next(iter(calls))])
    if observed.is_allele_column and has_separator and len(calls) == len(indices):
        return list(calls)
    totals = observed.totals[list(calls)]
    is_homozygote = np.array([len(set(call)) == 1 for call in calls.values()])
    # Unlike the bounds of ranges or the digits of years, alleles occur in both positions.
    shared = {call[0] for call in calls.values()} & {call[-1] for call in calls.values()}
    shared_fractions = [np.mean([allele in shared for allele in call]) for call in calls.values()]
    are_genotypes = (
        2 <= is_homozygote.sum() < len(calls)
        and np.average(is_homozygote, weights=totals) >= _MIN_HOMOZYGOSITY
        and np.average(shared_fractions, weights=totals) > 2 / 3
        and any(shared.issuperset(call) and len(set(call)) > 1 for call in calls.values())
    )
    return list(calls) if are_genotypes else []


def _split_calls(texts: dict[int, str], observed: CategoryLabels) -> dict[int, list[str]]:
    """Split the labels that consist of alleles, with or without a separator."""
    calls = {}
    for index, text in texts.items():
        alleles = re.split(r"\s*[/|]\s*" if re.search("[/|]", text) else _SEPARATOR, text)
        if len(alleles) > 1 and all(map(_ALLELE.fullmatch, alleles)):
            calls[index] = alleles
    if not calls:
        return _split_halves(texts, observed.is_allele_column)
    are_scores = all(re.fullmatch(r"\d\d? ?[-:] ?\d\d?", texts[index]) for index in calls)
    are_scores &= ["1", "0"] in calls.values() and not observed.is_allele_column
    return {} if are_scores else calls


def _split_halves(texts: dict[int, str], is_allele_column: bool) -> dict[int, list[str]]:
    """Split calls such as ``135143`` and ``AG``, provided that all labels have that form."""
    texts = {index: text for index, text in texts.items() if text.strip("0N")}
    values = list(texts.values())
    if all(re.fullmatch(r"\d{3,6}", text) for text in values):
        width = 6 if any(len(text) > 4 for text in values) else 4
        # Reading the calls as integers removes a leading zero.
        min_length = width - 1 if is_allele_column or width == 6 else width
        if any(len(text) < min_length for text in values):
            return {}
        padded = {index: text.zfill(width) for index, text in texts.items()}
        return {index: [text[: width // 2], text[width // 2 :]] for index, text in padded.items()}
    pattern = r"[A-Za-z]{2}" if is_allele_column else r"[ACGT]{2}"
    are_dinucleotides = len(values) == 16 and not is_allele_column
    if are_dinucleotides or not all(re.fullmatch(pattern, text) for text in values):
        return {}
    return {index: list(text) for index, text in texts.items()}
