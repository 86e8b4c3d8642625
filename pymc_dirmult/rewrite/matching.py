"""Match the components of draws of assignments, given as (chains, draws, assignments) arrays."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr

from pymc_dirmult.kernels.labels import compute_modes, count_pairs, count_values
from pymc_dirmult.rewrite.symmetry import Action, apply_permutations

RENAME_VALUES = Action(renames_values=True)

_MAX_ASSIGNMENTS, _MAX_CELLS, _CACHED_CELLS = 50_000, 2_000_000, 2**15
_PIVOT_DRAWS, _PIVOT_ROUNDS, _MODE_DRAWS = 25, 4, 200
# Two chains are in different modes if the members of a component differ by more than the first
# fraction of that component, and by more than the second fraction of all assignments.
_COMPONENT_TOLERANCE, _TOTAL_TOLERANCE = 0.1, 0.004


def get_thinning_slice(size: int, max_count: int) -> slice:
    """Return a slice that selects at most `max_count` of `size` indices, at equal steps."""
    return slice(None, None, -(-size // max(max_count, 1)))


def subsample_assignments(assignments: np.ndarray, max_count: int = _MAX_ASSIGNMENTS) -> np.ndarray:
    """Flatten each draw, and keep a seeded random subset of at most `max_count` elements."""
    assignments = assignments.reshape(*assignments.shape[:2], -1)
    if assignments.shape[2] <= max_count:
        return np.require(assignments, requirements=["C", "W"])
    indices = np.random.default_rng(0).choice(assignments.shape[2], max_count, replace=False)
    return assignments.take(np.sort(indices), axis=2)


def compute_frequencies(draws: np.ndarray, component_count: int) -> np.ndarray:
    """Return the frequency of each value of each column of (draws, assignments) `draws`."""
    counts = np.zeros((draws.shape[1], component_count), np.float32)
    count_values(counts, np.ascontiguousarray(draws))
    return counts / np.float32(len(draws))


def select_pivot_draws(draws: np.ndarray) -> np.ndarray:
    """Return a few of the (chains, draws, ...) `draws` of each chain, concatenated."""
    return np.concatenate(draws[:, get_thinning_slice(draws.shape[1], _PIVOT_DRAWS)])


def find_permutations(
    assignments: np.ndarray,
    component_count: int,
    classes: Sequence[np.ndarray],
    reference: np.ndarray | None = None,
) -> np.ndarray:
    """Return a permutation within `classes` for each draw, under which the draws agree best.

    Each draw is matched to a pivot, the most frequent value of each assignment after matching
    (Papastamoulis and Iliopoulos 2010; Rodriguez and Walker 2014). The pivot is oriented to agree
    best with the rows of `reference`, whose negative elements are ignored. Without a `reference`
    the components of each class are sorted by decreasing size.
    """
    class_ids = np.arange(component_count)
    for members in classes:
        class_ids[members] = members[0]
    draws, pivot = select_pivot_draws(assignments), assignments[0, -1].astype(np.int64)
    for _ in range(_PIVOT_ROUNDS):
        matched = apply_permutations(draws, RENAME_VALUES, match_draws(draws, pivot, class_ids))
        previous_pivot, pivot = pivot, np.empty_like(pivot)
        compute_modes(matched, np.zeros(component_count, np.int64), pivot)
        if np.mean(previous_pivot != pivot) < 0.01:
            break
    if reference is None:
        orientation = np.arange(component_count)
        sizes = np.bincount(matched.ravel(), minlength=component_count)
        for members in classes:
            orientation[members[np.argsort(-sizes[members], kind="stable")]] = members
    else:
        is_given = reference >= 0
        repeated_pivot = np.broadcast_to(pivot, reference.shape)[is_given]
        (orientation,) = match_draws(repeated_pivot[None], reference[is_given], class_ids)
    return np.array([match_draws(chain, orientation[pivot], class_ids) for chain in assignments])


def match_draws(draws: np.ndarray, target: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """Return for each draw the permutation under which most assignments equal those of `target`.

    Components move only within their class in `class_ids`. The assignment problem is solved for
    the non-empty components alone, so its size does not grow with the number of empty ones.
    """
    component_count = class_ids.size
    columns, target_indices = np.unique(target, return_inverse=True)
    by_class, row_indices = np.argsort(class_ids, kind="stable"), np.empty_like(class_ids)
    permutations = np.full((len(draws), component_count), -1)
    for draw, permutation in zip(draws, permutations, strict=True):
        sizes = np.bincount(draw, minlength=component_count)
        rows = np.flatnonzero(sizes)
        row_indices[rows] = np.arange(rows.size)
        overlaps = np.zeros((rows.size, columns.size))
        count_pairs(overlaps, row_indices, draw, target_indices)
        overlaps *= class_ids[rows, None] == class_ids[columns]
        matched_rows, matched_columns = linear_sum_assignment(overlaps, maximize=True)
        has_overlap = overlaps[matched_rows, matched_columns] > 0
        permutation[rows[matched_rows[has_overlap]]] = columns[matched_columns[has_overlap]]
        # The unmatched components take the unused indices of their class, the largest first.
        unmatched = np.flatnonzero(permutation < 0)
        if unmatched.size:
            is_unused = np.bincount(permutation + 1, minlength=component_count + 1)[1:] == 0
            order = np.lexsort([-sizes[unmatched], class_ids[unmatched]])
            permutation[unmatched[order]] = by_class[is_unused[by_class]]
    return permutations


def has_label_switching(assignments: np.ndarray, component_count: int) -> bool:
    """Return whether a permutation would bring any draw closer to the last one of its chain."""
    class_ids, identity = np.zeros(component_count, int), np.arange(component_count)
    return any((match_draws(x, x[-1], class_ids) != identity).any() for x in assignments)


def find_modes(assignments: np.ndarray, component_count: int, order: np.ndarray) -> np.ndarray:
    """Return the index of the mode of each chain, numbered in the given `order` of the chains."""
    modes = np.zeros(len(assignments), int)
    if assignments.shape[1] < 4 or len(assignments) == 1:
        return modes
    thinned = assignments[:, get_thinning_slice(assignments.shape[1], _MODE_DRAWS)]
    max_count = max(_MAX_CELLS // component_count, 10 * component_count)
    overlaps = _compute_overlaps(subsample_assignments(thinned, max_count), component_count)
    representatives: list[int] = []
    for chain in order:
        is_same = [not _are_different_modes(overlaps, chain, other) for other in representatives]
        modes[chain] = is_same.index(True) if any(is_same) else len(representatives)
        if not any(is_same):
            representatives.append(chain)
    return modes


def _compute_overlaps(assignments: np.ndarray, component_count: int) -> np.ndarray:
    """Return each component's overlap between one chain's first half and another's second half.

    The shape is (chains, chains, components). The product of two halves cancels Monte Carlo noise.
    """
    overlaps = np.zeros((len(assignments), len(assignments), component_count))
    step = max(1, _CACHED_CELLS // component_count)
    for start in range(0, assignments.shape[2], step):
        first_half, second_half = (
            np.array([compute_frequencies(chain, component_count) for chain in half])
            for half in np.array_split(assignments[..., start : start + step], 2, axis=1)
        )
        overlaps += np.einsum("aik,bik->abk", first_half, second_half)
    return overlaps


def _are_different_modes(overlaps: np.ndarray, first: int, second: int) -> bool:
    """Compare the members of each component in the chains `first` and `second`."""
    size = overlaps[first, first] + overlaps[second, second]
    distance = size - overlaps[first, second] - overlaps[second, first]
    min_distance = max(0.75, _TOTAL_TOLERANCE * size.sum() / 2)
    return bool(np.any((distance > _COMPONENT_TOLERANCE * size) & (distance > min_distance)))


def compute_invariant_traces(
    assignments: np.ndarray, component_count: int
) -> dict[str, np.ndarray]:
    """Return summaries of each draw's partition, which no permutation changes."""
    sizes = np.array([_count_members(chain, component_count) for chain in assignments])
    proportions = np.sort(sizes) / assignments.shape[2]
    return {"label_entropy": entr(proportions).sum(axis=-1), "largest_share": proportions[..., -1]}


def _count_members(draws: np.ndarray, component_count: int) -> np.ndarray:
    return np.array([np.bincount(draw, minlength=component_count) for draw in draws])
