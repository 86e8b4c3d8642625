"""Find rare labels that differ from a common one only in case or punctuation."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

# With more labels than this, a table is taken for a vocabulary, in which such pairs are normal.
MAX_LABEL_COUNT = 1000
_FUNCTION_WORDS = {",", "and", "for", "in", "is", "of", "that", "the", "to"}
_PUNCTUATION = re.compile(r"""[-\s.,;:!?_/&()"'’]+""")
# Signs, decimal points and primes distinguish labels: -1, 15.2, CD4- and 3'.
_SIGNIFICANT_PUNCTUATION = re.compile(r"(^-|^\.(?=\d)|(?<=\d)\W(?=\d)|(?<=\d)_(?=\d)|-(?!\w)|'$)")
_MIN_LENGTH_TO_IGNORE_CASE = 3  # Alleles such as A and a, or Se and se, differ by case.
_MAX_RARE_RATIO = 0.25


def is_vocabulary(labels: list[str]) -> bool:
    """Return whether `labels` appear to be the words of a corpus."""
    return len(labels) > MAX_LABEL_COUNT or len(_FUNCTION_WORDS.intersection(labels)) >= 3


def find_misspellings(
    labels: pd.Index, frequencies: np.ndarray, *, ignore_case: bool = True
) -> Iterator[tuple[str, str]]:
    """Yield each rare label with the common label that it resembles.

    `frequencies` has one row per measure of frequency and one column per label. A label is rare
    if it is so by any measure, or if it occurs once.
    """
    if labels.dtype.kind != "O" or len(labels) > MAX_LABEL_COUNT:
        return
    texts = labels.tolist()
    if is_vocabulary(texts):
        return
    indices_by_key = defaultdict(list)
    for index in np.flatnonzero(frequencies[0]):
        indices_by_key[_normalize_spelling(texts[index], ignore_case)].append(index)
    for key, indices in indices_by_key.items():
        if not key or len(indices) == 1:
            continue
        common = max(indices, key=frequencies[0].__getitem__)
        is_rare = (frequencies[:, indices] <= _MAX_RARE_RATIO * frequencies[:, [common]]).any(0)
        is_rare |= (frequencies[0, indices] == 1) & (frequencies[0, common] > 1)
        # Two common forms show that the difference is intended, as in the haplotypes CDe and cde.
        if np.count_nonzero(~is_rare) == 1:
            yield from ((texts[index], texts[common]) for index in np.array(indices)[is_rare])


def _normalize_spelling(label: str, ignore_case: bool) -> str:
    parts = _SIGNIFICANT_PUNCTUATION.split(unicodedata.normalize("NFKC", label).strip())
    parts[::2] = [_PUNCTUATION.sub("", part) for part in parts[::2]]
    key = "".join(parts)
    return key.casefold() if ignore_case and len(key) >= _MIN_LENGTH_TO_IGNORE_CASE else key
