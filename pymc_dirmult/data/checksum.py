"""Checksums of arrays that do not depend on sparsity, integer width or chunking."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

# A checksum is the sum of `x[i, j] * _ROW_BASE ** (i + 1) * _COLUMN_BASE ** (j + 1)`, modulo 2**64.
# It detects accidental differences. The bases are odd, and part of the saved format.
_ROW_BASE, _COLUMN_BASE = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B5
_MODULUS = 2**64


def compute_checksum(values: np.ndarray | sparse.csr_array) -> int:
    """Return the checksum of a numeric array, whose leading axes count as rows."""
    if isinstance(values, sparse.csr_array):
        fields = _convert_to_words(values.data), values.indices, values.indptr
        matrix = sparse.csr_array(fields, values.shape)
    else:
        array = np.atleast_1d(values)
        matrix = _convert_to_words(array).reshape(-1, max(array.shape[-1], 1))
    row_count, column_count = matrix.shape
    row_checksums = matrix @ _compute_powers(_COLUMN_BASE, column_count)
    return int(row_checksums @ _compute_powers(_ROW_BASE, row_count))


def combine_checksums(checksums: Sequence[int], row_offsets: Sequence[int]) -> int:
    """Return the checksum of a matrix from those of its chunks, which start at `row_offsets`."""
    pairs = zip(checksums, row_offsets, strict=True)
    terms = (checksum * pow(_ROW_BASE, int(offset), _MODULUS) for checksum, offset in pairs)
    return sum(terms) % _MODULUS


def _convert_to_words(values: np.ndarray) -> np.ndarray:
    """Return whole numbers modulo 2**64, and the mixed bits of any other floats."""
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int64, copy=False)
    if values.dtype.kind != "f":
        return integers.view(np.uint64)
    # Without mixing, the trailing zeros of short mantissas would shorten the checksum.
    bits = values.astype(np.float64).view(np.uint64)
    return np.where(integers == values, integers.view(np.uint64), bits ^ (bits >> np.uint64(32)))


def _compute_powers(base: int, count: int) -> np.ndarray:
    return np.full(count, base, np.uint64).cumprod()
