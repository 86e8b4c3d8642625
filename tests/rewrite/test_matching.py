import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from pymc_dirmult.kernels.labels import compute_modes
from pymc_dirmult.rewrite.matching import (
    find_modes,
    find_permutations,
    has_label_switching,
    match_draws,
)


@given(st.integers(2, 8), st.integers(0, 1000))
def test_noisy_draws_are_matched_under_any_permutation(k, seed):
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(k), 30 * np.arange(k, 0, -1))
    shape = (2, 6, truth.size)
    noisy = np.where(rng.random(shape) < 0.1, rng.integers(k, size=shape), truth)
    permutations = rng.permuted(np.tile(np.arange(k), (2, 6, 1)), axis=2)
    actual = find_permutations(np.take_along_axis(permutations, noisy, axis=2), k, [np.arange(k)])
    np.testing.assert_array_equal(actual, permutations.argsort())


@given(st.integers(1, 30), st.integers(1, 150), st.integers(1, 4), st.integers(0, 1000))
@example(400, 900, 3, 0)
def test_the_matching_is_optimal_within_each_class(k, size, class_count, seed):
    rng = np.random.default_rng(seed)
    (draw, target), class_ids = rng.integers(k, size=(2, size)), rng.integers(class_count, size=k)
    (permutation,), overlaps = match_draws(draw[None], target, class_ids), np.zeros((k, k))
    np.add.at(overlaps, (draw, target), class_ids[draw] == class_ids[target])
    assert sorted(permutation) == list(range(k))
    np.testing.assert_array_equal(class_ids[permutation], class_ids)
    assert np.sum(permutation[draw] == target) == overlaps[linear_sum_assignment(-overlaps)].sum()


def test_empty_components_need_no_square_matrix():
    draw, target = np.array([7, 999_999, 7]), np.array([0, 5, 0])
    (permutation,) = match_draws(draw[None], target, np.zeros(10**6, int))
    np.testing.assert_array_equal(permutation[draw], target)


@pytest.mark.parametrize("draw", range(4))
def test_a_permutation_between_chains_is_not_label_switching(draw):
    assignments = np.tile(np.repeat([0, 1, 2], 5), (2, 4, 1))
    assignments[1] = 2 - assignments[1]
    assignments[:, draw, 0] = 1
    assert not has_label_switching(assignments, 3)
    assignments[1, draw] = assignments[0, draw]
    assert has_label_switching(assignments, 3)


@given(st.integers(1, 127), st.integers(1, 9), st.integers(0, 1000))
def test_the_pivot_is_the_lowest_of_the_most_frequent_values(k, draw_count, seed):
    draws = np.random.default_rng(seed).integers(k, size=(draw_count, 20), dtype=np.int8)
    pivot = np.empty(20, np.int64)
    compute_modes(draws, np.zeros(k, np.int64), pivot)
    assert pivot.tolist() == [np.bincount(column).argmax() for column in draws.T]


def test_uncertain_assignments_are_one_mode_and_a_moved_block_is_another():
    rng = np.random.default_rng(0)
    p = np.tile(rng.beta(0.5, 0.5, 100), (4, 1, 1))
    assert not find_modes(1 * (rng.random((4, 20, 100)) < p), 2, np.arange(4)).any()
    p[1, :, :40] = 1 - p[1, :, :40]
    modes = find_modes(1 * (rng.random((4, 20, 100)) < p), 2, np.array([1, 0, 2, 3]))
    assert modes.tolist() == [1, 0, 1, 1]
